"""Logging in to an agent. It happens only when the user asks."""

from collections.abc import Sequence

import anyio

from agenthost.errors import AgentError, BadRequest
from agenthost.launch.command import start_folder
from agenthost.launch.launch import Launch
from agenthost.session.caller import Caller
from libacp import acpexec
from libacp import schema as s


async def log_in(
    launch: Launch, caller: Caller, methods: Sequence[s.AuthMethod], method_id: str
) -> None:
    method = next((method for method in methods if method.id == method_id), None)
    if method is None:
        offered = ", ".join(method.id for method in methods) or "none"
        raise BadRequest(f"the agent has no login method {method_id!r}; it offers: {offered}")
    if isinstance(method, s.AuthMethodTerminal):
        await _run_on_terminal(launch, method)
    else:
        request = s.AuthenticateRequest(method_id=method.id)
        await caller.call("authenticate", caller.remote.authenticate(request))


async def _run_on_terminal(launch: Launch, method: s.AuthMethodTerminal) -> None:
    """ACP spec, "Authentication": run the agent's command with the method's arguments added."""
    if launch.is_remote:
        raise BadRequest("this login runs the agent's command; run it on the agent's machine")
    try:
        ended = await anyio.run_process(
            [*launch.command, *method.args],
            cwd=start_folder(launch.agent.config),
            env=launch.env | method.env,
            stdout=None,
            stderr=None,
            check=False,
        )
    except (OSError, ValueError) as error:
        raise AgentError(f"cannot start the login: {error}", phase="login") from error
    if ended.returncode != 0:
        outcome = acpexec.describe_exit(ended.returncode)
        raise AgentError(f"the login {outcome}; try again, or another method", phase="login")
