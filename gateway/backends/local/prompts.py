"""Requests as an embedded model can take them."""

from dataclasses import replace

from gateway.domain.backend import PromptMessage, Request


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
