"""What the scripted models share: a SentencePiece-like tokenizer, the engine's loop, and a journal for tests."""

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from itertools import cycle, groupby
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

Values = dict[str, Any]
FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
SPACE = "▁"


class Tokenizer:
    """A word with the space before it is a token. Any other word is spelt in bytes."""

    def __init__(self, path: Path) -> None:
        definition = json.loads(path.read_bytes())
        self.ids: dict[str, int] = definition["model"]["vocab"]
        self.pieces = {id_: piece for piece, id_ in self.ids.items()}
        self.special = [token["content"] for token in definition["added_tokens"]]

    def encode(self, text: str, *, add_bos: bool = False) -> list[int]:
        ids = [self.ids[self.special[0]]] if add_bos else []
        for part in filter(None, re.split(f"({'|'.join(map(re.escape, self.special))})", text)):
            spelt = SPACE + part.replace(" ", SPACE)
            for word in [part] if part in self.special else re.findall(f"{SPACE}[^{SPACE}]*", spelt):
                spelling = [SPACE, *(f"<0x{byte:02X}>" for byte in word[1:].encode())]
                ids += [self.ids[piece] for piece in ([word] if word in self.ids else spelling)]
        return ids

    def decode(self, ids: list[int]) -> str:
        """Drops the first space, and spoils a whole run of bytes whose last character is incomplete."""
        pieces = [self.pieces[id_] for id_ in ids if self.pieces[id_] not in self.special]
        text = ""
        for is_bytes, group in groupby(pieces, key=lambda piece: piece.startswith("<0x")):
            run = list(group)
            try:
                text += bytes(int(piece[3:5], 16) for piece in run).decode() if is_bytes else "".join(run)
            except UnicodeDecodeError:
                text += "\ufffd" * len(run)
        return text.replace(SPACE, " ").removeprefix(" ")


class ScriptedModel:
    """A Triton model that says what `script.json` in the repository tells it to."""

    def initialize(self, args: dict[str, str]) -> None:
        self.config = json.loads(args["model_config"])
        self.root = Path(args["model_repository"]).parent
        self.tokenizer = Tokenizer(self.root / "tokenizer.json")
        self.declared = {tensor["name"] for tensor in self.config["input"]}
        self.decoupled = pb_utils.using_decoupled_model_transaction_policy(self.config)

    def respond(self, inputs: Values, is_cancelled: Callable[[], bool]) -> Iterator[Values]:
        raise NotImplementedError

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse] | None:
        if not self.decoupled:
            return [next(self.responses(request, request.is_cancelled)) for request in requests]
        for request in requests:
            threading.Thread(target=self.stream, args=(request, request.get_response_sender()), daemon=True).start()
        return None

    def stream(self, request: pb_utils.InferenceRequest, sender: pb_utils.InferenceResponseSender) -> None:
        for response in self.responses(request, sender.is_cancelled):
            sender.send(response, flags=FINAL if response.has_error() else 0)
            if response.has_error():
                return
        sender.send(flags=FINAL)

    def responses(
        self, request: pb_utils.InferenceRequest, is_cancelled: Callable[[], bool]
    ) -> Iterator[pb_utils.InferenceResponse]:
        inputs = {tensor.name(): plain(tensor.as_numpy()) for tensor in request.inputs()}
        try:
            for outputs in self.respond(inputs, is_cancelled):
                yield pb_utils.InferenceResponse([pb_utils.Tensor(name, value) for name, value in outputs.items()])
        except (AttributeError, ValueError) as error:
            yield pb_utils.InferenceResponse(error=pb_utils.TritonError(f"Error generating stream: {error}"))

    def generate(
        self, seen: Values, limit: int, is_cancelled: Callable[[], bool], variant: str = "text"
    ) -> Iterator[tuple[list[int], str | None]]:
        """Gives all the ids so far after each token, and with the last of them the reason for the end."""
        script = json.loads((self.root / "script.json").read_bytes())
        planned = self.tokenizer.encode(script.get(variant, script["text"]))
        self.note(script, event="started", **seen)
        ids: list[int] = []
        try:
            for id_ in cycle(planned) if script.get("endless") else planned:
                time.sleep(0.005 if script.get("endless") else 0)
                if is_cancelled():
                    return
                ids.append(id_)
                is_last = len(ids) == len(planned) and not script.get("endless")
                yield ids, "length" if len(ids) >= limit else "stop" if is_last else None
                if len(ids) >= limit:
                    return
        finally:
            self.note(script, event="ended", tokens=len(ids))

    def note(self, script: Values, **entry: object) -> None:
        with (self.root / f"{script['id']}.jsonl").open("a") as journal:
            journal.write(json.dumps(entry) + "\n")


def plain(array: np.ndarray) -> object:
    """A tensor's one element, or else a flat list of them."""
    values = [value.decode() if isinstance(value, bytes) else value for value in array.reshape(-1).tolist()]
    return values[0] if len(values) == 1 else values


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def strings(*texts: str) -> np.ndarray:
    return np.array([text.encode() for text in texts], dtype=np.object_)
