"""The bundled systemd units, fitted to one install and its configuration."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.domain.errors import ConfigError
from gateway.settings import secrets
from gateway.settings.loading import secrets_in
from gateway.settings.root import Settings

SERVICE = "chatkeep.service"
CONSOLIDATION = "chatkeep-consolidate.service"
TIMER = "chatkeep-consolidate.timer"
USER = "chatkeep"
SYSTEM_FOLDER = Path("/etc/systemd/system")
SYSTEM_STATE = Path("/var/lib/chatkeep")
HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")  # from the sandbox

_AGENT_APIS = ("claude-code", "opencode")
_SYSTEM_ONLY = re.compile(
    r"^(User|Group|(State|Cache)Directory\w*|Wants|After(?==network-online.target$))=.*\n"
    r"|^# The sandbox(?s:.*)",
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Install:
    settings: Settings
    config: Path
    program: Path
    system: bool  # else a unit of the user's own manager, which has no sandbox

    @property
    def environment_file(self) -> Path:
        return self.config.with_name("environment")

    def files(self, *, timer: bool) -> dict[str, str]:
        """By their path in the folder of units."""
        services = [SERVICE, CONSOLIDATION] if timer else [SERVICE]
        files = {name: self._fitted(_bundled(name)) for name in services}
        if self.system and any(m.api in _AGENT_APIS for m in self.settings.models.values()):
            files |= {f"{name}.d/agent-cli.conf": _bundled("agent-cli.conf") for name in services}
        return files | {TIMER: _bundled(TIMER)} if timer else files

    def hidden_paths(self) -> Iterator[tuple[str, Path]]:
        """What the daemon needs but would not see, each with its name."""
        needed = [
            ("The program", self.program),
            ("Its Python", Path(sys.executable).resolve()),
            ("The configuration", self.config),
            *self.written_folders().items(),
            *(
                (key, Path(secret.pointer[1]).expanduser())
                for key, secret in secrets_in(self.settings)
                if secret.pointer[0] == "file"
            ),
        ]
        for name, path in needed if self.system else ():
            if any(one.is_relative_to(top) for top in HIDDEN for one in (path, path.resolve())):
                yield name, path

    def written_folders(self) -> dict[str, Path]:
        folders, backups = {"state_dir": self.settings.state_dir}, self.settings.backup.to
        if backups and not backups.startswith("s3://"):
            folders["backup.to"] = Path(backups).expanduser()
        return folders

    def _fitted(self, unit: str) -> str:
        start = f"{_word(self.program)} --config {_word(self.config).replace('$', '$$')}"
        unit = re.sub(r"(?m)^ExecStart=.* (\w+)$", lambda old: f"ExecStart={start} {old[1]}", unit)
        own = [f"EnvironmentFile=-{_literal(self.environment_file)}"]
        if self.system:
            own += [credential_line(name) for name in pointed_to(self.settings, "credential")]
            own += [
                f"ReadWritePaths={_word(f'-{folder}')}"
                for folder in self.written_folders().values()
                if not folder.is_relative_to(SYSTEM_STATE)
            ]
        else:
            unit = _SYSTEM_ONLY.sub("", unit).replace("multi-user.target", "default.target")
        replaced = r"(?m)^EnvironmentFile=.*(\nLoadCredential=.*)*"
        return re.sub(replaced, lambda _: "\n".join(own), unit).rstrip() + "\n"


def pointed_to(settings: Settings, scheme: str) -> Sequence[str]:
    """The names that the configuration's secrets have after `scheme:`."""
    pointers = (secret.pointer for _, secret in secrets_in(settings))
    return sorted({name for kind, name in pointers if kind == scheme})


def credential_line(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ConfigError(f"credential:{name}: name it with letters, digits, _, . and - alone.")
    return f"LoadCredential={name}:{secrets.SYSTEM_CREDENTIALS / name}"


def _bundled(name: str) -> str:
    package = Path(__file__).parents[1]
    in_wheel = package / "bundled" / "systemd"
    return ((in_wheel if in_wheel.is_dir() else package.parent / "systemd") / name).read_text(
        "utf-8"
    )


def _literal(path: Path | str) -> str:
    text = str(path)
    if not text.isprintable() or re.search(r"""["'\\]""", text):
        raise ConfigError(f"A unit cannot name {text!r}. Use a path without quotes or escapes.")
    return text.replace("%", "%%")


def _word(path: Path | str) -> str:
    text = _literal(path)
    return f'"{text}"' if " " in text else text
