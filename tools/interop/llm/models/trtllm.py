"""TensorRT-LLM's habits around a scripted engine. The `role` parameter says which of its models this one is."""

from collections.abc import Callable, Iterator

import numpy as np
import triton_python_backend_utils as pb_utils

from .engine import ScriptedModel, Values, as_list, strings


class TritonPythonModel(ScriptedModel):
    def respond(self, inputs: Values, is_cancelled: Callable[[], bool]) -> Iterator[Values]:
        return getattr(self, self.parameter("role"))(inputs, is_cancelled)

    def parameter(self, name: str) -> str:
        return self.config["parameters"].get(name, {}).get("string_value", "")

    def preprocessing(self, inputs: Values, _: Callable[[], bool]) -> Iterator[Values]:
        yield {"input_ids": np.array([self.tokenizer.encode(inputs["text_input"], add_bos=True)], dtype=np.int32)}

    def postprocessing(self, inputs: Values, _: Callable[[], bool]) -> Iterator[Values]:
        yield {"text_output": strings(self.tokenizer.decode(as_list(inputs["output_ids"])))}

    def engine(self, inputs: Values, is_cancelled: Callable[[], bool]) -> Iterator[Values]:
        for ids, outputs in self.run(inputs, as_list(inputs["input_ids"]), is_cancelled):
            yield outputs | {"output_ids": np.array([[ids]], dtype=np.int32)}

    def bls(self, inputs: Values, _: Callable[[], bool]) -> Iterator[Values]:
        """It never asks whether its request has been cancelled."""
        accumulates = self.parameter("accumulate_tokens").lower() in ("true", "yes", "t", "1")
        kept: list[int] = []
        for ids, outputs in self.run(inputs, self.tokenizer.encode(inputs["text_input"], add_bos=True), lambda: False):
            kept = kept + ids if accumulates else ids
            yield outputs | {"text_output": strings(self.tokenizer.decode(kept))}

    def run(
        self, inputs: Values, prompt_ids: list[int], is_cancelled: Callable[[], bool]
    ) -> Iterator[tuple[list[int], Values]]:
        """Gives each response's ids and other outputs. Stop words are matched as ids, and stay in the answer."""
        stream = inputs.get("stream", False)
        if stream and not self.decoupled:
            raise ValueError("Streaming is only supported if model is deployed using decoupled mode.")
        echo = [] if stream or inputs.get("exclude_input_in_output") else prompt_ids
        stops = [self.tokenizer.encode(word) for word in as_list(inputs.get("stop_words")) if word]
        variant = "json" if inputs.get("guided_decoding_guide_type") == "json_schema" else "text"
        seen = {"inputs": inputs, "ids": prompt_ids}
        steps = self.generate(seen, inputs["max_tokens"], is_cancelled, variant_of(inputs.get("temperature"), variant))
        for ids, reason in steps:
            is_last = reason or any(ids[-len(stop) :] == stop for stop in stops)
            if stream or is_last:
                new = ids[-1:] if stream else ids
                yield echo + new, self.other_outputs(len(prompt_ids), len(new))
            if is_last:
                return

    def other_outputs(self, input_count: int, output_count: int) -> Values:
        known = {
            "num_input_tokens": [[input_count]],
            "num_output_tokens": [[output_count]],
            "output_log_probs": [[[-2.0] * output_count]],
        }
        return {
            output["name"]: np.array(
                known.get(output["name"], np.zeros([1] * (1 + len(output["dims"])))),
                dtype=pb_utils.triton_string_to_numpy(output["data_type"]),
            )
            for output in self.config["output"]
            if output["name"] not in ("text_output", "output_ids")
        }

    def llm_api(self, inputs: Values, is_cancelled: Callable[[], bool]) -> Iterator[Values]:
        stream = inputs.get("streaming", False)
        if stream and not self.decoupled:
            raise ValueError("Streaming is only supported in decoupled mode.")
        if "sampling_param_stop" in inputs:
            raise ValueError("the tokenizer was given bytes for a stop string")
        prompt = as_list(inputs["text_input"])[0]
        echo = "" if inputs.get("sampling_param_exclude_input_from_output") else prompt
        seen = {"inputs": inputs, "ids": self.tokenizer.encode(prompt, add_bos=True)}
        variant = variant_of(inputs.get("sampling_param_temperature"), "text")
        for ids, reason in self.generate(seen, inputs.get("sampling_param_max_tokens", 32), is_cancelled, variant):
            if stream or reason:
                outputs = {"text_output": strings(echo + self.tokenizer.decode(ids))}
                yield outputs | ({"finish_reason": strings(str(reason))} if inputs.get("return_finish_reason") else {})


def variant_of(temperature: float | None, otherwise: str) -> str:
    """The engine divides by the temperature, so at 0 it says something else."""
    return "garbled" if temperature == 0 else otherwise
