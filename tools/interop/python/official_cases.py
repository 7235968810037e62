"""What NVIDIA's four Python clients must be able to do with a server that has the conformance models."""

import json
import os
import time
from types import ModuleType
from typing import TYPE_CHECKING
from unittest import TestCase

import numpy as np
from numpy.typing import NDArray
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

if TYPE_CHECKING:
    import tritonclient.http as api

HTTP_ADDRESS = os.environ["HTTP_ADDRESS"]
GRPC_ADDRESS = os.environ["GRPC_ADDRESS"]
ROW = np.arange(16, dtype=np.int32).reshape(1, 16)

Json = dict[str, object] | list[object]


def edge_values() -> dict[str, NDArray[np.generic]]:
    values: dict[str, NDArray[np.generic]] = {"BOOL": np.array([True, False])}
    for kind in (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64):
        values[np_to_triton_dtype(kind)] = np.array([np.iinfo(kind).min, 1, np.iinfo(kind).max], dtype=kind)
    for kind in (np.float16, np.float32, np.float64):
        values[np_to_triton_dtype(kind)] = np.array([0.1, -2, np.finfo(kind).max, np.inf, np.nan], dtype=kind)
    values["BF16"] = np.array([1, -2, 0.5], dtype=triton_to_np_dtype("BF16"))
    values["BYTES"] = np.array(["héllo".encode(), b"", b"\xff\x00\x00"], dtype=object)
    return values


