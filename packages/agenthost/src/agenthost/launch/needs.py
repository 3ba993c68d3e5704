"""What an agent, and those that it delegates to, need of a sandbox: files, variables and hosts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agenthost.errors import SandboxError
from agenthost.launch.command import find_program
from agenthost.launch.fetchers import NPM_CACHE, UVX_FOLDERS, fetcher_of
from agenthost.launch.keys import api_keys, require_cloud_login
from agenthost.launch.launch import Launch
from agenthost.local.variables import CACHES, expand
from agenthost.profiles.profile import CHAIN_PROFILE, profile_name
from agenthost.sandbox.egress import Network, base_url_hosts, hosts_of
from agenthost.sandbox.network.hosts import Host
from agenthost.sandbox.network.narrow import NarrowApi
from agenthost.sandbox.network.narrow_hosts import requests_at
from agenthost.sandbox.programs import SCRIPTS
from agenthost.sandbox.sealing import programs_for
from agenthost.sandbox.site import make_folder
from agenthost.sandbox.view import View
from agentregistry import state_folder

_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", "QWEN.md")
_AGENTS_NAME = re.compile(r"(?P<whole>(?P<stem>\w[\w-]*?)(?:-(?:acp|agent|cli|code))*)(?:[@=.].*)?")
_USUAL_PLACES = (
    *("~/.", "${XDG_CONFIG_HOME:-~/.config}/", "${XDG_DATA_HOME:-~/.local/share}/"),
    *("${XDG_STATE_HOME:-~/.local/state}/", f"{CACHES}/"),
)


class Needs:
    """What `agents` add to their site. They are a launch and its delegates, in one sandbox."""

    def __init__(self, agents: Sequence[Launch]) -> None:
        self._agents, self._site = agents, agents[0].site
        self.view = View(readable=[state_folder() / "downloads"])
        self.env: dict[str, str] = {}
        """Variables that lead the agent to folders that it can write."""
        self.fetchers_view = View()
        """The part of `view` that npx and uvx need."""
        self.runs_a_chain = False
        for agent in agents:
            self._add_files(agent)
            if self._site.sealed:
                require_cloud_login(agent)
                self._add_what_sealing_would_hide(agent)

    def network(self, env: Mapping[str, str]) -> Network | None:
        """Return the hosts and APIs that an agent with `env` may reach. None means any."""
        if self._site.hosts is None:
            return None
        own = [host for each in self._agents for host in own_hosts(each)]
        # The user declared each MCP server, so its host is wholly open even if it is a narrow one.
        servers = hosts_of(s.url or "" for each in self._agents for s in each.agent.mcp_servers)
        hosts = [*self._site.hosts, *(host for host in own if not requests_at(host)), *servers]
        sealed = [each.profile for each in self._agents if each.profile and each.site.sealed]
        keys = () if self._agents[0].gets_real_keys else api_keys(sealed, env)
        apis = {api.url_variable: api for each in self._agents for api in narrow_apis(each)}
        narrow = list(filter(requests_at, own))
        env = {**self._site.users_env, **env}
        return Network(hosts, keys, env, narrow_apis=[*apis.values()], narrow_hosts=narrow)

    def _add_files(self, agent: Launch) -> None:
        config, profile, env = agent.agent.config, agent.profile, agent.env
        cwd = agent.start_folder or Path()
        program = cwd / agent.command[0]
        self.view |= View(
            readable=[] if self._site.sealed else [cwd, program.parent, program.resolve().parent],
            writable=list(map(Path, config.sandbox_write)) * config.sandbox,
            own=[expand(file, env) for file in profile.settings] if profile else (),
        )
        state = self._state_folders(agent)
        for folder in state:
            with suppress(SandboxError):
                make_folder(folder)
        if self._site.sealed:
            private = [folder for folder in state if folder not in self._asked_for]
            self.view |= View(
                state=dict.fromkeys(private, profile.conversations if profile else ())
            )
        else:
            self.view |= View(writable=list(filter(Path.exists, state)))
        # A chain needs parts of our state folder. Any agent could report a chain's name, so the
        # declaration must say so too.
        if profile and profile.name == profile_name(agent.agent) == CHAIN_PROFILE:
            self.runs_a_chain = True
            chains = [state_folder() / "chains", *map(Path, filter(None, [config.chain]))]
            self.view |= View(writable=[state_folder() / "chain-sessions"], readable=chains)

    @property
    def _asked_for(self) -> list[Path]:
        """The folders that the user made really writable, which must not become private."""
        return [*self.view.writable, *(self._site.view.writable if self._site.view else ())]

    def _state_folders(self, agent: Launch) -> list[Path]:
        """Return the folders that the agent writes for itself, and set the variables for them."""
        config, profile, env = agent.agent.config, agent.profile, agent.env
        folders, sealed = profile.state_paths(env) if profile else [], self._site.sealed
        # Some agents keep their state in the working folder. Move it if that is read-only, or if it
        # would become part of an isolated job's patch.
        keep_out = sealed or not self._site.may_edit
        moved = dict(profile.read_only_env) if profile and keep_out else {}
        # At a sealed site, npx and uvx have the user's caches, privately, as every tool does.
        commands = (config.command, *(server.command for server in agent.agent.mcp_servers))
        programs = set() if sealed else {Path(command or "").name for command in commands}
        caches = [expand(NPM_CACHE, env)] if "npx" in programs else []
        if "uvx" in programs:
            moved |= {name: config.env.get(name, folder) for name, folder in UVX_FOLDERS.items()}
            caches += [expand(moved[name], env) for name in UVX_FOLDERS]
        self.fetchers_view |= View(writable=caches)
        self.env |= {name: str(expand(folder, env)) for name, folder in moved.items()}
        return [*folders, *caches, *(expand(folder, env) for folder in moved.values())]

    def _add_what_sealing_would_hide(self, agent: Launch) -> None:
        """Add the agent's and its servers' programs, the files they name, and its instructions."""
        env, cwd, programs = agent.env, agent.start_folder or Path.cwd(), programs_for(agent.env)
        commands = [agent.command]
        for server in (each for each in agent.agent.mcp_servers if each.command):
            found = find_program(server.command or "", agent.programs_env | server.env)
            commands += [[found, *server.args, *server.env.values()]] if found else []
        for program, *args in commands:
            programs.add_program(cwd / program)
            self.view |= View(readable=[(cwd / program).resolve()])
            for path in (cwd / arg.rpartition("=")[2] for arg in args if arg):
                if path != cwd and programs.add(path) and path.suffix in SCRIPTS:
                    programs.add_script(path)
        if agent.agent.config.cwd:
            programs.add(cwd)
        for folder in agent.profile.state_paths(env) if agent.profile else guessed_state(agent):
            programs.add(folder)
            # Dotfile managers keep an agent's settings and skills elsewhere, and link to them.
            for link in filter(Path.is_symlink, (*folder.glob("*"), *folder.glob("[acs]*s/*"))):
                programs.add(link)
        for folder in self._site.folders[0].parents if self._site.folders else ():
            for name in _INSTRUCTIONS:
                programs.add(folder / name)
        programs.add(expand("~/.agents", env))
        self.view |= View(private=sorted(programs.found))


def guessed_state(agent: Launch) -> list[Path]:
    """Return where an agent without a profile would keep its files, if it follows the custom."""
    config = agent.agent.config
    package = [word for word in config.args if word[:1] != "-"][: bool(fetcher_of(config.command))]
    names = set()
    for word in (agent.agent.name, config.command or "", *package):
        if found := _AGENTS_NAME.fullmatch(word.rpartition("/")[2].lower()):
            names |= {found["whole"], found["stem"]}
    return [expand(place + name, agent.env) for name in sorted(names) for place in _USUAL_PLACES]


def own_hosts(agent: Launch) -> Iterator[Host]:
    """Yield the hosts that an agent needs: its profile's and its base URLs'."""
    profile = agent.profile
    if profile:
        yield from map(Host.parse, profile.hosts_for(agent.env))
    settings = profile.read_settings(agent.env) if profile else ""
    narrow = {api.url_variable for api in narrow_apis(agent)}
    variables = {name: value for name, value in agent.own_variables.items() if name not in narrow}
    yield from base_url_hosts(variables, settings)


def narrow_apis(agent: Launch) -> Iterator[NarrowApi]:
    """Yield the APIs of which an agent may use only some requests. The user's own URL wins."""
    if agent.profile and not agent.profile.uses_other_server(agent.env):
        for api in map(NarrowApi.of, agent.profile.narrow_apis):
            url = agent.env.get(api.url_variable)
            yield replace(api, url=url, named_by={}, may_be_private=True) if url else api
