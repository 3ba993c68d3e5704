"""Approve an agent's tools with a function: it may edit this folder's Markdown, and no more.

python examples/approve.py claude "fix the typos in the documentation"
"""

import sys
from pathlib import Path

import anyio

from agenthost import Action, Harness, HostError, Question, connect
from agentregistry import Registry, RegistryError


def approve(question: Question) -> bool:
    """Called for what the policy leaves open: by default all but reading and searching."""
    # One answer may cover several calls.
    return all(edits_our_markdown(each.action) for each in (question, *question.others))


def edits_our_markdown(action: Action) -> bool:
    paths = [path.resolve() for path in action.paths]
    ours = [path.suffix == ".md" and path.is_relative_to(Path.cwd()) for path in paths]
    return action.kind == "edit" and bool(ours) and all(ours)


async def work(name: str, task: str) -> None:
    with Registry.open() as registry:
        agent = registry.resolve(name)
    async with connect(agent, Harness(ask=approve)) as conn:
        session = await conn.new_session(cwd=".")
        turn = await session.prompt(task)
    for permission in turn.permissions:
        print(f"{permission.outcome}: {permission.title}")
    print(turn.text)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        anyio.run(work, sys.argv[1], sys.argv[2])
    except (HostError, RegistryError) as error:
        sys.exit(f"error: {error}")
