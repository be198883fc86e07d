"""Empty databases on the PostgreSQL server whose URL is in $CHATKEEP_TEST_POSTGRES."""

import os
import secrets
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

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
