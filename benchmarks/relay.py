"""The least that a gateway can do: no storage, no rendering, no checks. The speed to aim at."""

import asyncio
import json
import sys
from collections import defaultdict

import aiohttp


class Relay:
    def __init__(self, http, bot_url, model_url):
        self.http, self.bot_url, self.model_url = http, bot_url, model_url
        self.histories = defaultdict(list)

    async def bot(self, method, **fields):
        async with self.http.post(f"{self.bot_url}/{method}", json=fields) as response:
            return (await response.json())["result"]

    async def answer(self, message):
        history = self.histories[message["chat"]["id"]]
        history.append({"role": "user", "content": message["text"]})
        request = {"model": "main", "stream": True, "messages": history}
        async with self.http.post(f"{self.model_url}/chat/completions", json=request) as response:
            events = (await response.text()).split("data: ")[1:-1]
        choices = [choice for event in events for choice in json.loads(event)["choices"]]
        text = "".join(choice["delta"].get("content") or "" for choice in choices)
        history.append({"role": "assistant", "content": text})
        await self.bot("sendMessage", chat_id=message["chat"]["id"], text=text)


async def main(bot_url, model_url):
    print("event=ready", flush=True)
    async with aiohttp.ClientSession() as http, asyncio.TaskGroup() as turns:
        relay, offset = Relay(http, bot_url, model_url), 0
        while True:
            for update in await relay.bot("getUpdates", offset=offset, timeout=30):
                offset = update["update_id"] + 1
                turns.create_task(relay.answer(update["message"]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
