"""`contenox chain`: work with chain files."""

from typing import Annotated

import typer

from contenoxcli.chains.checker import unreachable
from contenoxcli.chains.errors import ChainError
from contenoxcli.chains.loader import load_chain
from contenoxcli.chains.spec import Chain
from contenoxcli.errors import CommandError
from contenoxcli.terminal.text import note, say


def checked_chain(path_or_name: str) -> Chain:
    try:
        return load_chain(path_or_name)
    except ChainError as error:
        raise CommandError("usage", str(error).replace("\n", "\nerror: ")) from error


def check(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A JSON or YAML chain, or its name.")],
) -> None:
    """Report every mistake in a chain, with its task and field. Nothing is run.

    \b
    Examples:
      contenox chain check examples/chains/implement.yaml
    """
    chain = checked_chain(file)
    for task in unreachable(chain):
        note(f"warning: {file}: task {task.id!r} never runs; lead to it with a branch's goto")
    say(f"{file}: chain {chain.id!r} is valid; tasks: {', '.join(task.id for task in chain.tasks)}")
