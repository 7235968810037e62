"""Calls a gateway with OpenAI's own client, and prints what came back as JSON.

Usage: openai_client.py <base URL> <API key> text|tools

The client builds its objects without checking them, so each is checked again here against OpenAI's own types.
"""

import json
import sys
from collections.abc import Callable
from typing import TypeVar

import openai
from pydantic import BaseModel

Parsed = TypeVar("Parsed", bound=BaseModel)
MESSAGES = [{"role": "user", "content": "The capital of Spain"}]


class City(BaseModel):
    city: str


def checked(value: Parsed) -> Parsed:
    return type(value).model_validate(value.to_dict())


def failure(call: Callable[[], object]) -> list[object]:
    try:
        call()
    except openai.APIStatusError as error:
        return [type(error).__name__, error.code, error.param]
    return []


def chat(client: openai.OpenAI, model: str) -> dict[str, object]:
    request = {"model": model, "messages": MESSAGES, "n": 2, "stop": [" machine"]}
    whole = checked(client.chat.completions.create(**request))
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        for event in stream:
            if event.type == "chunk":
                checked(event.chunk)
        streamed = stream.get_final_completion()
    cut = checked(client.chat.completions.create(model=model, messages=MESSAGES, max_completion_tokens=2))
    return {
        "choices": [[each.message.content, each.finish_reason] for each in whole.choices + streamed.choices],
        "cut": [cut.choices[0].message.content, cut.choices[0].finish_reason, cut.usage.to_dict()],
        "promptTokens": [whole.usage.prompt_tokens, streamed.usage.prompt_tokens],
    }


def text(client: openai.OpenAI) -> dict[str, object]:
    ask = {"model": "vllm", "messages": MESSAGES}
    likely = checked(client.chat.completions.create(**ask, max_tokens=2, logprobs=True, top_logprobs=1))
    pieces = client.completions.create(model="vllm", prompt="Deep", max_tokens=3, stream=True)
    vectors = [
        checked(client.embeddings.create(model="vllm", input=["Deep learning", "Spain"], **encoding))
        for encoding in ({}, {"encoding_format": "float"})
    ]
    return {
        "models": [checked(model).id for model in client.models.list()],
        "chats": [chat(client, model) for model in ("vllm", "ensemble", "bls", "llm_api")],
        "completion": checked(client.completions.create(model="vllm", prompt="Deep", max_tokens=3)).choices[0].text,
        "pieces": [chunk.choices[0].text for chunk in pieces if chunk.choices[0].text],
        "logprobs": [len(token.top_logprobs) for token in likely.choices[0].logprobs.content],
        "parsed": client.chat.completions.parse(**ask, response_format=City).choices[0].message.parsed.city,
        "vectors": [[row.embedding for row in each.data] for each in vectors],
        "failures": [
            failure(lambda: client.chat.completions.create(model="absent", messages=MESSAGES, stream=True)),
            failure(lambda: client.chat.completions.create(**ask, top_p=2, stream=True)),
            failure(lambda: client.with_options(api_key="guess").models.list()),
        ],
    }


def tools(client: openai.OpenAI) -> list[object]:
    request = {"model": "vllm", "messages": MESSAGES, "tools": [openai.pydantic_function_tool(City, name="weather")]}
    whole = checked(client.chat.completions.create(**request))
    with client.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion()
    turn = whole.choices[0].message
    result = {"role": "tool", "tool_call_id": turn.tool_calls[0].id, "content": "-3"}
    followed = checked(client.chat.completions.create(**{**request, "messages": [*MESSAGES, turn, result]}))
    return [
        [choice.finish_reason, call.function.name, json.loads(call.function.arguments)]
        for choice in whole.choices + streamed.choices + followed.choices
        for call in choice.message.tool_calls
    ]


if __name__ == "__main__":
    with openai.OpenAI(base_url=sys.argv[1], api_key=sys.argv[2], max_retries=0) as gateway:
        print(json.dumps({"text": text, "tools": tools}[sys.argv[3]](gateway)))
