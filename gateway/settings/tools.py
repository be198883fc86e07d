"""`[tools]` and `[mcp.NAME]`: what the model may do."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from gateway.settings.fields import Duration, Section, Words
from gateway.settings.secrets import Secret


def _as_offered(pattern: str) -> str:
    """A server's `files.delete` is offered as `files_delete`. A rule finds it by either name."""
    return re.sub(r"[^A-Za-z0-9_*?-]", "_", pattern)


Pattern = Annotated[str, AfterValidator(_as_offered)]
Patterns = Annotated[Words, AfterValidator(lambda words: tuple(map(_as_offered, words)))]
Timeout = Annotated[Duration, Field(gt=0)]


class Rules(Section):
    """Tool names, in which `*` stands for anything."""

    allow: Patterns = ()
    ask: Patterns = ()
    deny: Patterns = ()


class ToolLimits(Section):
    per_turn: NonNegativeInt | None = None  # calls, counting those of the turn's subagents
    timeout: Timeout | None = None


class AgentType(Section):
    description: str = ""  # tells the parent what it is for
    instructions: str = ""
    tools: Patterns = ("*",)  # it gets those of its parent's that match


class ToolSettings(Rules):
    admins: Rules = Rules()  # a role's rules come before the general ones
    members: Rules = Rules()
    limits: dict[Pattern, ToolLimits] = Field(default_factory=dict)
    steps: PositiveInt = 25  # model calls in one turn
    timeout: Timeout = 60.0
    progress: bool = True
    approvers: Literal["asker", "admins"] = "asker"  # an admin may always approve
    approval_timeout: Timeout = 900.0
    agents: dict[str, AgentType] = Field(default_factory=dict)
    subagents: NonNegativeInt = 5  # in one turn, at all depths
    subagent_depth: PositiveInt = 2
    jobs: NonNegativeInt = 50  # reminders and tasks in one chat


class McpSettings(Section):
    command: tuple[str, ...] = ()
    directory: Path | None = None
    env: dict[str, str] = Field(default_factory=dict)
    secret_env: dict[str, Secret] = Field(default_factory=dict)
    url: str = ""
    token: Secret | None = None
    headers: dict[str, Secret] = Field(default_factory=dict)
    read_only: Words = ()  # its tools that change nothing, besides those that it marks so itself

    @field_validator("command", mode="before")
    @classmethod
    def _split(cls, command: Any) -> Any:
        return shlex.split(command) if isinstance(command, str) else command

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give it either a command or a url")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("its url must start with http:// or https://")
        if self.url and (self.env or self.secret_env or self.directory):
            raise ValueError("env, secret_env and directory go with a command, not a url")
        if self.command and (self.token or self.headers):
            raise ValueError("token and headers go with a url; give a command secret_env")
        return self
