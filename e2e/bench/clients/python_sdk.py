"""A minimal client on the official Python SDK."""

import asyncio
import sys
import time
from typing import Any

import acp
from acp import schema

prompt, prompts, expected, *command = sys.argv[1:]
slow = prompt.startswith("flood")


class Counter:
    def __init__(self) -> None:
        self.updates = 0
        self.serial = asyncio.Lock()
        self.all_handled = asyncio.Event()

    async def session_update(self, **_: Any) -> None:
        if slow:
            async with self.serial:
                if (self.updates + 1) % 20 == 0:
                    await asyncio.sleep(0.001)
        self.updates += 1
        if self.updates == int(expected):
            self.all_handled.set()


async def main() -> None:
    client: Any = Counter()
    pipes = {"limit": 2**26}
    async with acp.spawn_agent_process(client, *command, transport_kwargs=pipes) as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        session = await agent.new_session(cwd="/", mcp_servers=[])
        cpu, wall = time.process_time(), time.perf_counter()
        for _prompt in range(int(prompts)):
            await agent.prompt(
                session_id=session.session_id, prompt=[schema.TextContentBlock(text=prompt)]
            )
        if int(expected):
            await client.all_handled.wait()
        print(client.updates, time.process_time() - cpu, time.perf_counter() - wall)


asyncio.run(main())
