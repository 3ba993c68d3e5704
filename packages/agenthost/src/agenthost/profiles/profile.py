"""Picks the profile for an agent, and applies it. The data is in profiles.toml."""

import json
import logging
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agenthost.errors import BadRequest
from agenthost.local.variables import expand, named_in
from agentregistry import ResolvedAgent

if TYPE_CHECKING:
    from agenthost.profiles.clouds import Cloud

CHAIN_PROFILE = "contenox"
"""The profile of our own program as an agent, which serves a chain that may run other agents."""

# `/bin/gemini`, `@google/gemini-cli@1.2` and `mistral-vibe==3` each hold a program's name.
_PROGRAM_NAME = re.compile(r"([\w.-]+?)(?:\.(?:js|mjs|exe))?(?:(?:@|==)[^/]*)?$")
_KEY_VARIABLE = re.compile(
    r"""(?:(?:env_key|envKey|key_env(?:_var)?)["' ]*[=:]["' ]*|\{env:)(\w+)"""
)
_ASSIGNMENT = re.compile(r"""(?m)^[ \t]*+(?:export )?(\w+) *= *["']?([^\s"'#]+)""")
_COMMENT_LINE = re.compile(r"(?m)^[ \t]*+(?:#|//).*")
_LONGEST_SETTINGS = 256 * 1024

log = logging.getLogger("agenthost")


