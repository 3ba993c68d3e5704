"""mockpeer with no script: an agent that keeps every rule of the protocol."""

import os
from itertools import count
from pathlib import PurePath

import anyio
from anyio.abc import ByteStream

from libacp import PROTOCOL_VERSION, Conn, RpcError, current_request
from libacp import schema as s
from libacp.schema import methods as m
from mockpeer import __version__
from mockpeer.default_turn import play_default_turn
from mockpeer.errors import EXIT_AFTER_INIT
from mockpeer.variables import Settings

_LINGER_SECONDS = 2


def handshake() -> s.InitializeResponse:
    return s.InitializeResponse(
        protocol_version=PROTOCOL_VERSION,
        agent_capabilities=s.AgentCapabilities(load_session=False),
        auth_methods=[],
        agent_info=s.Implementation(name="mockpeer", version=__version__),
    )


async def serve_default(stream: ByteStream, settings: Settings) -> None:
    conn = Conn(stream, peer="the client", answer_noise=True, linger=_LINGER_SECONDS)
    agent = _DefaultAgent(conn, settings)
    conn.on_request(m.INITIALIZE, agent.initialize)
    conn.on_request(m.SESSION_NEW, agent.new_session)
    conn.on_request(m.SESSION_PROMPT, agent.prompt)
    conn.on_notification(m.SESSION_CANCEL, agent.cancel)
    async with conn:
        await conn.wait_closed()


class _DefaultAgent:
    def __init__(self, conn: Conn, settings: Settings) -> None:
        self._conn = conn
        self._settings = settings
        self._initialized = False
        self._turns: dict[str, set[anyio.CancelScope]] = {}
        self._calls = count(1)

    async def initialize(self, request: s.InitializeRequest) -> s.InitializeResponse:
        self._initialized = True
        if self._settings.die_after_init:
            current_request().after_response(self._die)
        return handshake()

    async def _die(self) -> None:
        await self._conn.flush()
        os._exit(EXIT_AFTER_INIT)

    async def new_session(self, request: s.NewSessionRequest) -> s.NewSessionResponse:
        if not self._initialized:
            raise RpcError(s.ErrorCode.INVALID_REQUEST, "Call initialize first")
        if not PurePath(request.cwd).is_absolute():
            raise RpcError(s.ErrorCode.INVALID_PARAMS, "cwd must be an absolute path")
        session_id = f"session-{len(self._turns) + 1}"
        self._turns[session_id] = set()
        return s.NewSessionResponse(session_id=session_id)

    async def prompt(self, request: s.PromptRequest) -> s.PromptResponse:
        turns = self._turns.get(request.session_id)
        if turns is None:
            raise RpcError(s.ErrorCode.RESOURCE_NOT_FOUND, "No such session")
        call_id = f"call-{next(self._calls)}"
        with anyio.CancelScope() as turn:
            turns.add(turn)
            try:
                await play_default_turn(
                    self._conn, request.session_id, call_id, self._settings.elicit
                )
            finally:
                turns.remove(turn)
        return s.PromptResponse(stop_reason="cancelled" if turn.cancel_called else "end_turn")

    async def cancel(self, notification: s.CancelNotification) -> None:
        for turn in self._turns.get(notification.session_id, ()):
            turn.cancel()
