"""Ask one agent about this folder, and print its reply as it comes.

python examples/ask.py claude "what does this project do?"
"""

import sys

import anyio

from agenthost import HostError, connect
from agentregistry import Registry, RegistryError
from libacp.schema import AgentMessageChunk, TextContent


async def ask(name: str, question: str) -> None:
    with Registry.open() as registry:
        agent = registry.resolve(name)
    async with connect(agent) as conn:
        session = await conn.new_session(cwd=".")
        async with session.stream(question) as updates:
            async for update in updates:
                match update:
                    case AgentMessageChunk(content=TextContent(text=text)):
                        print(text, end="", flush=True)
    print()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        anyio.run(ask, sys.argv[1], sys.argv[2])
    except (HostError, RegistryError) as error:
        sys.exit(f"error: {error}")
