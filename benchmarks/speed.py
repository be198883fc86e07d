"""Start-up, one person's wait, and 100 busy chats, with a model that answers at once."""

import sys
from pathlib import Path

from benchmarks.bench import bench

SECONDS = 6


async def measure(run, **options):
    figures = {"start_s": await run.start(**options), "wait_ms": await run.median_wait(11)}
    cpu = run.cpu_seconds()
    turns = await run.load(SECONDS)
    return figures | {
        "turns_per_s": round(turns / SECONDS),
        "cpu_ms_per_turn": round((run.cpu_seconds() - cpu) * 1000 / turns, 2),
        "peak_mb": run.megabytes(),
    }


async def chatkeep(store_url):
    async with bench(store_url) as run:
        return await measure(run)


async def relay(_):
    async with bench(None) as run:
        telegram, script = run.gateway.telegram, Path(__file__).with_name("relay.py")
        urls = f"{telegram.url}/bot{telegram.token}", run.gateway.model.url
        return await measure(run, command=(sys.executable, script, *urls))
