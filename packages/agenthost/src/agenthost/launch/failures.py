"""Saying what happened to an agent that failed, without its secrets."""

from collections.abc import Sequence

from agenthost.errors import AgentFailed
from agentregistry import ResolvedAgent
from libacp import AcpError, ConnectionClosed, acpexec
from libacp.masking import mask_command, mask_text, mask_values

STDERR_LINES = 20


def agent_failed(
    agent: ResolvedAgent,
    argv: Sequence[str],
    process: acpexec.AgentProcess | None,
    error: AcpError,
    phase: str,
) -> AgentFailed:
    config = agent.config
    command = masked(agent, config.url or mask_command(argv))
    returncode = process.returncode if process else None
    tail = masked(agent, process.stderr_tail).splitlines()[-STDERR_LINES:] if process else []
    if isinstance(error, acpexec.SpawnFailed):
        what = f"could not start: {error.reason}"
    elif isinstance(error, acpexec.ProcessGone):
        what = f"{error.reason} during {phase}"
    elif config.url and phase == "start":
        what = f"could not be reached: {masked(agent, str(error))}"
    else:
        what = f"failed during {phase}: {masked(agent, str(error))}"
    label = "url" if config.url else "command"
    lines = [f"the agent {agent.name!r} {what}", f"  {label}: {command}"]
    if tail:
        lines += ["  its last lines on stderr:", *(f"    {line}" for line in tail)]
    if phase != "start":
        by_hand = (
            "Run that command yourself, or set"
            if isinstance(error, ConnectionClosed) and not config.url
            else "Set"
        )
        lines.append(f"{by_hand} CONTENOX_LOG=debug to see the messages.")
    return AgentFailed(
        "\n".join(lines),
        command=command,
        phase=phase,
        exit_code=returncode if returncode is not None and returncode >= 0 else None,
        signal=-returncode if returncode is not None and returncode < 0 else None,
        stderr="\n".join(tail),
    )


def masked(agent: ResolvedAgent, text: str) -> str:
    return mask_text(mask_values(text, secrets_of(agent)))


def secrets_of(agent: ResolvedAgent) -> list[str]:
    secrets = list(agent.config.env.values())
    for server in agent.mcp_servers:
        secrets += [*server.env.values(), *server.headers.values()]
    return secrets
