"""A Triton model for ensembles' steps, set up by its config's parameters. Its JavaScript twin is in twins.ts."""

from __future__ import annotations

import json
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        settings = {name: value["string_value"] for name, value in config.get("parameters", {}).items()}
        self.add = int(settings.get("add", "0"))
        self.as_column = "as_column" in settings
        self.refuse = settings.get("refuse")
        self.decoupled = pb.using_decoupled_model_transaction_policy(config)
        if "gate" in settings:
            Path(settings["gate"] + ".reached").touch()
            while not Path(settings["gate"]).exists():
                time.sleep(0.02)

    def execute(self, requests: list[pb.InferenceRequest]) -> list[pb.InferenceResponse] | None:
        if not self.decoupled:
            return [self.response(self.values(request)) for request in requests]
        for request in requests:
            sender = request.get_response_sender()
            *first, last = self.values(request).reshape(-1, 1)
            for value in first:
                sender.send(self.response(value))
            sender.send(self.response(last), flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        return None

    def values(self, request: pb.InferenceRequest) -> np.ndarray:
        values = pb.get_input_tensor_by_name(request, "X").as_numpy() + self.add
        return values.reshape(-1, 1) if self.as_column else values

    def response(self, values: np.ndarray) -> pb.InferenceResponse:
        if self.refuse is not None and str(values[0]) == self.refuse:
            return pb.InferenceResponse(error=pb.TritonError("refused", pb.TritonError.INVALID_ARG))
        return pb.InferenceResponse([pb.Tensor("Y", values)])
