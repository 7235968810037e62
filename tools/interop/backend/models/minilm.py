"""The network of the semantic-search example, as a Python model."""

from __future__ import annotations

import os

import onnxruntime
import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, _: dict[str, str]) -> None:
        self.session = onnxruntime.InferenceSession(os.path.join(os.path.dirname(__file__), "model.onnx"))

    def execute(self, requests: list[pb.InferenceRequest]) -> list[pb.InferenceResponse]:
        return [self.answer(request) for request in requests]

    def answer(self, request: pb.InferenceRequest) -> pb.InferenceResponse:
        feeds = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        (hidden,) = self.session.run(["last_hidden_state"], feeds)
        return pb.InferenceResponse([pb.Tensor("last_hidden_state", hidden)])
