"""`Launch`, the value that holds every decision about an agent's start, and `plan_launch`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from agenthost.errors import BadRequest, Hint, SandboxError
from agenthost.launch.command import TOKEN_VARIABLE, AgentLike, as_agent, command_line, start_folder
from agenthost.launch.fetchers import from_cache
from agenthost.launch.unasked import (
    confined,
    require_of_gateway,
    require_sandbox,
    unasked_kinds,
    will_not_ask,
)
from agenthost.local.folders import FarFolders, Folders, PathLike
from agenthost.policy import Policy, may_allow, may_permit
from agenthost.policy.isolation import expects_no_question
from agenthost.profiles.profile import CHAIN_PROFILE, AgentProfile, profile_for, profile_name
from agenthost.sandbox.site import Site, inherited_env, plan_site
from agenthost.secrets import Secrets
from agentregistry import ResolvedAgent
from libacp import Limits
from libacp import schema as s
from libacp.toolkit import is_secret_name, limits_from_environment

USE_OWN_MACHINE = "contenox/useOwnMachine"
"""In the `_meta` of client capabilities: asks a gateway to serve files and terminals itself."""


@dataclass(frozen=True)
class Launch:
    """Everything that decides how an agent is started. Create one with `plan_launch`.

    It holds no process. Two equal launches start the same agent under the same restrictions.
    """

    agent: ResolvedAgent
    policy: Policy
    profile: AgentProfile | None
    mode: str | None
    """The mode that the user chose, in place of the one that makes the agent ask."""
    site: Site
    """Where the agent and its terminals run. If that has folders, sessions may use no others."""
    protected: tuple[Path, ...]
    """Files that stay read-only in a sandbox: the agent's own, or that of one it delegates to."""
    search_path: str = field(repr=False, compare=False)
    """The user's own PATH. A copy's site lacks the entries that lead into the original folder, but
    a declared program may be installed there, as in `.venv/bin`.
    """
    secrets: Secrets
    limits: Limits
    gets_real_keys: bool = False
    """Whether an isolated agent gets its API keys themselves, and not placeholders."""
    enforces: bool = True
    """Whether what the agent will not ask about is enforced by a sandbox. See `plan_launch`."""

    @property
    def is_remote(self) -> bool:
        return self.agent.config.url is not None

    @property
    def is_sandboxed(self) -> bool:
        return self.site.view is not None

    @property
    def env(self) -> dict[str, str]:
        """The agent's environment, without the variables that its profile adds to make it ask."""
        own = self.own_variables if self.site.sealed else self.agent.config.env
        env = {**self.site.env, **own}
        if self.profile and not self.is_remote:
            env |= self.profile.key_env(env, is_isolated=self.site.sealed)
        return env

    @property
    def own_variables(self) -> dict[str, str]:
        """The variables that configure this agent, and so reach it even in isolation.

        These are its declared ones, and those of the user's that its profile names.
        """
        users = self.site.users_env
        known = (
            self.profile.variables_in({**users, **self.agent.config.env}) if self.profile else {}
        )
        return {**known, **self.agent.config.env}

    @property
    def sandbox_advice(self) -> tuple[str, Hint] | None:
        """What to add to a failure, if the cause may be that the agent lacked its own files.

        Without a profile, a plain sandbox leaves the agent's state folders read-only, and a sealed
        one may not show them. An agent that fails for that reason seldom says so.
        """
        unknown = "It ran in the sandbox, and with no profile to say where it keeps its own files."
        hint = ("show_state",) if self.site.sealed else ("sandbox_write",)
        return (unknown, hint) if self.is_sandboxed and not self.profile else None

    @property
    def command(self) -> list[str]:
        return self.as_run_here(command_line(self.agent.config, self.programs_env))

    def as_run_here(self, command: list[str]) -> list[str]:
        """Return the agent's or an MCP server's command, for a network that may be closed."""
        return command if self.site.hosts is None else from_cache(command)

    @property
    def programs_env(self) -> dict[str, str]:
        """The environment in which to look up the agent's and its MCP servers' programs."""
        return {"PATH": self.search_path, **self.agent.config.env}

    @property
    def start_folder(self) -> Path | None:
        """Where the process starts, if not in the current folder."""
        return start_folder(self.agent.config) or self.site.start_folder

    @property
    def mcp_server_names(self) -> list[str]:
        return [server.name for server in self.agent.mcp_servers]

    @property
    def makes_it_ask(self) -> bool:
        return self.mode is None and not self.policy.allows_everything

    @property
    def own_sandbox_fails(self) -> bool:
        """Whether the agent's own sandbox cannot start. As root, it needs a capability we drop."""
        has_one = bool(self.profile and self.profile.unconfined_mode)
        return has_one and self.is_sandboxed and self.mode is None and os.geteuid() == 0

    @property
    def is_unconfined(self) -> bool:
        """Whether the agent is to work without its own sandbox, and so without asking."""
        return self.own_sandbox_fails and expects_no_question(self.policy)

    @property
    def own_folders(self) -> Folders | None:
        """Where the agent keeps its state, if its profile knows."""
        with suppress(SandboxError):
            if (
                self.profile
                and not self.is_remote
                and (paths := self.profile.state_paths(self.env))
            ):
                return Folders(*paths)
        return None

    @property
    def notice(self) -> tuple[str, Hint] | None:
        """What to tell the user, if this agent can do things that the policy is not asked about."""
        name, site = self.agent.name, self.site
        if self.profile is None:
            unknown = f"{name} has no profile, so it may act without asking"
            hint = () if self.is_sandboxed else ("sandbox",)
            return None if self.policy.allows_everything else (unknown, hint)
        if not (kinds := self.unasked_kinds):
            return None
        if site.sealed:
            return will_not_ask(name, kinds), ()
        files = "can write only to its folders" if site.may_edit else "cannot change your files"
        network = "" if site.hosts is None else ", and the network is closed"
        outcome = f"so it runs in a sandbox. There it {files}{network}"
        return f"{will_not_ask(name, kinds)}, {outcome}", ("unasked_kinds", ",".join(kinds))

    @property
    def unasked_kinds(self) -> list[str]:
        """The kinds of action on which only a sandbox of ours can enforce the policy."""
        return unasked_kinds(self.profile, self.policy) if self.enforces else []

    def with_unasked_enforced(self) -> Launch:
        """Return this launch with the sandbox that `unasked.py` describes, if it needs that."""
        if self.is_remote or not self.unasked_kinds:
            return self
        site = confined(self.site, self.policy, self.protected)
        if not self.is_sandboxed:
            require_sandbox(self.agent.name, self.unasked_kinds, site)
        return replace(self, site=site)

    def confirmed(self, agent_name: str | None, version: str, meta: object = None) -> Launch:
        """Return this launch with the profile for the name that the running agent reported.

        Until the agent answers `initialize`, its profile is only a guess from its command. `meta`
        is the `_meta` of that answer.
        """
        launch = replace(self, profile=profile_for(self.agent, agent_name, version))
        # Where our own command reports another agent's name, it is that agent's gateway.
        if launch.unasked_kinds and (self.is_remote or profile_name(self.agent) == CHAIN_PROFILE):
            needed = confined(self.site, self.policy, self.protected)
            require_of_gateway(self.agent.name, launch.unasked_kinds, needed, meta)
            return replace(launch, enforces=False)
        return launch.with_unasked_enforced()

    def starts_like(self, other: Launch) -> bool:
        """Whether a process started for `other` can serve this launch without a restart."""
        return self.is_remote or self._profile_effects() == other._profile_effects()

    def offered(
        self, capabilities: s.ClientCapabilities, *, local_calls: bool = True
    ) -> s.ClientCapabilities:
        """Return the client capabilities to offer the agent, without those its profile withholds.

        If `local_calls` is false, neither files nor terminals are offered.
        """
        withheld = self.profile.withhold if self.profile else ()
        changes: dict[str, object] = {}
        if self.is_remote or not local_calls:
            withheld = ("files", "terminal")
        if self.is_remote:
            # The session's folders are on the agent's machine, so the gateway there serves them.
            changes["meta"] = (capabilities.meta or {}) | {USE_OWN_MACHINE: True}
        if "files" in withheld:
            changes["fs"] = s.FileSystemCapabilities(read_text_file=False, write_text_file=False)
        if "terminal" in withheld:
            changes["terminal"] = False
        return capabilities.model_copy(update=changes)

    def opening_mode(self, current: str | None, modes: Sequence[str]) -> str | None:
        """Return the mode to set on a session that has just opened, or None to leave it.

        This applies to a loaded session too, since loading resets the mode of some agents.
        """
        if self.profile and self.is_unconfined and self.profile.unconfined_mode in modes:
            return self.profile.unconfined_mode
        overrules = (
            self.profile and self.mode is None and current in self.profile.self_judging_modes
        )
        if self.profile and (self.makes_it_ask or overrules):
            return self.profile.asking_mode(self.agent.name, current, modes)
        return self.mode

    def asking_env(self, cwd: Path | None = None) -> dict[str, str]:
        """The variables that make the agent ask, for a session that works in `cwd`."""
        if not (self.profile and self.makes_it_ask) or self.is_remote:
            return {}
        if self.is_unconfined:
            return self.profile.unconfined_env(self.env)
        servers = self.mcp_server_names
        return self.profile.asking_env(self.env, cwd or (*self.site.folders, Path())[0], servers)

    def session_folders(self, cwd: PathLike, more: Sequence[PathLike]) -> Folders:
        """Return the folders for a new session, or raise `BadRequest` if it may not use them."""
        if self.is_remote:
            base = Path(self.agent.config.cwd or ".").absolute()
            return FarFolders(*(base / folder for folder in (cwd, *more)))
        folders = Folders(cwd, *more)
        for root in folders.roots:
            if not root.is_dir():
                raise BadRequest(f"{root} is not a folder; create it, or name another")
            if self.site.folders and not any(map(root.is_relative_to, self.site.folders)):
                raise BadRequest(f"{root} is outside the `folders` that were given to `connect`")
        self.check_folder(folders.cwd)
        return folders

    def check_folder(self, cwd: Path) -> None:
        """Raise `BadRequest` if the agent's own config in `cwd` differs from the one at its start.

        The variables that make opencode ask restate the rules of one folder's config, and cannot be
        changed once the process runs. In another folder they could override a denial.
        """
        if self.asking_env(cwd) != self.asking_env():
            raise BadRequest(
                f"{self.agent.name!r} has other permission settings in {cwd} than it was started "
                "with; give that folder as a server's first root, or as the first of `folders`"
            )

    def _profile_effects(self) -> object:
        """All that the profile changes about the process, and so cannot change once it runs."""
        profile = self.profile or AgentProfile("none")
        state_folders = profile.state_folders if self.is_sandboxed else ()
        sandbox = self.is_sandboxed and (self.site.may_edit, self.site.hosts)
        database = self.site.hosts is not None and profile.login_database
        key_env = profile.key_env({**self.site.env, **self.own_variables}, is_isolated=False)
        return (
            key_env,
            self.asking_env(),
            set(profile.withhold),
            set(state_folders),
            sandbox,
            database,
        )


