"""Streams one request with NVIDIA's client, waits for the final flag as its users do, and prints the responses."""

from __future__ import annotations

import json
import queue
import sys

import numpy as np
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException


def main(address: str, model: str, *flags: str) -> None:
    arrivals: queue.Queue[grpcclient.InferResult | InferenceServerException] = queue.Queue()
    values = grpcclient.InferInput("X", [3], "INT32").set_data_from_numpy(np.array([1, 2, 3], dtype=np.int32))
    responses: list[dict[str, object]] = []
    with grpcclient.InferenceServerClient(address) as client:
        client.start_stream(lambda result, error: arrivals.put(error or result))
        client.async_stream_infer(model, [values], enable_empty_final_response="--ask-for-final" in flags)
        while not responses or not responses[-1]["final"]:
            result = arrivals.get(timeout=60)
            if isinstance(result, InferenceServerException):
                if result.message() != "refused":
                    raise result
                responses.append({"error": result.message(), "final": False})
                continue
            output = result.as_numpy("Y")
            final = result.get_response().parameters["triton_final_response"].bool_param
            responses.append({"Y": None if output is None else output.tolist(), "final": final})
    print(json.dumps(responses))


if __name__ == "__main__":
    main(*sys.argv[1:])
