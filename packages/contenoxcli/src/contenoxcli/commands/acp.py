"""`contenox acp`: be an ACP agent."""

import sys
from collections.abc import Awaitable, Callable
from functools import partial
from signal import Signals
from typing import Annotated

import anyio
import typer

from contenoxcli.chains.acp.server import serve_chain
from contenoxcli.chains.loader import DEFAULT
from contenoxcli.commands.chain import checked_chain
from contenoxcli.errors import EXIT_CODES, CommandError
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.signals import SIGNALS, run_with_signals
from contenoxcli.terminal.text import note, say
from libacp import AcpError
from libacp.toolkit import limits_from_environment


def acp(
    chain: Annotated[
        str,
        typer.Option(
            metavar="FILE_OR_NAME", envvar="CONTENOX_ACP_CHAIN_PATH", help="The chain to serve."
        ),
    ] = DEFAULT,
    auto: Annotated[
        bool, typer.Option("--auto", help="Run the chain's commands and tools without asking.")
    ] = False,
    # The host asks this before it sandboxes a chain: see agenthost/launch/delegation.py.
    list_delegates: Annotated[bool, typer.Option("--list-delegates", hidden=True)] = False,
) -> None:
    """Serve a chain as an ACP agent on stdin and stdout.

    An editor or any other client can start it. The default chain is a coding assistant on the
    model that CONTENOX_MODEL names.

    \b
    Examples:
      contenox agent add self --check -- contenox acp
      contenox acp --chain examples/chains/implement.yaml
    """
    checked = checked_chain(chain)
    if list_delegates:
        for name in {task.execute_config.agent for task in checked.tasks} - {""}:
            say(name)
        return
    if sys.stdin.isatty():
        note("Waiting for an ACP client on stdin. To try it, see `contenox acp --help`.")
    try:
        limits = limits_from_environment()
    except ValueError as error:
        raise CommandError("usage", str(error)) from error
    try:
        code = _until_a_signal(partial(serve_chain, checked, auto, limits, advised))
    except AcpError as error:
        raise CommandError("agent_failed", str(error)) from error
    raise typer.Exit(code)


def _until_a_signal(serve: Callable[[], Awaitable[None]]) -> int:
    """Serve until the client leaves or a signal arrives, and return the exit code.

    Nothing is printed for a signal, since that is how an editor normally ends its agent.
    """
    received: list[Signals] = []
    scopes: list[anyio.CancelScope] = []

    def stop(number: Signals) -> None:
        received.append(number)
        scopes[0].cancel()

    async def until_stopped() -> None:
        with anyio.CancelScope() as serving:
            scopes.append(serving)
            await serve()

    run_with_signals(until_stopped, stop)
    return EXIT_CODES[SIGNALS[received[0]]] if received else 0
