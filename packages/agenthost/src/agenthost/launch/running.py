"""Starts the agent that a `Launch` describes, and turns its failures into helpful errors."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from anyio.abc import ByteStream

from agenthost.errors import AgentFailed, Hint
from agenthost.launch.delegation import driver_terms
from agenthost.launch.launch import Launch
from agenthost.local.late_imports import never_import_from
from agenthost.secrets import Secrets
from agenthost.state.result import quote_stderr
from libacp import AcpError, ConnectionClosed, RpcError, acpexec
from libacp import schema as s
from libacp.masking import mask_command
from libacp.toolkit import hidden_from_logs

if TYPE_CHECKING:
    from agenthost.sandbox.sandbox import Sandbox

STDERR_LINES = 20
_AGENT_FAILED = "contenox/agentFailed"
_RELAYED_CHARACTERS = 16_000


@dataclass(frozen=True)
class RunningAgent:
    """A started agent: its byte stream and, if it is sandboxed, its `Sandbox`."""

    launch: Launch
    stream: ByteStream
    sandbox: Sandbox | None = None

    @property
    def stderr(self) -> str:
        """The agent's last lines on stderr, masked."""
        return "\n".join(_last_lines(self.launch, self.stream))

    def watch_stderr(self, on_data: Callable[[bytes], None]) -> None:
        if isinstance(self.stream, acpexec.AgentProcess):
            self.stream.on_stderr = on_data

    async def stop(self) -> None:
        """Wait for the agent's process to end, and end what it leaves behind."""
        if isinstance(self.stream, acpexec.AgentProcess):
            await self.stream.aclose()

    def failure(self, error: AcpError, phase: str) -> AgentFailed:
        """Wrap a connection or process error with the agent's command, exit status and stderr."""
        process = self.stream if isinstance(self.stream, acpexec.AgentProcess) else None
        return _failure(self.launch, process, error, phase, self.sandbox_advice(self.stderr))

    def sandbox_advice(self, said: str) -> tuple[str, Hint] | None:
        """A sentence and a hint, if the sandbox may be why the agent failed with these words."""
        for obstacle in self.sandbox.obstacles_in(said) if self.sandbox else ():
            return f"That may be because {obstacle.message}.", obstacle.hint
        return self.launch.sandbox_advice


@asynccontextmanager
async def start_agent(launch: Launch) -> AsyncIterator[RunningAgent]:
    """Start or connect to the agent, and end all of its processes when the block ends.

    Raises `AgentFailed` if it cannot start.
    """
    async with AsyncExitStack() as stack:
        stack.enter_context(hidden_from_logs(launch.secrets.values))
        try:
            running = await (_reach if launch.is_remote else _spawn)(launch, stack)
        except (ConnectionClosed, acpexec.SpawnFailed) as error:
            # A traceback would print the cause, which has the command unmasked.
            raise _failure(launch, None, error, "start") from None
        yield running


async def check_sandbox(launch: Launch) -> None:
    """Start an empty sandbox for the launch, if it has one, so that any problem is raised early."""
    if launch.is_sandboxed:
        from agenthost.launch.sandboxed import try_sandbox

        try:
            await try_sandbox(launch)
        except acpexec.SpawnFailed as error:
            raise _failure(launch, None, error, "start") from None


async def _reach(launch: Launch, stack: AsyncExitStack) -> RunningAgent:
    from agenthost.launch.websocket.client import open_endpoint

    endpoint = open_endpoint(launch.agent.config.url or "", launch.agent.config.env, launch.limits)
    return RunningAgent(launch, await stack.enter_async_context(endpoint))


async def _spawn(launch: Launch, stack: AsyncExitStack) -> RunningAgent:
    site = launch.site
    never_import_from([*site.folders, *(site.view.writable if site.view else ())])
    env = launch.env | launch.asking_env() | driver_terms(launch)
    if launch.is_sandboxed:
        from agenthost.launch.sandboxed import start_sandboxed

        sandbox = await stack.enter_async_context(start_sandboxed(launch, env))
        return RunningAgent(launch, sandbox.process, sandbox)
    process = acpexec.spawn(launch.command, cwd=launch.start_folder, env=env)
    return RunningAgent(launch, await stack.enter_async_context(process))


def _last_lines(launch: Launch, stream: ByteStream | None) -> list[str]:
    tail = stream.stderr_tail if isinstance(stream, acpexec.AgentProcess) else ""
    return launch.secrets.scrub(tail).splitlines()[-STDERR_LINES:]


def _failure(
    launch: Launch,
    process: acpexec.AgentProcess | None,
    error: AcpError,
    phase: str,
    advice: tuple[str, Hint] | None = None,
) -> AgentFailed:
    scrub, shown = launch.secrets.scrub, launch.agent.config.masked()
    words = launch.command if shown["chain"] else [launch.command[0], *shown["args"]]
    command = scrub(shown["url"] or mask_command(words))
    returncode = process.returncode if process else None
    tail = _last_lines(launch, process)
    if isinstance(error, acpexec.SpawnFailed):
        what = f"could not start: {launch.secrets.mask(error.reason)}"
    elif isinstance(error, acpexec.ProcessGone):
        what = f"{error.reason} during {phase}"
    elif launch.is_remote and phase == "start":
        what = f"could not be reached: {scrub(str(error))}"
    else:
        what = f"failed during {phase}: {scrub(str(error))}"
    label = "url" if launch.is_remote else "command"
    lines = [f"the agent {launch.agent.name!r} {what}", f"  {label}: {command}"]
    lines += quote_stderr("\n".join(tail))
    hint: Hint = () if phase == "start" else ("debug_log",)
    if process and advice:
        lines, hint = [*lines, advice[0]], advice[1]
    elif process and isinstance(error, ConnectionClosed):
        lines.append("Run that command yourself to see more.")
    return AgentFailed(
        "\n".join(lines),
        command=command,
        phase=phase,
        exit_code=returncode if returncode is not None and returncode >= 0 else None,
        signal=-returncode if returncode is not None and returncode < 0 else None,
        stderr="\n".join(tail),
        hint=hint,
    )


def as_relayed(failure: Exception) -> RpcError:
    """The error by which a gateway tells its client that the agent is gone."""
    facts: dict[str, Any] = {}
    if isinstance(failure, AgentFailed):
        facts = {"exitCode": failure.exit_code, "signal": failure.signal, "stderr": failure.stderr}
    return RpcError(s.ErrorCode.INTERNAL_ERROR, str(failure), {_AGENT_FAILED: facts})


def from_relayed(error: RpcError, gateway: str, phase: str, secrets: Secrets) -> AgentFailed | None:
    """The failure in an error that `as_relayed` made. None for any other error."""
    facts = error.data.get(_AGENT_FAILED) if isinstance(error.data, dict) else None
    if not isinstance(facts, dict):
        return None
    code, signal = facts.get("exitCode"), facts.get("signal")
    return AgentFailed(
        f"behind {gateway!r}, {secrets.scrub(error.message)[:_RELAYED_CHARACTERS]}",
        phase=phase,
        exit_code=code if type(code) is int else None,
        signal=signal if type(signal) is int else None,
        stderr=secrets.scrub(str(facts.get("stderr", "")))[:_RELAYED_CHARACTERS],
    )
