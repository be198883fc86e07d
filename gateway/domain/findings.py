"""What a self-check reports to `chatkeep doctor` and `chatkeep init`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Finding:
    level: Literal["ok", "warning", "error"]
    text: str
    fix: str = ""
