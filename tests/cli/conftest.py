import asyncio
import io
import sys

import pytest
from structlog.testing import capture_logs

from gateway import cli as program
from gateway import logs
from tests.support.gateway import Result


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command in a thread of this process, which saves starting Python each time."""
    monkeypatch.setenv("CHATKEEP_CONFIG", str(tmp_path / "chatkeep.toml"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "STATE_DIRECTORY", "CREDENTIALS_DIRECTORY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(logs, "configure", lambda *_, **__: None)

    def status():
        with pytest.raises(SystemExit) as end:
            program.main()
        return end.value.code

    async def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["chatkeep", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        capsys.readouterr()
        return Result(await asyncio.to_thread(status), *capsys.readouterr())

    with capture_logs():  # or a daemon in this process would log into the command's output
        yield run
