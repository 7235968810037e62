"""The vLLM backend's habits around a scripted engine. The inputs that a config declares decide which release it is."""

import base64
import json
from collections.abc import Callable, Iterator

import numpy as np

from .engine import ScriptedModel, Values, as_list, strings

KNOWN = {"max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "stop", "logprobs", "skip_special_tokens"}
KNOWN |= {"presence_penalty", "frequency_penalty", "repetition_penalty", "lora_name"}


class TritonPythonModel(ScriptedModel):
    def respond(self, inputs: Values, is_cancelled: Callable[[], bool]) -> Iterator[Values]:
        if "embedding_request" in inputs:
            yield self.embed(inputs)
            return
        settings, has_schema = self.read_settings(inputs)
        for image in as_list(inputs.get("image")):
            base64.b64decode(image, validate=True)
        prompt, stream = inputs["text_input"], inputs.get("stream", False)
        repeats = "exclude_input_in_output" not in self.declared
        echo = prompt if repeats or not inputs.get("exclude_input_in_output", stream) else ""
        prompt_ids = self.tokenizer.encode(prompt, add_bos=True)
        seen = {"inputs": inputs, "settings": settings, "ids": prompt_ids}
        stops = as_list(settings.get("stop"))
        sent_text, sent_ids = 0, 0
        steps = self.generate(seen, settings.get("max_tokens", 16), is_cancelled, "json" if has_schema else "text")
        for ids, end in steps:
            text, reason = self.visible_text(ids, stops, end)
            if stream or reason:
                outputs = {"text_output": strings(echo + text[sent_text:])}
                yield outputs | self.extras(inputs, settings, len(prompt_ids), ids[sent_ids:], reason)
                sent_text, sent_ids = 0 if repeats else len(text), len(ids)
            if reason:
                return

    def read_settings(self, inputs: Values) -> tuple[Values, bool]:
        settings = json.loads(inputs.get("sampling_parameters", "{}"))
        schema_key = self.config["parameters"].get("schema_key", {}).get("string_value")
        is_known = set(settings) <= KNOWN | {schema_key} and None not in settings.values()
        if not is_known or not isinstance(settings.get(schema_key, ""), str):
            raise AttributeError("'NoneType' object has no attribute 'lora_name'")
        return settings, schema_key in settings and "json" in json.loads(settings[schema_key])

    def visible_text(self, ids: list[int], stops: list[str], reason: str | None) -> tuple[str, str | None]:
        """The engine holds back incomplete characters, and as much as a stop string could still take away."""
        whole = next(count for count in range(len(ids), -1, -1) if "\ufffd" not in self.tokenizer.decode(ids[:count]))
        text = self.tokenizer.decode(ids[:whole])
        found = [text.index(stop) for stop in stops if stop in text]
        if found:
            return text[: min(found)], "stop"
        held = 0 if reason else max(map(len, stops), default=1) - 1
        return text[: max(0, len(text) - held)], reason

    def extras(self, inputs: Values, settings: Values, input_count: int, ids: list[int], reason: str | None) -> Values:
        def candidates(id_: int) -> dict[int, Values]:
            sampled = {id_: {"logprob": -2.0, "rank": 2, "decoded_token": self.tokenizer.pieces[id_]}}
            best = {3: {"logprob": -0.25, "rank": 1, "decoded_token": "best"}}
            return sampled | best if settings.get("logprobs") else sampled

        offered = {
            "finish_reason": strings(str(reason)),
            "logprobs": strings(json.dumps([candidates(id_) for id_ in ids] if "logprobs" in settings else None)),
            "num_input_tokens": np.array(input_count, dtype=np.uint32),
            "num_output_tokens": np.array([len(ids)], dtype=np.uint32),
        }
        return {name: value for name, value in offered.items() if inputs.get(f"return_{name}")}

    def embed(self, inputs: Values) -> Values:
        request = json.loads(inputs["embedding_request"])
        count = len(self.tokenizer.encode(request["input"], add_bos=True))
        [dimensions] = request.get("pooling_params", {}).get("dimensions", [3])
        outputs = {"text_output": strings(json.dumps([len(request["input"]), 0.5, -1.0][:dimensions]))}
        if inputs.get("return_num_input_tokens"):
            outputs["num_input_tokens"] = np.array(count, dtype=np.uint32)
        return outputs
