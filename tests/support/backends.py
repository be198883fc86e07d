"""Calling the API backends directly, as the core does."""

import json
from dataclasses import replace

import pytest
from aiohttp import web

from gateway.backends.registry import Backends
from gateway.domain.backend import PromptMessage, Request, ToolSpec
from gateway.settings.models import HTTP_APIS, ModelSettings
from tests.servers.model import ModelServer

each_api = pytest.mark.parametrize("api", HTTP_APIS)
SEARCH = ToolSpec(
    "search", "Search memory.", {"type": "object", "properties": {"query": {"type": "string"}}}
)
SCHEMA = {
    "type": "object",
    "properties": {"colour": {"enum": ["red", "blue"]}},
    "required": ["colour"],
    "additionalProperties": False,
}


def user(text, **more):
    return PromptMessage("user", text, **more)


def said(reply, **changes):
    message = PromptMessage("assistant", reply.text, (), reply.tool_calls, replay=reply.replay)
    return replace(message, **changes)


def result(call, text="found", **more):
    return PromptMessage("tool", text, tool_call_id=call.id, **more)


def events(*items):
    """A stream that is written out by the test."""
    text = "".join(f"data: {json.dumps(item)}\n\n" for item in items)
    return web.Response(text=text, content_type="text/event-stream")


def chunks(*deltas, finish="stop", usage=None):
    """A chat completion made of these deltas."""
    end = {"choices": [{"delta": {}, "finish_reason": finish}], "usage": usage}
    return events(*({"choices": [{"delta": delta}]} for delta in deltas), end)


class Model:
    def __init__(self, table, state_dir):
        self.backends = Backends({"main": ModelSettings(**table)}, state_dir)
        self.pieces = []

    async def ask(self, *messages, system="Be brief.", **more):
        self.pieces = []
        request = Request(system, messages or [user("hello")], **more)
        return await self.backends.complete("main", request, self.pieces.append)

    @property
    def backend(self):
        return self.backends.get("main")


@pytest.fixture
async def server():
    async with ModelServer() as running:
        yield running


@pytest.fixture
async def connect(server, tmp_path):
    made = []

    def make(api="openai", **more):
        made.append(Model(server.settings(api, **more), tmp_path))
        return made[-1]

    yield make
    for model in made:
        await model.backends.close()
