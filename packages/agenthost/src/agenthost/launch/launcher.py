"""Starts an agent with its profile and sandbox."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from anyio.abc import ByteStream

from agenthost.errors import AgentFailed, BadRequest
from agenthost.launch.command import AgentLike, as_agent, command_line, inherited_env, start_folder
from agenthost.launch.failures import agent_failed, masked, secrets_of
from agenthost.launch.profiles import profile_for
from agenthost.policy import Policy, may_allow, may_permit
from libacp import AcpError, ConnectionClosed, Limits, acpexec
from libacp import schema as s
from libacp.masking import hidden_from_logs

if TYPE_CHECKING:
    from agenthost.launch.confinement import Confinement
    from agenthost.launch.sandbox import Jail

USE_OWN_MACHINE = "contenox/useOwnMachine"
"""In the `_meta` of client capabilities: asks a gateway to serve files and terminals itself."""

PathLike = str | os.PathLike[str]


class Launcher:
    """One agent's launch. `can_ask` tells whether anyone answers when the policy says "ask"."""

    def __init__(
        self,
        agent: AgentLike,
        policy: Policy | None = None,
        *,
        can_ask: bool = False,
        mode_chosen: bool = False,
        folders: Sequence[PathLike] = (),
        sandbox: bool = False,
        sandbox_write: Sequence[PathLike] = (),
        protected: Sequence[Path] = (),
    ) -> None:
        self.agent = as_agent(agent)
        self.policy = policy or Policy()
        self.profile = profile_for(self.agent)
        self.makes_it_ask = not (mode_chosen or self.policy.allows_everything)
        self.folders = [Path(folder).resolve() for folder in folders]
        self.jail: Jail | None = None
        self._process: acpexec.AgentProcess | None = None
        self._confinement: Confinement | None = None
        if sandbox or sandbox_write or self.agent.config.sandbox:
            self._confine(can_ask, [*self.agent.config.sandbox_write, *sandbox_write], protected)

    def _confine(
        self, can_ask: bool, writable: Sequence[PathLike], protected: Sequence[Path]
    ) -> None:
        from agenthost.launch.confinement import Confinement

        if self.agent.config.url:
            raise BadRequest(
                f"{self.agent.name!r} runs on another machine, where no sandbox of ours can hold "
                "it; give --sandbox to `contenox agent serve` there"
            )
        self.folders = self.folders or [Path.cwd()]
        policy = self.policy
        self._confinement = Confinement(
            agent=self.agent,
            folders=self.folders,
            folders_writable=may_permit(policy, "edit") if can_ask else may_allow(policy, "edit"),
            writable=[Path(path).absolute() for path in writable],
            protected=[*protected, *([policy.file] if policy.file else [])],
        )

    @property
    def sandboxed(self) -> bool:
        return self._confinement is not None

    @property
    def env(self) -> dict[str, str]:
        """The agent's environment, before its profile adds to it."""
        return inherited_env() | self.agent.config.env

    @property
    def command(self) -> list[str]:
        return command_line(self.agent.config, self.env)

    @asynccontextmanager
    async def open(self, limits: Limits | None = None) -> AsyncIterator[ByteStream]:
        """The agent, live. Raises `AgentFailed` if it cannot start."""
        async with AsyncExitStack() as stack:
            stack.enter_context(hidden_from_logs(secrets_of(self.agent)))
            if url := self.agent.config.url:
                from agenthost.gateway.endpoint import open_endpoint

                try:
                    link = await stack.enter_async_context(
                        open_endpoint(url, self.agent.config.env, limits or Limits())
                    )
                except ConnectionClosed as error:
                    raise self.failure(error, "start") from error
                yield link
                return
            command, env = self.command, self.env | self._ask_env()
            try:
                cwd = start_folder(self.agent.config)
                if self._confinement:
                    enclosed = self._confinement.enclose(command, env, self.profile)
                    self.jail, command, env = stack.enter_context(enclosed)
                spawning = acpexec.spawn(command, cwd=cwd, env=env)
                self._process = await stack.enter_async_context(spawning)
            except acpexec.SpawnFailed as error:
                raise self.failure(error, "start") from error
            yield self._process

    def check_sandbox(self) -> None:
        """Raise now what would keep the agent from starting in its sandbox, if it has one."""
        if self._confinement:
            try:
                with self._confinement.enclose(self.command, self.env, self.profile):
                    pass
            except acpexec.SpawnFailed as error:
                raise self.failure(error, "start") from error

    def confirm_profile(self, agent_name: str | None) -> bool:
        """Settle the profile by the agent's own name. Tells whether the launch was right for it."""
        launched = self._launch_effects()
        self.profile = profile_for(self.agent, agent_name)
        return bool(self.agent.config.url) or launched == self._launch_effects()

    async def stop(self) -> None:
        """Wait for the agent's process to end, and end what it leaves behind."""
        if self._process:
            await self._process.aclose()

    def offered(
        self, capabilities: s.ClientCapabilities, *, machine: bool = True
    ) -> s.ClientCapabilities:
        """A client's capabilities, less what the profile withholds.

        Without `machine`, no files or terminals are offered.
        """
        withheld = self.profile.withhold if self.profile else ()
        if not machine:
            withheld = ("files", "terminal")
        if self.agent.config.url:
            # Its session's folders are on its own machine.
            withheld, meta = ("files", "terminal"), {USE_OWN_MACHINE: True}
            capabilities = capabilities.model_copy(
                update={"meta": (capabilities.meta or {}) | meta}
            )
        if "files" in withheld:
            no_files = s.FileSystemCapabilities(read_text_file=False, write_text_file=False)
            capabilities = capabilities.model_copy(update={"fs": no_files})
        if "terminal" in withheld:
            capabilities = capabilities.model_copy(update={"terminal": False})
        return capabilities

    def asking_mode(self, current: str | None, modes: Sequence[str]) -> str | None:
        """The mode to switch a session to, so that the agent asks before it acts."""
        if not (self.makes_it_ask and self.profile):
            return None
        return self.profile.asking_mode(self.agent.name, current, modes)

    def asks_in(self, mode: str) -> bool:
        """Whether the agent is known to ask, or to do nothing, in this mode."""
        return bool(self.profile and self.profile.asks_in(mode))

    def check_folder(self, cwd: Path) -> None:
        """Refuse a session whose folder forbids other things than the launch carried over."""
        if self._ask_env(cwd) != self._ask_env():
            raise BadRequest(
                f"{self.agent.name!r} has other permission settings in {cwd} than it was started "
                "with; give that folder as the first --root of `agent serve`, or of the `folders` "
                "of `connect`"
            )

    def _ask_env(self, cwd: Path | None = None) -> dict[str, str]:
        if not (self.profile and self.makes_it_ask) or self.agent.config.url:
            return {}
        if self.profile.name != "opencode":
            return dict(self.profile.ask_env)
        from agenthost.launch.opencode import asking_env

        cwd = cwd or (self.folders[0] if self.folders else Path.cwd())
        servers = [server.name for server in self.agent.mcp_servers]
        return asking_env(self.profile.ask_env, self.env, cwd, servers)

    def _launch_effects(self) -> object:
        profile = self.profile
        return (
            self._ask_env(),
            set(profile.withhold if profile else ()),
            set(profile.state_folders if profile and self._confinement else ()),
        )

    def failure(self, error: AcpError, phase: str) -> AgentFailed:
        """An error of the connection or the process, with all that helps to mend it."""
        return agent_failed(self.agent, self.command, self._process, error, phase)

    def masked(self, text: str) -> str:
        """Text from the agent, without the secrets that we gave it."""
        return masked(self.agent, text)


def open_agent(agent: AgentLike) -> AbstractAsyncContextManager[ByteStream]:
    """An agent as a byte stream, launched as under the default policy."""
    return Launcher(agent).open()