@dataclass(frozen=True)
class AgentProfile:
    """What we know about one agent. The head of profiles.toml explains each field."""

    name: str
    programs: Sequence[str] = ()
    command: Sequence[str] = ()
    adapts: str | None = None
    catalog_ids: Sequence[str] = ()
    agent_names: Sequence[str] = ()
    since_version: int = 0
    withhold: Sequence[str] = ()
    state_folders: Sequence[str] = ()
    read_only_env: Mapping[str, str] = field(default_factory=dict)
    ask_mode: str | None = None
    stricter_modes: Sequence[str] = ()
    looser_modes: Sequence[str] = ()
    self_judging_modes: Sequence[str] = ()
    ask_env: Mapping[str, str] = field(default_factory=dict)
    config_dialect: str | None = None
    asks_about_reads: bool = False
    cannot_ask: Sequence[str] = ()
    failure_sign: Mapping[str, str] = field(default_factory=dict)
    failure_reply: str | None = None
    failure_lacks_usage: bool = False
    journal: Mapping[str, Any] = field(default_factory=dict)
    running_totals: bool = False
    optional_requests: Sequence[str] = ()
    unconfined_mode: str | None = None
    unconfined_settings: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    has_remote_tools: bool = False
    hosts: Sequence[str] = ()
    narrow_apis: Sequence[Mapping[str, Any]] = ()
    other_server: Mapping[str, str] = field(default_factory=dict)
    quiet_hosts: Sequence[str] = ()
    shared_hosts: Sequence[str] = ()
    variables: Sequence[str] = ()
    any_provider: bool = False
    settings: Sequence[str] = ()
    keys: Sequence[Mapping[str, str]] = ()
    url_setting: str | None = None
    key_dialect: str | None = None
    served_settings: str | None = None
    clouds: Sequence[str] = ()
    keyring_variable: str | None = None
    logins: Sequence[str] = ()
    login_database: str | None = None
    token_files: Sequence[str] = ()
    renewal_hosts: Sequence[str] = ()
    renewal_lock: str | None = None
    conversations: Sequence[str] = ()

    def variables_in(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables of `env` that configure the agent, or that its settings name as
        keys.
        """
        providers = [glob for each in self._providers.values() for glob in each["variables"]]
        clouds = [glob for cloud in self.clouds_in(env) for glob in cloud.variables]
        known = named_in(env, (*self.variables, *providers, *clouds))
        settings = "\n".join([self.read_settings(env), *known.values()])
        return known | named_in(env, _KEY_VARIABLE.findall(settings))

    def hosts_for(self, env: Mapping[str, str]) -> Iterator[str]:
        """Yield the agent's own hosts, and those of each provider that the user has set up."""
        yield from self.hosts
        if self.uses_other_server(env):
            provider = _read_table("providers.toml")[self.other_server["provider"]]
            yield from _tenant_hosts(provider, self._where_logged_in(env))
        given = self.with_own_settings(env)
        for cloud in self.clouds_in(env):
            yield from cloud.hosts_for(given)
        logins = [folder / name for folder in self.state_paths(env) for name in self.token_files]
        stored = _read(logins)
        if self.login_database:
            from agenthost.profiles.login_database import providers_in

            files = (folder / self.login_database for folder in self.state_paths(env))
            stored += json.dumps({n: {"id": n} for file in files for n in providers_in(file)})
        text = "\n".join([self.read_settings(env), stored, *self.variables_in(env).values()])
        for name, provider in self._providers.items():
            # `openai-compatible` names a protocol, and does not mean that OpenAI is used.
            is_named = re.search(rf"\b{name}\b(?!-compat)", text)
            if is_named or named_in(given, provider["variables"]):
                yield from provider["hosts"]
                yield from _tenant_hosts(provider, text)
            # A stored login is a JSON object or list, not empty, under the provider's name.
            if re.search(rf'"(\w+-)?{name}":[\s\[]*\{{\s*"', stored):
                yield from provider.get("login_hosts", ())

    def uses_other_server(self, env: Mapping[str, str]) -> bool:
        """Whether the login is for another server, so that it must not go to `narrow_apis`."""
        pattern = self.other_server.get("pattern")
        return bool(pattern and re.search(pattern, self._where_logged_in(env)))

    def _where_logged_in(self, env: Mapping[str, str]) -> str:
        lines = [f"{name}={value}" for name, value in env.items()]
        lines.append(_read(folder / self.other_server["file"] for folder in self.state_paths(env)))
        return "\n".join(lines)

    def clouds_in(self, env: Mapping[str, str]) -> "list[Cloud]":
        """Return the cloud services that the user's variables or the agent's settings select."""
        if not self.clouds:
            return []
        from agenthost.profiles.clouds import Cloud

        known = [Cloud(**_read_table("clouds.toml")[name]) for name in self.clouds]
        env = self.with_own_settings(env)
        return [cloud for cloud in known if cloud.is_chosen(env)]

    def with_own_settings(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return `env` with the variables that the agent's settings add to it.

        A `.env` file gives defaults. In JSON, the `env` at the top overrides; one that is further
        down belongs to something else, such as an MCP server.
        """
        merged = dict(env)
        for file in (expand(each, env) for each in self.settings):
            if file.name == ".env":
                merged = dict(_ASSIGNMENT.findall(_read([file]))) | merged
            elif file.suffix == ".json":
                with suppress(ValueError, RecursionError):
                    if isinstance(own := _member(json.loads(_read([file])), "env"), dict):
                        merged |= {name: str(value) for name, value in own.items()}
        return merged

    def key_env(self, env: Mapping[str, str], *, is_isolated: bool) -> dict[str, str]:
        """Return the variables without which the agent would not use an API key in `env`."""
        if self.key_dialect != "codex":
            return {}
        from agenthost.profiles.codex import key_env

        return key_env(env, is_isolated=is_isolated)

    def does_without(self, host: str, *, in_tool_call: bool) -> bool:
        """Whether a blocked `HOST:PORT` is one that the agent tries but does not need."""
        globs = [*self.quiet_hosts, *(() if in_tool_call else self.shared_hosts)]
        return any(fnmatchcase(host, f"{glob}:443") for glob in globs)

    def unconfined_env(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables for `unconfined_mode`: the user's JSON in each, with ours added."""
        merged = {}
        for name, ours in self.unconfined_settings.items():
            try:
                merged[name] = json.dumps({**json.loads(env.get(name) or "{}"), **ours})
            except (ValueError, TypeError):
                raise BadRequest(f"{name} is not a JSON object; correct it, or unset it") from None
        return merged

    def read_settings(self, env: Mapping[str, str]) -> str:
        """Return the text of the agent's settings files, which callers search without parsing."""
        return _read(expand(file, env) for file in self.settings)

    @property
    def _providers(self) -> dict[str, dict[str, list[str]]]:
        return _read_table("providers.toml") if self.any_provider else {}

    def state_paths(self, env: Mapping[str, str]) -> list[Path]:
        return [expand(folder, env) for folder in self.state_folders]

    def signals_failure(self, meta: object) -> bool:
        """Whether the `_meta` of a `session_info_update` says that the agent's model has failed."""
        return any(value_at(meta, path) == value for path, value in self.failure_sign.items())

    def asks_in(self, mode: str | None) -> bool:
        return mode in (self.ask_mode, *self.stricter_modes)

    def asking_env(
        self, env: Mapping[str, str], folder: Path, mcp_servers: Sequence[str]
    ) -> dict[str, str]:
        if self.config_dialect is None:
            return dict(self.ask_env)
        from agenthost.profiles.opencode import asking_env

        return asking_env(self.ask_env, env, folder.absolute(), mcp_servers, self.config_dialect)

    def asking_mode(self, agent_name: str, current: str | None, modes: Sequence[str]) -> str | None:
        """Return the mode that makes the agent ask, or None if no switch is needed or possible."""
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


def _tenant_hosts(provider: Mapping[str, Any], text: str) -> list[str]:
    tenants = sorted(set(re.findall(provider["tenant"], text))) if "tenant" in provider else []
    return [host.format(tenant) for tenant in tenants for host in provider["tenant_hosts"]]


def _read(files: Iterable[Path]) -> str:
    texts = []
    for file in files:
        with suppress(OSError), file.open(errors="replace") as opened:
            texts.append(_COMMENT_LINE.sub("", opened.read(_LONGEST_SETTINGS)))
    return "\n".join(texts)


@cache
def _read_table(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text("utf-8"))


@cache
def built_in() -> dict[str, AgentProfile]:
    return {name: _parsed(name) for name in _profile_texts()}


def _mentioning(*words: str | None) -> list[AgentProfile]:
    """The profiles that have one of these words as a value. A job then parses only its own."""
    quoted = [f'"{word}"' for word in words if word]
    texts = _profile_texts().items()
    return [_parsed(name) for name, text in texts if any(each in text for each in quoted)]


@cache
def _profile_texts() -> dict[str, str]:
    """Each agent's part of profiles.toml, by its name."""
    text = Path(__file__).with_name("profiles.toml").read_text("utf-8")
    parts = re.split(r"(?m)^(?=\[[\w-]+\]$)", text)[1:]
    return {part[1 : part.index("]")]: part for part in parts}


@cache
def _parsed(name: str) -> AgentProfile:
    return AgentProfile(name, **tomllib.loads(_profile_texts()[name])[name])


def profile_for(
    agent: ResolvedAgent, agent_name: str | None = None, version: str = ""
) -> AgentProfile | None:
    """Return an agent's profile, or None if it has none.

    A profile in the declaration wins. Otherwise `agent_name` and `version`, which the running agent
    reports, decide. Before it runs, we guess from its catalog id and its command.
    """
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
        major = int(found[0]) if (found := re.search(r"[0-9]{1,9}", version)) else 0
        named = [p for p in _mentioning(agent_name) if agent_name in p.agent_names]
        fitting = (profile for profile in named if profile.since_version <= major)
        return max(fitting, key=lambda profile: profile.since_version, default=None)
    return _guess(agent)


def profile_name(agent: ResolvedAgent) -> str | None:
    """The profile that an agent would be launched with. The running agent's name may correct it."""
    profile = profile_for(agent)
    return profile.name if profile else None


def _guess(agent: ResolvedAgent) -> AgentProfile | None:
    config = agent.config
    words = ["contenox"] if config.chain else [config.command or "", *config.args]
    names = [found[1] for word in words if (found := _PROGRAM_NAME.search(word[-200:]))]
    profiles = _mentioning(agent.registry_id, *names)
    by_id = [profile for profile in profiles if agent.registry_id in profile.catalog_ids]
    by_program = [profile for name in names for profile in profiles if name in profile.programs]
    return next(iter(by_id + by_program), None)


def value_at(value: object, path: str) -> object:
    """Return what a dotted path leads to in a JSON value, or None."""
    return reduce(_member, path.split("."), value)


def _member(value: object, key: str) -> object:
    return value.get(key) if isinstance(value, dict) else None
