"""`Launch`, the value that holds every decision about an agent's start, and `plan_launch`."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from agenthost.errors import BadRequest, SandboxError
from agenthost.launch.command import TOKEN_VARIABLE, AgentLike, as_agent, command_line, start_folder
from agenthost.launch.fetchers import fetcher_of
from agenthost.launch.isolation import Isolation, named_in
from agenthost.launch.profiles.profile import AgentProfile, profile_for
from agenthost.launch.relocation import Relocation
from agenthost.local.folders import FarFolders, Folders, PathLike
from agenthost.policy import Policy, may_allow, may_permit, restricts
from agenthost.secrets import Secrets
from agentregistry import ResolvedAgent
from libacp import Limits
from libacp import schema as s
from libacp.masking import is_secret_name
from libacp.toolkit import limits_from_environment

if TYPE_CHECKING:
    from agenthost.launch.network.hosts import Host

USE_OWN_MACHINE = "contenox/useOwnMachine"
"""In the `_meta` of client capabilities: asks a gateway to serve files and terminals itself."""
_DOING = {"edit": "changes files", "execute": "runs commands"}

log = logging.getLogger("agenthost")


@dataclass(frozen=True)
class Sandbox:
    """The user's options for a sandbox. `sandbox/needs.py` adds what the agent itself needs."""

    writable: tuple[Path, ...]
    """The paths given with `--sandbox-write`."""
    hidden: tuple[Path, ...] = ()
    hosts: "tuple[Host, ...] | None" = None
    """The hosts given with `--allow-host`. None means that the network is open."""


@dataclass(frozen=True)
class Launch:
    """Everything that decides how an agent is started. Create one with `plan_launch`.

    It holds no process. Two equal launches start the same agent under the same restrictions.
    """

    agent: ResolvedAgent
    policy: Policy
    may_edit: bool
    """Whether any edit could be permitted, by the policy or by whoever answers its questions."""
    profile: AgentProfile | None
    mode: str | None
    """The mode that the user chose, in place of the one that makes the agent ask."""
    folders: tuple[Path, ...]
    """The only folders that sessions may use. Without any, they may be anywhere."""
    sandbox: Sandbox | None
    protected: tuple[Path, ...]
    """Files that stay read-only in a sandbox: the agent's own, or that of one it delegates to."""
    inherited_env: Mapping[str, str] = field(repr=False)
    """The environment of the agent's terminals. The agent itself also gets its declared one."""
    secrets: Secrets
    limits: Limits
    relocation: Relocation | None = None
    isolation: Isolation | None = None

    @property
    def is_remote(self) -> bool:
        return self.agent.config.url is not None

    @property
    def env(self) -> dict[str, str]:
        """The agent's environment, without the variables that its profile adds to make it ask."""
        own = self.own_variables if self.isolation else self.agent.config.env
        return {**self.inherited_env, **own}

    @property
    def own_variables(self) -> dict[str, str]:
        """The variables that configure this agent, and so reach it even in isolation.

        These are its declared ones, and those of the user's that its profile, npx or uvx needs.
        """
        users = self.isolation.users_env if self.isolation else self.inherited_env
        known = (
            self.profile.variables_in({**users, **self.agent.config.env}) if self.profile else {}
        )
        fetcher = fetcher_of(self.agent.config.command)
        for_fetcher = named_in(users, fetcher.variables) if fetcher else {}
        return {**for_fetcher, **known, **self.agent.config.env}

    def isolated(self, isolation: Isolation) -> "Launch":
        """Return this launch for `--isolate`, where a copy is mounted over the real folder."""
        assert self.sandbox is not None
        for path in map(Path.resolve, self.sandbox.writable):
            if path.is_relative_to(isolation.root):
                raise BadRequest(
                    f"{path} cannot be made writable, since an isolated agent gets a copy of it; "
                    "name only folders outside the one that is copied"
                )
        return replace(self, isolation=isolation, inherited_env=isolation.env)

    @property
    def sandbox_advice(self) -> str | None:
        """A sentence to add to a failure, if the cause may be that the agent could not write.

        Without a profile, the sandbox leaves the agent's state folders read-only, and an agent that
        fails for that reason seldom says so.
        """
        unknown = "It ran in the sandbox, and with no profile to say where it keeps its own files."
        return unknown if self.sandbox and not self.profile else None

    @property
    def command(self) -> list[str]:
        return command_line(self.agent.config, self.programs_env)

    @property
    def programs_env(self) -> dict[str, str]:
        """The environment in which to look up the agent's and its MCP servers' programs.

        `--copy` drops the original folder's entries from PATH, but a declared program may be
        installed there, as in `.venv/bin`. So this has the user's whole PATH.
        """
        users = {"PATH": os.environ.get("PATH", os.defpath)} if self.relocation else {}
        return {**self.inherited_env, **users, **self.agent.config.env}

    @property
    def start_folder(self) -> Path | None:
        """Where the process starts, if not in the current folder."""
        if (chosen := start_folder(self.agent.config)) or not self.relocation:
            return chosen
        here = self.relocation.of(Path())
        return here if here.is_dir() else self.relocation.copy

    def relocated(self, relocation: Relocation) -> "Launch":
        """Return this launch for `--copy`, with its folders, policy and variables moved there."""
        return replace(
            self,
            relocation=relocation,
            folders=tuple(map(relocation.of, self.folders)),
            policy=relocation.policy(self.policy),
            inherited_env=relocation.environment(self.inherited_env),
        )

    @property
    def mcp_server_names(self) -> list[str]:
        return [server.name for server in self.agent.mcp_servers]

    @property
    def makes_it_ask(self) -> bool:
        return self.mode is None and not self.policy.allows_everything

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
    def warning(self) -> str | None:
        """A warning for the user, if this agent can do things that the policy will not be asked
        about.
        """
        name = self.agent.name
        if self.profile is None:
            unknown = f"{name} has no profile, so it may act without asking"
            return None if self.policy.allows_everything else unknown
        restricted = [kind for kind in self.profile.cannot_ask if restricts(self.policy, kind)]
        if self.sandbox and not self.may_edit:
            restricted = [kind for kind in restricted if kind != "edit"]
        doing = " or ".join(map(_DOING.__getitem__, restricted))
        return f"{name} cannot be made to ask before it {doing}" if restricted else None

    def confirmed(self, agent_name: str | None, version: str) -> "Launch":
        """Return this launch with the profile for the name that the running agent reported.

        Until the agent answers `initialize`, its profile is only a guess from its command.
        """
        return replace(self, profile=profile_for(self.agent, agent_name, version))

    def starts_like(self, other: "Launch") -> bool:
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
        servers = self.mcp_server_names
        return self.profile.asking_env(self.env, cwd or (*self.folders, Path())[0], servers)

    def session_folders(self, cwd: PathLike, more: Sequence[PathLike]) -> Folders:
        """Return the folders for a new session, or raise `BadRequest` if it may not use them."""
        if self.is_remote:
            base = Path(self.agent.config.cwd or ".").absolute()
            return FarFolders(*(base / folder for folder in (cwd, *more)))
        folders = Folders(cwd, *more)
        for root in folders.roots:
            if not root.is_dir():
                raise BadRequest(f"{root} is not a folder; create it, or name another")
            if self.folders and not any(map(root.is_relative_to, self.folders)):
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
        profile = self.profile or AgentProfile("none")
        state_folders = profile.state_folders if self.sandbox else ()
        return self.asking_env(), set(profile.withhold), set(state_folders)


