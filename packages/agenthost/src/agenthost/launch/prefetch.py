"""Downloads the packages that npx or uvx will run, before a sandbox with no registry starts."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from datetime import date
from pathlib import Path

from agenthost.launch.command import command_line, find_program
from agenthost.launch.fetchers import download_command, fetcher_of, is_installed_in
from agenthost.launch.launch import Launch
from agenthost.launch.needs import Needs
from agenthost.local.variables import named_in
from agenthost.patches.repository import home_of
from agenthost.sandbox.downloads import Downloads
from agenthost.sandbox.site import Site
from agenthost.sandbox.toolchains import harmless_variables
from agenthost.sandbox.view import View
from libacp.toolkit import temporary_folder

_SHOWN_CHARACTERS = 1000

log = logging.getLogger("agenthost")


async def prefetch(
    agents: Sequence[Launch], needs: Needs, stack: AsyncExitStack, beside: Path | None
) -> list[Path]:
    """Fetch for the agents and their MCP servers. Return the layers that hold the packages.

    They are kept `beside` the agent's own layers. With none, its real caches are writable.
    """
    layers: list[Path] = []
    for number, (agent, command, declared) in enumerate(_commands(agents)):
        fetcher, download = fetcher_of(command[0]), download_command(command)
        if not (fetcher and download) or is_installed_in(agent.start_folder or Path.cwd(), command):
            continue
        (folder := (scratch := stack.enter_context(temporary_folder())) / "empty").mkdir()
        users = {**agent.site.online_env, **agent.site.withheld}
        own = named_in({**users, **declared}, fetcher.variables)
        site = _site_for(agent, folder, {**harmless_variables(users), **own, **needs.env}, needs)
        downloads = Downloads(beside / f"fetched.{number}" if beside else scratch)
        # A tag such as `latest` moves, so what was fetched serves for one day.
        same_for = (sorted(own.items()), date.today()) if beside else None
        ran = await downloads.run(site, download, _warn_of_blocked, same_for=same_for)
        if ran.exit_code:  # The agent may start even so, from the user's own cache.
            output = agent.secrets.scrub(ran.output).strip()[-_SHOWN_CHARACTERS:]
            log.warning("%s could not download its package:\n%s", Path(command[0]).name, output)
        layers += downloads.layers if beside else []
    return layers


def _site_for(agent: Launch, folder: Path, env: Mapping[str, str], needs: Needs) -> Site:
    """Return a sealed site in an empty `folder`, without the user's projects and the agent's keys.

    A package's install script can reach any public host. And in the project's folder, its `.npmrc`
    could choose where the package comes from.
    """
    site, projects = agent.site, list(map(home_of, agent.site.folders))
    view = View(writable=[folder], covered=projects, hidden=site.view.hidden if site.view else ())
    shown = tuple(path for path in site.shown if not any(map(path.is_relative_to, projects)))
    withheld = {name: value for name, value in site.users_env.items() if name not in env}
    view |= needs.fetchers_view
    return Site((folder,), env, True, view, site.hosts, shown, sealed=True, withheld=withheld)


def _commands(agents: Sequence[Launch]) -> Iterator[tuple[Launch, list[str], Mapping[str, str]]]:
    for agent in agents:
        config = agent.agent.config
        yield agent, command_line(config, agent.programs_env), config.env
        for server in agent.agent.mcp_servers:
            if server.command and (program := find_program(server.command, agent.programs_env)):
                yield agent, [program, *server.args], server.env


def _warn_of_blocked(host: str) -> None:
    log.warning("the download was kept from %s, which is not public, nor a registry of yours", host)
