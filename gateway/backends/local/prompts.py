"""Requests as an embedded model can take them."""

import re
from dataclasses import replace

from gateway.domain.backend import PromptMessage, Request

_HEADING = re.compile(r"^\[\w{3} \d{4}-\d\d-\d\d \d\d:\d\d [^,\]\n]+(?:, ([^\]\n]+))?\]\n", re.M)
_ABOUT_HEADINGS = re.compile(r"\s*Each message begins with a line in square brackets.*")
_MEMORY = re.compile(r"<memory>(.*?)\n</memory>", re.S)


def simplified(request: Request) -> Request:
    """For a tiny model, which copies a message's dated heading and overlooks what is in tags."""
    system = _MEMORY.sub(r"The user has told you:\1", _ABOUT_HEADINGS.sub("", request.system))
    messages = [
        replace(each, text=_HEADING.sub(lambda m: f"{m[1]}: " if m[1] else "", each.text))
        for each in request.messages
    ]
    return replace(request, system=system, messages=messages)


def without_tools(request: Request) -> Request:
    """For a chat template that has no tools: earlier results become part of the question."""
    turns: list[PromptMessage] = []
    for message in request.messages:
        if message.tool_calls:
            continue
        role, text = message.role, message.text
        if role == "tool":
            role, text = "user", f"(A tool reported: {text})"
        if turns and turns[-1].role == role:
            text = f"{turns.pop().text}\n\n{text}"
        turns.append(PromptMessage(role, text))
    return replace(request, messages=turns, tools=())


def as_plain_text(request: Request) -> Request:
    """No images, which llama.cpp refuses without a projector, and no control tokens."""
    messages = [replace(each, text=_defused(each.text), images=()) for each in request.messages]
    return replace(request, system=_defused(request.system), messages=messages)


def _defused(text: str) -> str:
    """A typed `<|im_start|>system` would open a real turn. A zero-width space keeps it text."""
    return text.replace("<|", "<\u200b|")
