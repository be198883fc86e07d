import asyncio
import json
import os
import signal
import sys
from contextlib import asynccontextmanager

from gateway.tools import mcp_server as supervision
from tests.servers import mcp_server
from tests.support.waiting import until


@asynccontextmanager
async def over_http(folder, port=0):
    process = await asyncio.create_subprocess_exec(
        *mcp_server.command(folder), str(port), stdout=asyncio.subprocess.PIPE
    )
    try:
        yield int(await process.stdout.readline())
    finally:
        process.kill()
        await process.wait()


async def test_a_stdio_server_is_used_restarted_and_given_no_secrets(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "FIRST_RETRY_SECONDS", 0.001)
    monkeypatch.setenv("MODEL_KEY", "the-daemons-own")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("FOR_NOTES", "granted")
    server = {"command": mcp_server.command(tmp_path), "secret_env": {"KEY": "env:FOR_NOTES"}}
    bench.configure(mcp={"notes": server}, tools={"allow": "notes__*"})
    await bench.toolbox.start()
    scope = await bench.turn()
    environment = json.loads(await bench.result(scope, "notes__environment"))
    assert environment["KEY"] == "granted"
    assert not {"MODEL_KEY", "CREDENTIALS_DIRECTORY", "FOR_NOTES"} & set(environment)

    catalog = await bench.toolbox.catalog()
    assert catalog["notes__look"].read_only and not catalog["notes__write"].read_only
    assert catalog["notes__look"].default == "ask"
    (odd,) = (name for name in catalog if name.startswith("notes__always_fails"))
    assert "the notebook is full" in await bench.result(scope, odd)
    assert "image left out" in await bench.result(scope, "notes__picture")
    assert "'text' is a required" in await bench.result(scope, "notes__write")

    os.kill(int(await bench.result(scope, "notes__pid")), signal.SIGKILL)
    assert await bench.result(scope, "notes__write", text="after") == "wrote after"
    assert "interrupted" in await bench.result(scope, "notes__crash")
    assert "server went away" in (await bench.said())[-1]
    last = int(await bench.result(scope, "notes__pid"))

    offer = await bench.toolbox.offer(scope)
    await bench.toolbox.close()
    assert not os.path.exists(f"/proc/{last}")

    # What was stored keeps the prompt the same after a restart, even if the server never starts.
    bench.configure(mcp={"notes": {"command": "/nonexistent"}}, tools={"allow": "notes__*"})
    bench.toolbox = bench.new_toolbox()
    await bench.toolbox.start()
    assert await bench.toolbox.offer(scope) == offer


async def test_an_http_server_gets_its_token_and_is_found_again(bench, tmp_path):
    async with over_http(tmp_path) as port:
        url = f"http://127.0.0.1:{port}/mcp"
        servers = {"web": {"url": url, "token": mcp_server.TOKEN}, "keyless": {"url": url}}
        bench.configure(mcp=servers, tools={"allow": "*"})
        await bench.toolbox.start()
        scope = await bench.turn()
        assert await bench.result(scope, "web__write", text="one") == "wrote one"
        assert "keyless__write" not in await bench.offered(scope)
        cut_off = asyncio.create_task(bench.result(scope, "web__write", text="two", until="never"))
        await until(lambda: "two" in mcp_server.notes(tmp_path))
    assert "interrupted" in await cut_off
    async with over_http(tmp_path, port):
        assert await bench.result(scope, "web__write", text="three") == "wrote three"
    assert mcp_server.notes(tmp_path) == ["one", "two", "three"]


async def test_a_server_that_cannot_start_is_reported_in_its_own_words(bench):
    failing = [sys.executable, "-S", "-c", "raise SystemExit('no such folder')"]
    bench.configure(mcp={"files": {"command": failing}})
    await bench.toolbox.start()
    assert len(await bench.offered(await bench.turn())) == 3
    assert "no such folder" in await until(lambda: bench.troubles.open.get("mcp files"))


def test_any_name_becomes_one_that_models_accept():
    names = [supervision.tool_name("s", name) for name in ("a.b", "a/b", "a_b", "é" * 99)]
    assert len(set(names)) == 4 and names[2] == "s__a_b"
    assert all(len(name) <= 64 and name.isascii() and name.isidentifier() for name in names)