def default_limits() -> Limits:
    try:
        return limits_from_environment()
    except ValueError as error:
        raise BadRequest(str(error)) from None


def _to_hide(given: PathLike, folders: Sequence[PathLike]) -> list[Path]:
    """Expand a path or glob of `--hide`. Warn if nothing matches: a typo would expose a secret."""
    path = Path(os.path.expanduser(given)).absolute()  # noqa: PTH111
    found = [path] if os.path.lexists(path) else list(Path("/").glob(str(path.relative_to("/"))))
    if not found:
        log.warning("there is nothing at %s to hide", path)
    if {each.resolve() for each in found} & {Path(folder).resolve() for folder in folders}:
        raise BadRequest(f"cannot hide {path}: the agent works there; hide paths inside it")
    return found or [path]


def _hosts(given: Sequence[str]) -> "tuple[Host, ...]":
    from agenthost.launch.network.hosts import Host

    return tuple(map(Host.parse, given))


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
    allow_host: Sequence[str] | None = None,
    protected: Sequence[Path] = (),
    env: Mapping[str, str] | None = None,
    limits: Limits | None = None,
) -> Launch:
    """Decide how to start an agent, without starting it. The arguments are those of `connect`.

    `can_ask` says whether a person or a callback can approve requests. Any `allow_host` other than
    None closes the network, even an empty one.
    """
    agent, policy, env = as_agent(agent), policy or Policy(), env or {}
    config, profile, box = agent.config, profile_for(agent), None
    if sandbox or sandbox_write or hide or allow_host is not None or config.sandbox:
        if config.url:
            raise BadRequest(
                f"{agent.name!r} runs on another machine, so it cannot be sandboxed from here",
                hint=("sandbox_there",),
            )
        folders = folders or [Path.cwd()]
        writable = tuple(Path(path).absolute() for path in (*config.sandbox_write, *sandbox_write))
        hidden = tuple(path for given in hide for path in _to_hide(given, folders))
        box = Sandbox(writable, hidden, None if allow_host is None else _hosts(allow_host))
    # With this token, the agent could connect to the gateway that serves it.
    ours = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
    given = [env[name] for name in env if is_secret_name(name)]
    return Launch(
        agent=agent,
        policy=policy,
        may_edit=may_permit(policy, "edit") if can_ask else may_allow(policy, "edit"),
        profile=profile,
        mode=mode,
        folders=tuple(Path(folder).resolve() for folder in folders),
        sandbox=box,
        protected=(*protected, *([policy.file] if policy.file else [])),
        inherited_env=ours | dict(env),
        secrets=Secrets.of(agent, *given, relays=bool(profile and profile.name == "contenox")),
        limits=limits or default_limits(),
    )
