"""Relays between one client and one agent: routes each message, and shuts both sides down.

The gateway is not built on `Session`, because it must pass on unknown methods and fields in the
order of the wire. So it keeps messages as plain JSON, and shares only the guard and `Callbacks`
with the host. Unlike the host, it leaves questions open when a turn ends, since its client sees
that end and closes them itself.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import ByteStream, TaskGroup

from agenthost.errors import AgentFailed, HostError
from agenthost.gateway import files_and_terminals, sessions
from agenthost.gateway.audit import Trail
from agenthost.gateway.client_offer import ClientOffer
from agenthost.gateway.gateway import Gateway, launch_for
from agenthost.gateway.raw_json import judged, members, refused, require_one_reading, text
from agenthost.gateway.roots import Roots
from agenthost.gateway.upstream import Upstream
from agenthost.guard.stages import Step
from agenthost.launch.launch import Launch
from agenthost.launch.unasked import CONFINED, left_open
from agenthost.session.callbacks import refuse_stranger
from libacp import (
    PROTOCOL_VERSION,
    AcpError,
    Conn,
    InvalidMessage,
    LimitExceeded,
    ProtocolViolation,
    Request,
    RpcError,
    background_tasks,
    decode,
    encode,
)
from libacp import schema as s
from libacp.schema.methods import BY_NAME
from libacp.toolkit import first, held_open, require_version

# If the agent fails while no request is open, we wait this long for the client to send one, so that
# the answer can tell it the cause.
_REPORT_SECONDS = 1.0
# At shutdown: how long cancelled turns have to end, and how long the whole relay has.
_TURN_SECONDS = 1.0
_STOP_SECONDS = 8.0

_REQUESTS = {name for name, method in BY_NAME.items() if isinstance(method, Request)}
_REQUESTS.update(sessions.OPENING)
# These may name a session that is not open on this connection.
_OF_SAVED_SESSIONS = ("session/delete", "session/set_title")

log = logging.getLogger("agenthost")


async def relay(gateway: Gateway, stream: ByteStream, *, remote: str | None = None) -> None:
    """Serve the client on `stream` until it leaves.

    For a client on another machine, pass its address as `remote`. That confines it to the roots,
    and keeps it from naming commands to run here.

    Raises `AgentFailed` if the agent ends first, or the client exceeds a limit. If this call is
    cancelled, running turns are cancelled and answered. The agent's processes are always ended.
    """
    launch = await launch_for(gateway, remote=remote is not None)
    trail = Trail(gateway.audit, launch, remote or "stdio")
    relaying = _relaying(launch, stream, trail, remote=remote is not None)
    async with held_open(relaying, grace=_STOP_SECONDS) as relayed:
        await relayed.wait_for_an_end()


@asynccontextmanager
async def _relaying(
    launch: Launch, stream: ByteStream, trail: Trail, *, remote: bool
) -> AsyncIterator["_Relay"]:
    client = Conn(
        stream, limits=launch.limits, peer="the client", answer_noise=True, linger=_STOP_SECONDS
    )
    async with background_tasks() as tasks:
        relayed = _Relay(launch, client, trail, tasks, remote=remote)
        async with client:
            relayed.agent.start(tasks)
            yield relayed
            await relayed.wind_up()
    if relayed.agent.failure:
        raise relayed.agent.failure
    if isinstance(client.close_reason, LimitExceeded):
        raise AgentFailed(str(client.close_reason), phase="the wait for a message")


class _Relay:
    """The handlers of both connections.

    Each forwards its message before it waits for anything else, which keeps messages in order.
    """

    def __init__(
        self, launch: Launch, client: Conn, trail: Trail, tasks: TaskGroup, *, remote: bool
    ) -> None:
        client.on_other_request(self._client_request)
        client.on_other_notification(self._client_notification)
        self._client = client
        agent = self.agent = Upstream(launch, self._connect_agent)
        roots = self._roots = Roots(launch.site.folders, remote=remote)
        self._offered = ClientOffer()
        self._local = files_and_terminals.FilesAndTerminals(client, self._offered, agent)
        self._sessions = sessions.RelayedSessions(client, agent, trail, tasks, roots, self._local)
        self._profile_confirmed = False
        self._initialized = False

    async def wait_for_an_end(self) -> None:
        await first(self._client.wait_input_ended, self.agent.gone.wait)
        if self.agent.gone.is_set():
            with anyio.move_on_after(_REPORT_SECONDS):
                await first(self._client.wait_input_ended, self.agent.reported.wait)

    async def wind_up(self) -> None:
        if not self.agent.gone.is_set():
            await self._stop_turns()
            await self.agent.close()
        # Requests that failed when the agent ended still owe the client an error. Let their tasks
        # run before the flush.
        await anyio.lowlevel.checkpoint()
        with suppress(AcpError):
            await self._client.flush()

    async def _stop_turns(self) -> None:
        await self.agent.wait_started(_REPORT_SECONDS)
        opened = list(self._sessions.open.values())
        for session in opened:
            await session.stop()
        with anyio.move_on_after(_TURN_SECONDS):
            for session in opened:
                await session.wait_idle()

    def _connect_agent(self, stream: ByteStream) -> Conn:
        conn = Conn(stream, limits=self.agent.launch.limits, peer="the agent")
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
        # The checks below need the agent's profile, and to know whether it can list sessions. Both
        # come from the answer to `initialize`.
        if not self._initialized:
            raise refused(f"Wait for the answer to initialize before {method}")
        if method in sessions.OPENING and not text(params, "cwd"):
            raise refused(f"{method} needs a cwd")
        if method not in (*sessions.OPENING, "session/list", *_OF_SAVED_SESSIONS):
            # Some agents load any saved session that a request names, even one outside the roots.
            self._sessions.require_opened(params)

    async def _route(self, method: str, params: Any) -> Any:
        known = self._sessions
        if method == "initialize":
            return await self._initialize(params)
        if method in sessions.OPENING:
            return await known.start(method, params)
        if method == "session/list":
            return await known.list_inside(params)
        if method in _OF_SAVED_SESSIONS:
            await known.check_inside(text(params, "sessionId"))
        match method:
            case "session/prompt":
                session = known.find_or_stand_in(params)
                return await known.open.setdefault(session.state.id, session).prompt(params)
            case "session/set_mode" | "session/set_config_option":
                return await known.find_or_stand_in(params).change_setting(method, params)
            case "session/close" | "session/delete":
                return await known.end(method, params)
        return await self.agent.forward(method, params)

    async def _initialize(self, params: Any) -> Any:
        self._offered.note(params)
        # The guard understands only this version's methods, so never negotiate a newer one.
        if type(asked := members(params).get("protocolVersion")) is int:
            params = params | {"protocolVersion": min(asked, PROTOCOL_VERSION)}
        result = await self.agent.forward("initialize", self._local.offer(params))
        if not self._profile_confirmed:
            self._profile_confirmed = True
            info, meta = members(result).get("agentInfo"), members(result).get("_meta")
            name = text(info, "name") or None
            if await self.agent.confirm_profile(name, text(info, "version"), meta):
                result = await self.agent.forward("initialize", self._local.offer(params))
            if notice := self.agent.launch.notice:
                log.warning("%s", notice[0], extra={"hint": notice[1]})
        try:
            require_version(members(result).get("protocolVersion", PROTOCOL_VERSION))
        except ProtocolViolation as error:
            raise await self.agent.reject(error, "initialize") from None
        with suppress(InvalidMessage):
            self._sessions.agent_can = decode(s.InitializeResponse, result).agent_capabilities
        if (launch := self.agent.launch).unasked_kinds:
            meta = members(members(result).get("_meta")) | {CONFINED: left_open(launch.site)}
            result = members(result) | {"_meta": meta}
        self._initialized = True
        return result

    async def _client_notification(self, method: str, params: Any) -> None:
        await self._sessions.follow_requests(params)
        if method == "session/cancel" and (session := self._sessions.find(params)):
            session.guard.step(Step.CANCEL)
        self._roots.check(params)
        if not _lacks_id(method):
            await self.agent.notify(method, params)

    async def _agent_request(self, method: str, params: Any) -> Any:
        if method == "session/request_permission":
            if session := self._sessions.acting(params):
                return await session.permission(params)
            return encode(refuse_stranger(judged(s.RequestPermissionRequest, params)))
        if method in files_and_terminals.METHODS:
            return await self._local.serve(self._sessions.require(params), method, params)
        self._offered.require(method)
        if method == "elicitation/create" and (session := self._sessions.find(params)):
            with suppress(InvalidMessage):
                session.guard.note_form(decode(s.CreateElicitationRequest, params))
        return await self._client.forward(method, params)

    async def _agent_notification(self, method: str, params: Any) -> None:
        if not _lacks_id(method):
            await self._client.notify(method, params)


def _lacks_id(method: str) -> bool:
    """Whether this notification is really a request without an id, which must be dropped.

    A lenient peer would carry it out, and the policy judges only requests.
    """
    if method in _REQUESTS:
        log.info("skipped a %s that has no id", method)
    return method in _REQUESTS
