import sys

UNUSED = {"rich", "cryptography", "slack_bolt", "mcp", "asyncpg", "PIL", "boto3", "jsonschema"}
SERVE = """import sys
from gateway.cli import main
try:
    main()
finally:
    print("\\nloaded:", *sys.modules)
    import rich
    print("and rich can still be imported")
"""


async def test_a_daemon_holds_no_library_that_it_does_not_use(gateway, store_url):
    await gateway.spawn((sys.executable, "-c", SERVE, "serve"))
    await gateway.ask("Hello")
    assert await gateway.stop() == 0
    loaded, last_line = gateway.log().splitlines()[-2:]
    assert "telegram" in loaded.split()
    assert UNUSED.intersection(loaded.split()) == ({"asyncpg"} if store_url else set())
    assert last_line == "and rich can still be imported"
