"""The path that users get: agenthost, with ordering and the default policy."""

import sys
import time

import anyio

from agenthost import Harness, Session, connect
from libacp import schema as s

prompt, prompts, _, *command = sys.argv[1:]


class Counter(Harness):
    updates = 0

    async def on_update(self, session: Session, update: s.SessionUpdate) -> None:
        self.updates += 1


async def main() -> None:
    harness = Counter()
    async with connect(command, harness) as conn:
        session = await conn.new_session()
        cpu, wall = time.process_time(), time.perf_counter()
        for _ in range(int(prompts)):
            if prompt.startswith("sessions"):
                session = await conn.new_session()
            if prompt.startswith("flood"):
                async with session.stream(prompt) as updates:
                    taken = 0
                    async for _update in updates:
                        if (taken := taken + 1) % 20 == 0:
                            await anyio.sleep(0.001)
            else:
                await session.prompt(prompt)
        print(harness.updates, time.process_time() - cpu, time.perf_counter() - wall)


anyio.run(main)
