"""`chatkeep service install`."""

import os
import pwd
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

import typer

from gateway.admin import units
from gateway.admin.units import Install
from gateway.cli import common
from gateway.domain.errors import BadInput
from gateway.settings.loading import secrets_in, user_path

app = typer.Typer()
group = typer.Typer(help="Run chatkeep under systemd.")
app.add_typer(group, name="service", no_args_is_help=True)


@group.command()
def install(
    system: Annotated[
        bool | None,
        typer.Option("--system/--user", help="Which manager runs it. For root: the system's."),
    ] = None,
    timer: Annotated[bool, typer.Option("--timer", help="Add the consolidation timer.")] = False,
    only_print: Annotated[bool, typer.Option("--print", help="Write nothing.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace units that differ.")] = False,
) -> None:
    """Write the systemd unit for this install and configuration."""
    config = common.load_config()
    assert config.path
    system = os.geteuid() == 0 if system is None else system
    program = Path(sys.argv[0]).resolve()
    this = Install(config.current, config.path.absolute(), program, system)
    files = this.files(timer=timer)
    if only_print:
        typer.echo("\n".join(f"# {name}\n{text}" for name, text in files.items()), nl=False)
        typer.echo("".join(f"{problem}\n" for problem in _obstacles(this)), err=True, nl=False)
        return
    if problems := list(_obstacles(this)):
        raise BadInput("\n".join(problems))
    folder = units.SYSTEM_FOLDER if system else user_path().parents[1] / "systemd" / "user"
    _write({folder / name: text for name, text in files.items()}, force=force)
    typer.echo("\n".join(_next_steps(this, timer)))


def _obstacles(this: Install) -> Iterator[str]:
    """What would keep the unit from starting."""
    for name, path in this.hidden_paths():
        yield (
            f"{name} is at {path}, which the unit's sandbox hides. Keep it under /opt, /etc, "
            "/srv or /var/lib, or install a unit of your own with --user."
        )
    if not this.system:
        return
    try:
        account = pwd.getpwnam(units.USER)
    except KeyError:
        yield f"There is no user {units.USER}. `sudo chatkeep init --system` makes it."
        return
    for path in (this.config, *this.written_folders().values()):
        found = path.stat() if path.exists() else None
        if found is None and not path.is_relative_to(units.SYSTEM_STATE):
            yield f"Make the folder: install -d -m 700 -o {units.USER} {shlex.quote(str(path))}"
        elif found and found.st_uid != account.pw_uid and not _is_readable(path, account.pw_gid):
            yield f"Hand it to the service: chown -R {units.USER}: {shlex.quote(str(path))}"
    for _, secret in secrets_in(this.settings):
        if secret.pointer[0] == "credential" and os.geteuid() == 0:
            secret.reveal()  # systemd would fail on a missing one, and try again for ever.


def _is_readable(file: Path, group_id: int) -> bool:
    found = file.stat()
    return file.is_file() and bool(found.st_mode & (0o044 if found.st_gid == group_id else 0o004))


def _write(files: Mapping[Path, str], *, force: bool) -> None:
    try:
        for path, text in files.items():
            if not force and path.exists() and path.read_bytes() != text.encode():
                raise BadInput(f"{path} differs. See --print, and pass --force to replace it.")
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
            path.chmod(0o644)
            typer.echo(f"Wrote {path}")
    except OSError as error:
        raise BadInput(f"{error.filename}: {error.strerror}. Use sudo, or pass --user.") from None


def _next_steps(this: Install, timer: bool) -> Iterator[str]:
    if names := units.pointed_to(this.settings, "env"):
        yield (
            f"The unit does not see your shell's variables. Put a NAME=value line for each of "
            f"{', '.join(names)} in {this.environment_file}, with mode 600."
        )
    if timer and this.settings.memory.schedule:
        yield 'The daemon consolidates too, until you set schedule = "off" under [memory].'
    systemctl = "sudo systemctl" if this.system else "systemctl --user"
    yield f"To start it, now and at boot:\n  {systemctl} daemon-reload"
    yield f"  {systemctl} enable --now {units.SERVICE}" + (f" {units.TIMER}" if timer else "")
    if not this.system:
        yield "  loginctl enable-linger"
