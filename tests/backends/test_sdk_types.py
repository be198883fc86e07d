"""Our requests and the stand-in's streams, held against the vendors' own definitions."""

import json
import types
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Annotated, Literal, NotRequired, Required, Union, get_args, get_origin

from pydantic import TypeAdapter
from typing_extensions import get_type_hints, is_typeddict

from gateway.domain.backend import Image, Request
from tests.servers.model import Answer
from tests.servers.model_apis import APIS
from tests.support.backends import SCHEMA, SEARCH, each_api, result, said, user

SDK_TYPES = {
    "openai": (
        "openai.types.chat.completion_create_params:CompletionCreateParamsStreaming",
        "openai.types.chat:ChatCompletionChunk",
    ),
    "openai-responses": (
        "openai.types.responses.response_create_params:ResponseCreateParamsStreaming",
        "openai.types.responses:ResponseStreamEvent",
    ),
    "anthropic": (
        "anthropic.types.message_create_params:MessageCreateParamsStreaming",
        "anthropic.types:RawMessageStreamEvent",
    ),
}


def fits(value, kind):
    """Stricter than pydantic, which checks iterables lazily and lets unknown keys through."""
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Annotated, Required, NotRequired):
        return fits(value, args[0])
    if origin in (Union, types.UnionType):
        return any(fits(value, option) for option in args)
    if origin is Literal:
        return value in args
    if is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        needed = {name for name, hint in hints.items() if get_origin(hint) is Required}
        known = isinstance(value, dict) and needed <= value.keys() <= hints.keys()
        return known and all(fits(item, hints[name]) for name, item in value.items())
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, args[1]) for item in value.values())
    if origin and issubclass(origin, Iterable):
        return isinstance(value, list) and all(fits(item, args[0]) for item in value)
    return isinstance(value, kind)


@each_api
async def test_a_full_request_and_its_stream_are_what_the_sdk_defines(api, server, connect):
    request_type, event_type = map(resolve_name, SDK_TYPES[api])
    # Chat completions as OpenAI defines them have no field for reasoning.
    reasoning = "" if api == "openai" else "Hm."
    answer = Answer("Looking.", [("search", {"query": "tea"})], reasoning)
    server.answer = lambda _: answer
    picture = (Image("image/png", b"png"),)
    history = [user("look", images=picture)]
    for keep_replay in (True, False):
        reply = await connect(api).ask(*history)
        history.append(said(reply) if keep_replay else said(reply, replay=None))
        history.append(result(reply.tool_calls[0], images=picture, failed=True))

    official = connect(api, base_url=None, cache_ttl="1h").backend  # never called
    body = json.loads(official.wire_format(Request("Hi.", history, [SEARCH], SCHEMA, "chat")))
    assert "colour" in str(body)
    assert fits(body, request_type)
    assert not fits(body | {"tools": [body["tools"][0] | {"typo": 1}]}, request_type)

    for truncated in (False, True):
        sent = Answer("Hi.", reply.tool_calls, reasoning, truncated=truncated, input_tokens=9)
        adapter = TypeAdapter(event_type)
        for event in APIS[api].stream(server.requests[0], sent):
            data = event.partition("data: ")[2].strip()
            if data != "[DONE]":
                adapter.validate_json(data, strict=True)
