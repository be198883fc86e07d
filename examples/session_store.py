"""Keep a conversation in the session store. Give it a folder, or nothing to work in memory."""

import asyncio
import json
import sys

from gateway.api import SessionStore, ToolCall


async def main(state_dir: str | None = None) -> None:
    key = "shop:42"
    async with SessionStore.open(state_dir) as store:
        await store.append(key, "user", "Is order 7 on its way?", sender="Ines", source="web")
        lookup = ToolCall("call_1", "find_order", '{"number": 7}')
        await store.append(key, "assistant", "", tool_calls=[lookup])
        await store.append(key, "tool", "Shipped on Monday", tool_call_id=lookup.id)
        await store.append(key, "assistant", "Yes, it left on Monday.")
        await store.set_agent_state(key, "support", {"open_order": 7})

        print(json.dumps(await store.history(key, max_messages=3)))
        for session in await store.sessions(limit=10):
            print(session.key, session.message_count, await store.agent_state(key, "support"))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
