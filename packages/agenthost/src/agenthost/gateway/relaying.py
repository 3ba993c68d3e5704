"""One client and one agent: which message goes where, and how the pair comes to an end."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from anyio.abc import ByteStream, TaskGroup

from agenthost.errors import AgentFailed, HostError
from agenthost.gateway import machine, sessions
from agenthost.gateway.audit import Trail
from agenthost.gateway.context import Ends
from agenthost.gateway.plain import members, refused, require_one_reading, text
from agenthost.gateway.roots import Roots
from agenthost.gateway.settings import Gateway
from agenthost.gateway.upstream import Upstream
from agenthost.launch import Launcher
from libacp import (
    AcpError,
    Conn,
    InvalidMessage,
    LimitExceeded,
    Request,
    RpcError,
    background_tasks,
    decode,
)
from libacp import schema as s
from libacp.schema.methods import BY_NAME

# How long the client has to come for the cause of a failure that no call has met.
_REPORT_SECONDS = 1.0
# How long a stopped turn has to end, and how long all of a stopped relay has.
_TURN_SECONDS = 1.0
_STOP_SECONDS = 8.0

_REQUESTS = {name for name, method in BY_NAME.items() if isinstance(method, Request)}
_REQUESTS.update(sessions.OPENING)

log = logging.getLogger("agenthost")


async def relay(gateway: Gateway, stream: ByteStream, *, remote: str | None = None) -> None:
    """Serve the client on `stream` until it leaves. `remote` names one from another machine.

    Raises `AgentFailed` if the agent goes first, or the client passes a limit. If this is
    cancelled, turns are cancelled and answered. Either way, nothing of the agent is left.
    """
    launcher = gateway._launcher(remote=remote is not None)
    launcher.check_sandbox()
    leaving, done = anyio.Event(), anyio.Event()
    lifetime = anyio.CancelScope(shield=True)

    async def run() -> None:
        with lifetime:
            async with background_tasks() as tasks:
                await _Relay(gateway, launcher, stream, remote, tasks).run(leaving)
        done.set()

    async with background_tasks() as tasks:
        tasks.start_soon(run)
        try:
            await done.wait()
        finally:
            lifetime.deadline = anyio.current_time() + _STOP_SECONDS
            leaving.set()


class _Relay:
    """Each handler forwards without waiting for anything else, which keeps the wire's order."""

    def __init__(
        self,
        gateway: Gateway,
        launcher: Launcher,
        stream: ByteStream,
        remote: str | None,
        tasks: TaskGroup,
    ) -> None:
        self._limits = gateway.limits
        self._launcher = launcher
        self._tasks = tasks
        self._client = Conn(
            stream, limits=self._limits, peer="the client", answer_noise=True, linger=_STOP_SECONDS
        )
        self._client.on_other_request(self._client_request)
        self._client.on_other_notification(self._client_notification)
        self._agent = Upstream(launcher, self._limits, self._connect_agent)
        trail = Trail(gateway.audit, launcher, remote or "stdio")
        ends = Ends(self._client, self._agent, launcher, trail, tasks)
        self._roots = Roots(launcher.folders, remote=remote is not None)
        self._machine = machine.Machine(ends)
        self._sessions = sessions.Sessions(ends, self._roots, self._machine, gateway.mode)
        self._profile_confirmed = False
        self._initialized = False

    async def run(self, leaving: anyio.Event) -> None:
        client, agent = self._client, self._agent
        async with client:
            agent.start(self._tasks)
            await _first(client.wait_input_ended, agent.gone.wait, leaving.wait)
            if agent.gone.is_set():
                with anyio.move_on_after(_REPORT_SECONDS):
                    await _first(client.wait_input_ended, agent.reported.wait, leaving.wait)
            else:
                await self._stop_turns()
                await agent.close()
            # The calls that the agent's end has failed are still to be answered.
            await anyio.lowlevel.checkpoint()
            with suppress(AcpError):
                await client.flush()
        if agent.failure:
            raise agent.failure
        if isinstance(client.close_reason, LimitExceeded):
            raise AgentFailed(str(client.close_reason), phase="the wait for a message")

    async def _stop_turns(self) -> None:
        await self._agent.wait_started(_REPORT_SECONDS)
        watches = list(self._sessions.open.values())
        for watch in watches:
            await watch.stop()
        with anyio.move_on_after(_TURN_SECONDS):
            for watch in watches:
                await watch.wait_idle()

    def _connect_agent(self, stream: ByteStream) -> Conn:
        conn = Conn(stream, limits=self._limits, peer="the agent")
        conn.on_notification("session/update", self._sessions.update)
        conn.on_other_request(self._agent_request)
        conn.on_other_notification(self._agent_notification)
        return conn

    async def _client_request(self, method: str, params: Any) -> Any:
        await self._sessions.settled(params)
        self._roots.check(params)
        if method.startswith("session/") and method in _REQUESTS:
            require_one_reading(params)
            if self._roots.confining:
                self._confine(method, params)
        try:
            result = await self._route(method, params)
        except HostError as error:
            raise RpcError(s.ErrorCode.INTERNAL_ERROR, str(error)) from error
        return {} if result is None and method in _REQUESTS else result

    def _confine(self, method: str, params: Any) -> None:
        # Until then we know neither the agent's profile, nor whether it lists its sessions.
        if not self._initialized:
            raise refused(f"Wait for the answer to initialize before {method}")
        if method in sessions.OPENING and not text(params, "cwd"):
            raise refused(f"{method} needs a cwd")
        if method not in (*sessions.OPENING, "session/list", "session/delete"):
            # Some agents take up any saved session that a request names.
            self._sessions.require_opened(params)

    async def _route(self, method: str, params: Any) -> Any:
        known = self._sessions
        if method == "initialize":
            return await self._initialize(params)
        if method in sessions.OPENING:
            return await known.start(method, params)
        if method == "session/list":
            return await known.list_inside(params)
        if method == "session/delete":
            await known.check_inside(text(params, "sessionId"))
        match method:
            case "session/prompt":
                watch = known.find_or_stand_in(params)
                return await known.open.setdefault(watch.state.id, watch).prompt(params)
            case "session/set_mode" | "session/set_config_option":
                return await known.change_setting(method, params)
            case "session/close" | "session/delete":
                return await known.end(method, params)
        return await self._agent.forward(method, params)

    async def _initialize(self, params: Any) -> Any:
        result = await self._agent.forward("initialize", self._machine.offer(params))
        name = text(members(result).get("agentInfo"), "name")
        if not self._profile_confirmed:
            self._profile_confirmed = True
            if not self._launcher.confirm_profile(name or None):
                await self._agent.restart()
                result = await self._agent.forward("initialize", self._machine.offer(params))
            launcher = self._launcher
            if launcher.profile is None and not launcher.policy.allows_everything:
                log.warning("%s has no profile, so it may act without asking", launcher.agent.name)
        with suppress(InvalidMessage):
            self._sessions.agent_can = decode(s.InitializeResponse, result).agent_capabilities
        self._initialized = True
        return result

    async def _client_notification(self, method: str, params: Any) -> None:
        await self._sessions.follow_requests(params)
        if method == "session/cancel" and (watch := self._sessions.find(params)):
            watch.note_cancel()
        self._roots.check(params)
        if not _lacks_id(method):
            await self._agent.notify(method, params)

    async def _agent_request(self, method: str, params: Any) -> Any:
        if method == "session/request_permission":
            return await self._sessions.find_or_stand_in(params).permission(params)
        if method in machine.METHODS:
            return await self._machine.serve(self._sessions.require(params), method, params)
        return await self._client.forward(method, params)

    async def _agent_notification(self, method: str, params: Any) -> None:
        if not _lacks_id(method):
            await self._client.notify(method, params)


def _lacks_id(method: str) -> bool:
    """A lenient peer would carry out a request that came as a notification, and so unjudged."""
    if method in _REQUESTS:
        log.info("skipped a %s that has no id", method)
    return method in _REQUESTS


async def _first(*waits: Callable[[], Awaitable[object]]) -> None:
    async def race(wait: Callable[[], Awaitable[object]]) -> None:
        await wait()
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for wait in waits:
            tasks.start_soon(partial(race, wait))
