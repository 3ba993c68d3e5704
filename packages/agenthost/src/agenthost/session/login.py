"""Logging in to an agent. It happens only by a method that the user has chosen."""

from __future__ import annotations

import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import anyio

from agenthost.errors import AgentError, BadRequest, LoginRequired
from agenthost.launch.launch import Launch
from agenthost.session.caller import Caller
from libacp import AcpError, RpcError
from libacp import schema as s
from libacp.toolkit import describe_exit, tied_environment

R = TypeVar("R")

_STATUS_SECONDS = 15.0


async def log_in(launch: Launch, caller: Caller, method_id: str) -> bool:
    """Log in by this method. Returns whether the running agent took part, and so knows of it."""
    if (method := _offered(caller, method_id)) is None:
        offered = ", ".join(method.id for method in caller.login_methods) or "none"
        raise BadRequest(f"the agent has no login method {method_id!r}; it offers: {offered}")
    if command := _login_command(launch, method):
        await _run_on_terminal(launch, *command)
    else:
        await _authenticate(caller, method.id)
    return command is None


async def logged_in(caller: Caller, call: Callable[[], Awaitable[R]]) -> R:
    """Make a call. If it needs a login, authenticate with the user's saved method and retry once.

    Some agents need `authenticate` in every new process. A method that runs on the terminal is
    never started automatically.
    """
    try:
        return await call()
    except LoginRequired:
        launch = caller.agent.launch
        method = _offered(caller, launch.agent.login_method)
        if method is None or caller.authenticated or _login_command(launch, method):
            raise
    await _authenticate(caller, method.id)
    return await call()


async def login_status(caller: Caller) -> s.AuthStatusResponse | None:
    """What the agent says of its login. None if it does not offer that, or gives no answer."""
    handshake = caller.remote.handshake
    if not (handshake and handshake.agent_capabilities.auth.status):
        return None
    # If the agent has died, the next call reports that.
    with suppress(AcpError), anyio.move_on_after(_STATUS_SECONDS):
        return await caller.remote.auth_status(s.AuthStatusRequest())
    return None


async def required_login(caller: Caller) -> s.AuthStatusResponse | None:
    """Like `login_status`, but raises `LoginRequired` if nobody is logged in.

    As for any call that needs a login, the user's saved method is tried first.
    """

    async def ask() -> s.AuthStatusResponse | None:
        status = await login_status(caller)
        if status and status.state == "unauthenticated":
            refusal = RpcError(s.ErrorCode.AUTHENTICATION_REQUIRED, "Nobody is logged in")
            raise caller.translate(refusal, "auth/status")
        return status

    return await logged_in(caller, ask)


def _offered(caller: Caller, method_id: str | None) -> s.AuthMethod | None:
    return next((method for method in caller.login_methods if method.id == method_id), None)


async def _authenticate(caller: Caller, method_id: str) -> None:
    caller.authenticated = True
    request = s.AuthenticateRequest(method_id=method_id)
    await caller.call("authenticate", caller.remote.authenticate(request))


def _login_command(launch: Launch, method: s.AuthMethod) -> tuple[list[str], dict[str, str]] | None:
    """The command and variables of a login that runs on the terminal."""
    # ACP spec, "Authentication": the agent's own command runs, with the method's arguments added.
    if isinstance(method, s.AuthMethodTerminal):
        return [*launch.command, *method.args], method.env
    # Before ACP had that, agents gave a whole command in `_meta`.
    match method.meta:
        case {"terminal-auth": {"command": str(program), **rest}}:
            args, env = rest.get("args"), rest.get("env")
            words = list(map(str, args)) if isinstance(args, list) else []
            variables = {k: str(v) for k, v in env.items()} if isinstance(env, dict) else {}
            # The agent gives its bare program name, which may not be on PATH. Use the path that we
            # launched it by.
            is_itself = program == Path(launch.command[0]).name
            return [launch.command[0] if is_itself else program, *words], variables
    return None


async def _run_on_terminal(launch: Launch, command: list[str], env: dict[str, str]) -> None:
    if launch.is_remote:
        raise BadRequest("this login runs the agent's command; run it on the agent's machine")
    if launch.is_sandboxed and command[0] != launch.command[0]:
        line = launch.secrets.mask(shlex.join(command))
        raise BadRequest(f"this login would run outside the sandbox; if you trust it, run: {line}")
    try:
        # A login that succeeds may leave a browser open, which is the user's by then.
        with tied_environment(launch.env | env, may_stay=True) as tied:
            ended = await anyio.run_process(
                command, cwd=launch.start_folder, env=tied, stdout=None, stderr=None, check=False
            )
    except (OSError, ValueError) as error:
        raise AgentError(f"cannot start the login: {error}", phase="login") from error
    if ended.returncode != 0:
        outcome = describe_exit(ended.returncode)
        raise AgentError(f"the login {outcome}; try again, or another method", phase="login")
