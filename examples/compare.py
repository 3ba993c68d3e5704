"""Put one question to several agents at once, and print their replies side by side.

python examples/compare.py "where could this code lose data?" claude codex gemini
"""

import shutil
import sys
import textwrap
from itertools import zip_longest

import anyio

import agenthost


async def compare(question: str, names: list[str]) -> None:
    replies = dict.fromkeys(names, "")

    async def collect(name: str) -> None:
        result = await agenthost.run(name, question)
        replies[name] = f"error: {result.error.message}" if result.error else result.text

    async with anyio.create_task_group() as tasks:
        for name in replies:
            tasks.start_soon(collect, name)

    width = max(shutil.get_terminal_size().columns // len(replies) - 2, 10)
    columns = [[name, "-" * width, *wrap(reply, width)] for name, reply in replies.items()]
    for row in zip_longest(*columns, fillvalue=""):
        print("  ".join(cell.ljust(width) for cell in row).rstrip())


def wrap(text: str, width: int) -> list[str]:
    return [part for line in text.splitlines() for part in textwrap.wrap(line, width) or [""]]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    anyio.run(compare, sys.argv[1], sys.argv[2:])