def default_limits() -> Limits:
    try:
        return limits_from_environment()
    except ValueError as error:
        raise BadRequest(str(error)) from None


def env_for_agents() -> dict[str, str]:
    """Our variables, without the token with which an agent could connect to its own gateway."""
    return {name: value for name, value in inherited_env().items() if name != TOKEN_VARIABLE}


def plan_launch(
    agent: AgentLike,
    policy: Policy | None = None,
    *,
    can_ask: bool = False,
    mode: str | None = None,
    folders: Sequence[PathLike] = (),
    sandbox: bool = False,
    sandbox_write: Sequence[PathLike] = (),
    hide: Sequence[PathLike] = (),
    show: Sequence[Path] = (),
    allow_host: Sequence[str] = (),
    pass_env: Sequence[str] = (),
    protected: Sequence[Path] = (),
    env: Mapping[str, str] | None = None,
    limits: Limits | None = None,
    enforces: bool = True,
) -> Launch:
    """Decide how to start an agent, without starting it. The arguments are those of `connect`.

    `can_ask` says whether a person or a callback can approve requests. Without `enforces`, an agent
    that cannot be made to ask gets no sandbox for that reason. That is for an agent that is given
    no task of the user's, as in a login, or that is in a sandbox already.
    """
    agent, policy, env = as_agent(agent), policy or Policy(), env or {}
    config, profile = agent.config, profile_for(agent)
    sandbox = any([sandbox, sandbox_write, hide, allow_host, config.sandbox])
    if sandbox and config.url:
        raise BadRequest(
            f"{agent.name!r} runs on another machine, so it cannot be sandboxed from here",
            hint=("sandbox_there",),
        )
    protected = (*protected, *([policy.file] if policy.file else []))
    site = plan_site(
        folders,
        env_for_agents() | dict(env),
        may_edit=may_permit(policy, "edit") if can_ask else may_allow(policy, "edit"),
        sandbox=sandbox,
        sandbox_write=[*config.sandbox_write, *sandbox_write] if sandbox else (),
        hide=hide,
        show=show,
        allow_host=allow_host,
        pass_env=pass_env,
        protected=protected,
    )
    given = [env[name] for name in env if is_secret_name(name)]
    return Launch(
        agent=agent,
        policy=policy,
        profile=profile,
        mode=mode,
        site=site,
        protected=protected,
        search_path=site.env.get("PATH", os.defpath),
        secrets=Secrets.of(agent, *given, relays=bool(profile and profile.name == CHAIN_PROFILE)),
        limits=limits or default_limits(),
        enforces=enforces,
    ).with_unasked_enforced()
