"""Prints a Llama model's greedy answers as JSON. Usage: llama_greedy.py <folder> <max tokens> <prompts as JSON>

It reads the whole text again for every token, in numpy, so it shares no cache and no operator with what it checks.
"""

import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

Floats = NDArray[np.float32]


class Llama:
    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        file = (folder / "model.safetensors").read_bytes()
        start = 8 + int.from_bytes(file[:8], "little")
        self.weights: dict[str, Floats] = {}
        for name, entry in json.loads(file[8:start]).items():
            if name != "__metadata__":
                first, last = entry["data_offsets"]
                values = np.frombuffer(file[start + first : start + last], dtype=ml_dtypes.bfloat16)
                self.weights[name] = values.astype(np.float32).reshape(entry["shape"])

    def weight(self, name: str) -> Floats:
        return self.weights[f"model.{name}.weight"]

    def normalize(self, x: Floats, name: str) -> Floats:
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + self.config["rms_norm_eps"]) * self.weight(name)

    def rotate(self, x: Floats) -> Floats:
        half = x.shape[-1] // 2
        angles = np.outer(np.arange(x.shape[1]), self.config["rope_theta"] ** (-np.arange(half) / half))
        turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1).astype(np.float32)

    def attend(self, x: Floats, prefix: str) -> Floats:
        count, heads = len(x), self.config["num_attention_heads"]
        size = x.shape[1] // heads
        q, k, v = ((x @ self.weight(f"{prefix}.{n}_proj").T).reshape(count, -1, size).swapaxes(0, 1) for n in "qkv")
        k, v = (np.repeat(each, heads // len(each), axis=0) for each in (k, v))
        scores = self.rotate(q) @ self.rotate(k).swapaxes(1, 2) / size**0.5
        scores = np.where(np.tri(count, dtype=bool), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ v
        return mixed.swapaxes(0, 1).reshape(count, -1) @ self.weight(f"{prefix}.o_proj").T

    def next_token(self, ids: list[int]) -> int:
        x = self.weight("embed_tokens")[ids]
        for layer in (f"layers.{index}" for index in range(self.config["num_hidden_layers"])):
            x = x + self.attend(self.normalize(x, f"{layer}.input_layernorm"), f"{layer}.self_attn")
            h = self.normalize(x, f"{layer}.post_attention_layernorm")
            gate, up = (h @ self.weight(f"{layer}.mlp.{name}_proj").T for name in ("gate", "up"))
            x = x + (gate * (1 + np.tanh(gate / 2)) / 2 * up) @ self.weight(f"{layer}.mlp.down_proj").T
        return int((self.weight("embed_tokens") @ self.normalize(x[-1], "norm")).argmax())


def answer(model: Llama, tokenizer: Tokenizer, prompt: str, max_tokens: int) -> dict[str, object]:
    ids = tokenizer.encode(prompt).ids
    written: list[int] = []
    end = model.config["eos_token_id"]
    while len(written) < max_tokens and end not in written:
        written.append(model.next_token(ids + written))
    return {
        "text": tokenizer.decode(written),
        "finishReason": "stop" if end in written else "length",
        "usage": {"inputTokens": len(ids), "outputTokens": len(written)},
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    llama, words = Llama(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    print(json.dumps([answer(llama, words, prompt, int(sys.argv[2])) for prompt in json.loads(sys.argv[3])]))