class Cases(TestCase if TYPE_CHECKING else object):  # A mix-in: only its subclasses are run.
    api: ModuleType
    """`tritonclient.http` or `tritonclient.grpc`."""
    client: "api.InferenceServerClient"
    compression_options: tuple[str, ...]

    def ask(self, method: str, *args: object, **options: object) -> Json:
        """Makes an admin call, and gives its reply as JSON."""
        raise NotImplementedError

    def input(self, name: str, values: NDArray[np.generic], datatype: str = "", **options: bool) -> "api.InferInput":
        made = self.api.InferInput(name, list(values.shape), datatype or np_to_triton_dtype(values.dtype))
        return made.set_data_from_numpy(values, **options)

    def rows(self) -> list["api.InferInput"]:
        return [self.input("INPUT0", 3 * ROW), self.input("INPUT1", ROW)]

    def test_health_and_metadata(self) -> None:
        self.assertTrue(self.client.is_server_live())
        self.assertTrue(self.client.is_server_ready())
        self.assertTrue(self.client.is_model_ready("simple", "1"))
        self.assertFalse(self.client.is_model_ready("absent"))
        self.assertIn("binary_tensor_data", self.ask("get_server_metadata")["extensions"])
        first = self.ask("get_model_metadata", "simple")["inputs"][0]
        self.assertEqual((first["name"], first["datatype"], [*map(int, first["shape"])]), ("INPUT0", "INT32", [-1, 16]))

    def test_config(self) -> None:
        reply = self.ask("get_model_config", "simple")
        config = reply.get("config", reply)
        self.assertEqual((config["max_batch_size"], config["input"][0]["data_type"]), (8, "TYPE_INT32"))

    def test_infer(self) -> None:
        result = self.client.infer("simple", self.rows(), request_id="one", priority=1, timeout=60_000_000)
        np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), 4 * ROW, strict=True)
        np.testing.assert_array_equal(result.as_numpy("OUTPUT1"), 2 * ROW, strict=True)

    def test_chosen_output(self) -> None:
        result = self.client.infer("simple", self.rows(), outputs=[self.api.InferRequestedOutput("OUTPUT1")])
        self.assertIsNone(result.as_numpy("OUTPUT0"))
        np.testing.assert_array_equal(result.as_numpy("OUTPUT1"), 2 * ROW)

    def test_every_datatype(self) -> None:
        values = edge_values()
        self.assertEqual(len(values), 14)
        result = self.client.infer("echo", [self.input(f"IN_{name}", each, name) for name, each in values.items()])
        for name, each in values.items():
            np.testing.assert_array_equal(result.as_numpy(f"OUT_{name}"), each, name, strict=True)

    def test_large_tensor(self) -> None:
        values = np.arange(3_000_000, dtype=np.float32)
        result = self.client.infer("identity", [self.input("INPUT0", values)])
        np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), values)

    def test_compression(self) -> None:
        for algorithm in ("gzip", "deflate"):
            result = self.client.infer("simple", self.rows(), **dict.fromkeys(self.compression_options, algorithm))
            np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), 4 * ROW)

    def test_version_id_and_parameters(self) -> None:
        parameters = {"text": "é", "flag": False, "count": -3, "ratio": 0.25}
        inputs = [self.input("INPUT0", ROW[0, :1])]
        result = self.client.infer("inspect", inputs, model_version="1", request_id="r", parameters=parameters)
        self.assertEqual(
            json.loads(result.as_numpy("REPORT")[0]), {"id": "r", "version": "1", "parameters": parameters}
        )

    def test_classification(self) -> None:
        inputs = [self.input("INPUT0", np.array([[0.5, 3.25, -1, 2]], dtype=np.float32))]
        result = self.client.infer("scores", inputs, outputs=[self.api.InferRequestedOutput("OUTPUT0", class_count=2)])
        self.assertEqual(result.as_numpy("OUTPUT0").tolist(), [[b"3.250000:1:bee", b"2.000000:3:dog: a good one"]])

    def test_sequences(self) -> None:
        sums: dict[int | str, list[int]] = {4001: [], "named": []}
        for step in (1, 2, 3):
            for scale, key in zip((1, 10), sums, strict=True):
                inputs = [self.input("INPUT", np.array([[scale * step]], dtype=np.int32))]
                result = self.client.infer(
                    "accumulate", inputs, sequence_id=key, sequence_start=step == 1, sequence_end=step == 3
                )
                sums[key].append(result.as_numpy("OUTPUT").item())
        self.assertEqual(sums, {4001: [1, 3, 6], "named": [10, 30, 60]})

    def test_errors(self) -> None:
        with self.assertRaises(InferenceServerException) as unknown:
            self.client.infer("absent", self.rows())
        self.assertIn(unknown.exception.status(), ("404", "StatusCode.NOT_FOUND"))
        self.assertRegex(unknown.exception.message(), "^Request for unknown model")
        with self.assertRaises(InferenceServerException) as misshapen:
            self.client.infer("simple", [self.input("INPUT0", ROW[:, :8]), self.input("INPUT1", ROW)])
        self.assertIn(misshapen.exception.status(), ("400", "StatusCode.INVALID_ARGUMENT"))
        self.assertIn("Expected [-1,16], got [1,8]", misshapen.exception.message())

    def test_statistics(self) -> None:
        def count() -> int:
            (entry,) = self.ask("get_inference_statistics", "simple")["model_stats"]
            return int(entry.get("inference_count", 0))

        before = count()
        self.client.infer("simple", self.rows())
        # Triton counts a request after it has answered it.
        deadline = time.monotonic() + 10
        while count() == before and time.monotonic() < deadline:
            time.sleep(0.01)
        self.assertEqual(count(), before + 1)

    def test_settings(self) -> None:
        for rate in ("7", None):
            self.ask("update_trace_settings", "simple", {"trace_rate": rate})
            reply = self.ask("get_trace_settings", "simple")
            seen = reply["settings"]["trace_rate"]["value"][0] if "settings" in reply else reply["trace_rate"]
            self.assertEqual(seen, rate or "1000")
        for style in ("ISO8601", "default"):
            self.ask("update_log_settings", {"log_format": style})
            reply = self.ask("get_log_settings")
            seen = reply["settings"]["log_format"]["string_param"] if "settings" in reply else reply["log_format"]
            self.assertEqual(seen, style)

    def test_model_control(self) -> None:
        reply = self.ask("get_model_repository_index")
        index = reply["models"] if "models" in reply else reply
        self.assertIn({"name": "fail", "version": "1", "state": "READY"}, index)
        self.client.unload_model("fail")
        self.assertFalse(self.client.is_model_ready("fail"))
        self.client.load_model("fail")
        self.assertTrue(self.client.is_model_ready("fail"))
        with self.assertRaisesRegex(InferenceServerException, "failed to load"):
            self.client.load_model("absent")
