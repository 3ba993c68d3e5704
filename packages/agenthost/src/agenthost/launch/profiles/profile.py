"""Which profile applies to an agent, and which mode it picks. The data is in profiles.toml."""

import logging
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from agenthost.errors import BadRequest
from agentregistry import ResolvedAgent

# `/bin/gemini`, `@google/gemini-cli@1.2` and `mistral-vibe==3` each hold a program's name.
_PROGRAM_NAME = re.compile(r"([\w.-]+?)(?:\.(?:js|mjs|exe))?(?:(?:@|==)[^/]*)?$")

log = logging.getLogger("agenthost")


@dataclass(frozen=True)
class AgentProfile:
    name: str
    programs: Sequence[str] = ()
    catalog_ids: Sequence[str] = ()
    agent_names: Sequence[str] = ()
    withhold: Sequence[str] = ()
    state_folders: Sequence[str] = ()
    read_only_env: Mapping[str, str] = field(default_factory=dict)
    ask_mode: str | None = None
    stricter_modes: Sequence[str] = ()
    looser_modes: Sequence[str] = ()
    ask_env: Mapping[str, str] = field(default_factory=dict)

    def asks_in(self, mode: str | None) -> bool:
        return mode in (self.ask_mode, *self.stricter_modes)

    def asking_env(
        self, env: Mapping[str, str], folder: Path, mcp_servers: Sequence[str]
    ) -> dict[str, str]:
        if self.name != "opencode":
            return dict(self.ask_env)
        from agenthost.launch.profiles.opencode import asking_env

        return asking_env(self.ask_env, env, folder.absolute(), mcp_servers)

    def asking_mode(self, agent_name: str, current: str | None, modes: Sequence[str]) -> str | None:
        if not self.ask_mode or self.asks_in(current):
            return None
        if self.looser_modes and current and current not in self.looser_modes:
            obstacle = f"is left in its own mode {current!r}"
        elif self.ask_mode not in modes:
            obstacle = f"has no mode {self.ask_mode!r}, which its profile needs"
        else:
            return self.ask_mode
        log.warning("the agent %r %s; it may act without asking", agent_name, obstacle)
        return None


@cache
def built_in() -> dict[str, AgentProfile]:
    tables = tomllib.loads(Path(__file__).with_name("profiles.toml").read_text("utf-8"))
    return {name: AgentProfile(name, **table) for name, table in tables.items()}


def profile_for(agent: ResolvedAgent, agent_name: str | None = None) -> AgentProfile | None:
    """The config's choice; else the one for the name that the running agent gave; else a guess."""
    chosen = agent.config.profile
    if chosen == "none":
        return None
    if isinstance(chosen, str):
        if chosen not in built_in():
            names = ", ".join(built_in())
            raise BadRequest(
                f"the agent {agent.name!r} names an unknown profile, {chosen!r}; "
                f"use {names} or none",
                hint=("edit_agent", agent.name),
            )
        return built_in()[chosen]
    if chosen is not None:
        return AgentProfile("custom", **dict(chosen))
    if agent_name is not None:
        return next((p for p in built_in().values() if agent_name in p.agent_names), None)
    return _guess(agent)


def profile_name(agent: ResolvedAgent) -> str | None:
    """The profile that an agent would be launched with. The running agent's name may correct it."""
    profile = profile_for(agent)
    return profile.name if profile else None


def _guess(agent: ResolvedAgent) -> AgentProfile | None:
    config = agent.config
    words = ["contenox"] if config.chain else [config.command or "", *config.args]
    names = [found[1] for word in words if (found := _PROGRAM_NAME.search(word[-200:]))]
    profiles = built_in().values()
    by_id = [profile for profile in profiles if agent.registry_id in profile.catalog_ids]
    by_program = [profile for name in names for profile in profiles if name in profile.programs]
    return next(iter(by_id + by_program), None)
