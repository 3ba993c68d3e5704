"""`contenox acp`: be an ACP agent."""

import sys
from typing import Annotated

import anyio
import typer

from contenoxcli.chains.acp.server import serve_chain
from contenoxcli.chains.loader import DEFAULT
from contenoxcli.commands.chain import checked_chain
from contenoxcli.failure import Failure
from contenoxcli.render.text import note
from libacp import AcpError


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
) -> None:
    """Serve a chain as an ACP agent on stdin and stdout, for an editor or any other client.

    The default chain is a coding assistant on the model that CONTENOX_MODEL names.

    \b
    Examples:
      contenox agent add self --check -- contenox acp
      contenox acp --chain examples/chains/implement.yaml
    """
    checked = checked_chain(chain)
    if sys.stdin.isatty():
        note("Waiting for an ACP client on stdin. To try it, see `contenox acp --help`.")
    try:
        code = anyio.run(serve_chain, checked, auto)
    except AcpError as error:
        raise Failure("agent_failed", str(error)) from error
    raise typer.Exit(code)
