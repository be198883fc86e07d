"""Empty databases on the PostgreSQL server whose URL is in $CHATKEEP_TEST_POSTGRES."""

import asyncio
import os
import secrets
import shutil
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp.test_utils import unused_port

from tests.support import needs

VARIABLE = "CHATKEEP_TEST_POSTGRES"


def server_url():
    return os.environ.get(VARIABLE) or needs.missing(f"a PostgreSQL superuser's URL in ${VARIABLE}")


async def run(url, sql):
    """Run one statement on a connection of its own, and return its rows."""
    import asyncpg

    connection = await asyncpg.connect(url)
    try:
        return [tuple(row) for row in await connection.fetch(sql)]
    finally:
        await connection.close()


@asynccontextmanager
async def empty_database(options=""):
    server, name = server_url(), f"chatkeep_test_{secrets.token_hex(6)}"
    await run(server, f"CREATE DATABASE {name} {options}")
    try:
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
    finally:
        await run(server, f"DROP DATABASE {name} WITH (FORCE)")


class OwnServer:
    """A server that a test may crash. PostgreSQL refuses to run as root."""

    async def __aenter__(self):
        found = shutil.which("pg_ctl") or max(
            Path("/usr/lib").glob("postgresql/*/bin/pg_ctl"), default=0
        )
        self._program = found or needs.missing("PostgreSQL's pg_ctl")
        self._user = "nobody" if os.geteuid() == 0 else None
        self._folder, self._port = Path(tempfile.mkdtemp(prefix="chatkeep-pg-")), unused_port()
        shutil.chown(self._folder, self._user or os.geteuid())
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        await self._control("initdb", "-o", "-A trust -U postgres -E UTF8 --no-locale --no-sync")
        await self.start()
        return self

    async def __aexit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            await self.crash()
        shutil.rmtree(self._folder)

    async def start(self):
        # The machine stays up, so what is written survives without fsync.
        options = f"-h 127.0.0.1 -p {self._port} -k {self._folder} -c fsync=off"
        await self._control("start", "-l", "log", "-o", options)

    async def crash(self):
        await self._control("stop", "-m", "immediate")

    async def _control(self, *arguments):
        process = await asyncio.create_subprocess_exec(
            *(self._program, "-s", "-D", "data", *arguments), cwd=self._folder, user=self._user
        )
        assert await process.wait() == 0
