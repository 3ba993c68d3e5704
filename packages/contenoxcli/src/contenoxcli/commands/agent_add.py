"""`contenox agent add`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agentregistry import Agent, AgentConfig, Registry
from contenoxcli.commands.arguments import (
    Command,
    Env,
    Refresh,
    Replace,
    check_command,
    complete_mcp_server,
    pairs,
)
from contenoxcli.errors import CommandError
from contenoxcli.terminal.declarations import target
from contenoxcli.terminal.text import note, say


def add(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A new name, or a catalog id.")],
    command: Command = None,
    chain: Annotated[
        str | None, typer.Option(metavar="FILE", help="Serve this chain as the agent.")
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="A remote agent's ws(s):// address.")
    ] = None,
    own_name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Your name for a catalog agent.")
    ] = None,
    env: Env = None,
    cwd: Annotated[str | None, typer.Option(metavar="DIR", help="Start it in this folder.")] = None,
    mcp: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SERVER",
            help="Give it a declared MCP server. May be repeated.",
            autocompletion=complete_mcp_server,
        ),
    ] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Always sandbox it.")] = False,
    then_check: Annotated[
        bool, typer.Option("--check", help="Then check that it answers.")
    ] = False,
    replace: Replace = False,
    refresh: Refresh = False,
) -> None:
    """Declare an agent by command, catalog id, chain or URL.

    \b
    Examples:
      contenox agent add self --check -- contenox acp
      contenox agent add claude-acp --name claude
      contenox agent add claude --replace        (move to the catalog's current version)
      contenox agent add reviewer --chain review.yaml
      contenox agent add far --url wss://example.com/acp --env CONTENOX_TOKEN=...
    """
    check_command(ctx, command)
    launch = _launch(command, chain, url)
    if launch and (own_name is not None or refresh):
        raise CommandError("usage", "--name and --refresh are only for an agent from the catalog.")
    settings = {
        "env": pairs("--env", env),
        "cwd": cwd,
        "mcp_servers": list(dict.fromkeys(mcp or ())),
        "sandbox": sandbox,
    }
    with Registry.open() as registry:
        old = registry.agents.find(own_name or name)
        if launch:
            config = AgentConfig.parse(launch | settings, f"cannot add {name}")
            agent = registry.agents.create(name, config, replace=replace)
        else:
            agent = from_catalog(registry, name, own_name, settings, replace, refresh)
    # With --check, stdout is for the agent's reply alone.
    (note if then_check else say)(_summary(old, agent))
    if old and (dropped := _dropped(old.config, agent.config)):
        note(
            f"warning: this dropped {'; '.join(dropped)}. To change only a part of a declaration, "
            f"use `contenox agent edit {agent.name}`."
        )
    if then_check:
        from contenoxcli.commands.agent_check import check_agent

        check_agent(agent.name)


def _launch(command: list[str] | None, chain: str | None, url: str | None) -> dict[str, Any]:
    """The keys of the config that say what to run; none for an agent from the catalog."""
    if bool(command) + (chain is not None) + (url is not None) > 1:
        raise CommandError("usage", "give only one of `-- COMMAND...`, --chain and --url.")
    if command:
        return {"command": command[0], "args": command[1:]}
    if chain is not None:
        return {"chain": _chain_path(chain)}
    if url is not None:
        return {"transport": "endpoint", "url": url}
    return {}


def _chain_path(file: str) -> str:
    """The absolute path of a chain file that loads."""
    from contenoxcli.commands.chain import checked_chain

    path = str(Path(file).absolute())
    checked_chain(path)
    return path


def from_catalog(
    registry: Registry,
    id: str,
    name: str | None,
    settings: dict[str, Any],
    replace: bool,
    refresh: bool,
) -> Agent:
    from agentregistry.catalog import declare, load_catalog
    from contenoxcli.terminal.catalog import download_bar, note_if_stale

    catalog = load_catalog(registry.folder, refresh=refresh or replace)
    note_if_stale(catalog)
    # With --replace, the argument may be the user's name for the agent instead of a catalog id.
    if replace and not name and (known := registry.agents.find(id)) and known.registry_id:
        name, id = id, known.registry_id
    entry = catalog.get(id)
    with download_bar() as progress:
        return declare(registry, entry, name=name, replace=replace, progress=progress, **settings)


def _dropped(old: AgentConfig, new: AgentConfig) -> list[str]:
    """Name what `old` had and `new` lacks. Give no values, since they may be secrets."""
    lost = {
        "the variables": [name for name in old.env if name not in new.env],
        "the MCP servers": [name for name in old.mcp_servers if name not in new.mcp_servers],
        "the settings": [
            key
            for key in ("cwd", "sandbox", "sandbox_write", "profile")
            if getattr(old, key) and not getattr(new, key)
        ],
    }
    return [f"{kind} {', '.join(names)}" for kind, names in lost.items() if names]


def _summary(old: Agent | None, agent: Agent) -> str:
    verb = "Added" if old is None else "Already declared" if old == agent else "Replaced"
    version = f" {agent.registry_version}" if agent.registry_version else ""
    disabled = "" if agent.enabled else " (disabled)"
    return f"{verb} {agent.name}{version}{disabled}: {target(agent.config)}"
