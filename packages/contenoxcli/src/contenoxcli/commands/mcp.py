"""`contenox mcp add`, `list` and `remove`."""

from typing import Annotated

import typer

from agentregistry import McpServer, Registry
from contenoxcli.commands.arguments import (
    AsJson,
    Command,
    Env,
    Replace,
    check_command,
    complete_mcp_server,
    pairs,
)
from contenoxcli.errors import CommandError
from contenoxcli.terminal.declarations import target
from contenoxcli.terminal.text import note, say, say_json, table


def add(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Your name for the server.")],
    command: Command = None,
    env: Env = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="A remote server's address.")
    ] = None,
    header: Annotated[
        list[str] | None,
        typer.Option(metavar="K=V", help="An HTTP header for --url. May be repeated."),
    ] = None,
    sse: Annotated[bool, typer.Option("--sse", help="Reach --url by SSE, not HTTP.")] = False,
    replace: Replace = False,
) -> None:
    """Declare an MCP server. Give it to an agent with `agent add --mcp NAME`.

    \b
    Examples:
      contenox mcp add time -- uvx mcp-server-time
      contenox mcp add docs --url https://example.com/mcp --header "Authorization=Bearer ..."
    """
    check_command(ctx, command)
    if bool(command) == (url is not None):
        raise CommandError("usage", "give either `-- COMMAND...` or --url URL.")
    if command and (header or sse):
        raise CommandError("usage", "--header and --sse go with --url, not with a command.")
    if env and not command:
        raise CommandError("usage", "--env goes with a command. With --url, use --header.")
    form = (
        {"command": command[0], "args": command[1:], "env": pairs("--env", env)}
        if command
        else {
            "transport": "sse" if sse else "http",
            "url": url,
            "headers": pairs("--header", header),
        }
    )
    server = McpServer.parse({"name": name, **form}, f"cannot add {name}")
    with Registry.open() as registry:
        old = registry.mcp_servers.find(name)
        server = registry.mcp_servers.create(server, replace=replace)
    verb = "Added" if old is None else "Already declared" if old == server else "Replaced"
    say(f"{verb} {name}: {target(server)}")


def list_(json_: AsJson = False) -> None:
    """List the declared MCP servers, with their secrets masked.

    \b
    Examples:
      contenox mcp list
      contenox mcp list --json
    """
    with Registry.open() as registry:
        servers = registry.mcp_servers.list()
        if json_:
            say_json([server.masked() for server in servers])
        elif servers:
            rows = [(s.name, s.transport, _users(registry, s.name), target(s)) for s in servers]
            say(table(("NAME", "TRANSPORT", "USED BY", "RUNS"), rows))
        else:
            note("No MCP servers yet. See `contenox mcp add --help`.")


def remove(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="A declared server.", autocompletion=complete_mcp_server
        ),
    ],
) -> None:
    """Remove an MCP server's declaration.

    \b
    Examples:
      contenox mcp remove time
    """
    with Registry.open() as registry:
        registry.mcp_servers.remove(name)
        users = _users(registry, name)
    say(f"Removed {name}.")
    if users:
        note(
            f"warning: these agents name it, and will not start: {users}. "
            "Declare it again, or take it out with `contenox agent edit`."
        )


def _users(registry: Registry, server: str) -> str:
    agents = registry.agents.list()
    return ", ".join(agent.name for agent in agents if server in agent.config.mcp_servers)
