"""The client that the probes use. It denies every permission, and runs nothing."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import ByteStream

from agenthost.launch.launch import Launch
from agenthost.version import VERSION
from libacp import PROTOCOL_VERSION, RpcError, current_request
from libacp.report.toolkit import Broken, Examiner, Exchange, Frame, Json, Skip, Traffic
from libacp.schema import ErrorCode

_QUICK_ANSWER_SECONDS = 10.0
_TURN_FACTOR = 6
_REJECTIONS = (ErrorCode.INVALID_REQUEST, ErrorCode.METHOD_NOT_FOUND, ErrorCode.INVALID_PARAMS)
_NEEDS_LOGIN = "the agent needs a login"
_NOT_RUN = {"exitCode": 126}


@dataclass(frozen=True)
class PastTurn:
    """A turn that a later connection can load."""

    session_id: str
    reply: str


@dataclass
class Grading:
    """What the connections of one grading share."""

    launch: Launch
    scratch: Path
    timeout: float
    busy_prompt: str
    past_turns: dict[str, PastTurn] = field(default_factory=dict)
    turns_work: bool = False
    needs_login: bool = False

    @property
    def remote(self) -> bool:
        return self.launch.is_remote

    @property
    def folder(self) -> Path:
        """The sessions' working folder. A remote agent cannot see our scratch folder."""
        declared = self.launch.agent.config.cwd
        return Path(declared) if self.remote and declared else self.scratch


class AgentExam(Examiner):
    """One connection to the graded agent. Probes refer to its sessions by names of their own."""

    def __init__(self, stream: ByteStream, grading: Grading, capabilities: dict[str, Any]) -> None:
        # The wait for a quick answer grows with a long timeout, since that suggests a slow agent.
        patience = max(min(grading.timeout, _QUICK_ANSWER_SECONDS), grading.timeout / _TURN_FACTOR)
        super().__init__(stream, "agent", patience, grading.launch.limits)
        self.stream = stream
        self.grading = grading
        self.agent = Json(None)
        """The result of `initialize`, once that has succeeded with our protocol version."""
        self.held: anyio.Event | None = None
        """If not None, permission requests wait for this event, and are answered `cancelled`."""
        self._capabilities = capabilities
        self._sessions: dict[str, Exchange] = {}
        self.conn.on_request("session/request_permission", self._deny)
        if capabilities:
            self.conn.on_other_request(self._pretend)

    async def initialize(self, protocol_version: int = PROTOCOL_VERSION) -> Exchange:
        params = {
            "protocolVersion": protocol_version,
            "clientCapabilities": self._capabilities,
            "clientInfo": {"name": "contenox-conform", "version": VERSION},
        }
        return await self.ask("initialize", params, self.grading.timeout)

    def needs(self, capability: str) -> None:
        if not self.agent["agentCapabilities"][capability]:
            raise Skip(f"{capability} is not advertised")

    def served(self, asked: Exchange) -> Exchange:
        """Require that a valid request succeeded.

        An error only warns, since the agent's model or set-up may be the cause, unless its code
        says that the request itself was invalid.
        """
        code = asked.error["code"].value
        if code == ErrorCode.AUTHENTICATION_REQUIRED:
            self.grading.needs_login = True
            raise Skip(_NEEDS_LOGIN)
        if asked.error:
            problem = f"{asked.request.method} got the error {asked.error['message']}"
            raise Broken(problem, asked.answer, doubtful=code not in _REJECTIONS)
        return asked

    async def in_folder(self, method: str, **params: Any) -> Exchange:
        """Call `session/new`, `session/load` or `session/resume` with the working folder."""
        setup = {"cwd": str(self.grading.folder), "mcpServers": [], **params}
        return await self.ask(method, setup, self.grading.timeout)

    async def new_session(self, name: str, **params: Any) -> Exchange:
        asked = self._sessions[name] = await self.in_folder("session/new", **params)
        modes = asked.result["modes"]
        offered = [mode["id"].text for mode in modes["availableModes"]]
        current = modes["currentModeId"].text
        # Most agents ask permission only in a certain mode, and what is not asked cannot be denied.
        if offered and (mode := self.grading.launch.opening_mode(current, offered)):
            with suppress(Broken):
                session_id = asked.result["sessionId"].value
                await self.ask("session/set_mode", {"sessionId": session_id, "modeId": mode})
        return asked

    async def session(self, name: str) -> Json:
        """The result of `session/new` for this name. The session is created on first use."""
        if name not in self._sessions and not any(
            e.overdue for e in self.wire.asked("session/new")
        ):
            with suppress(Broken):
                await self.new_session(name)
        if name not in self._sessions or not self._sessions[name].result["sessionId"].text:
            raise self._skip("no session opened")
        return self._sessions[name].result

    async def begin_turn(self, name: str, text: str, *blocks: dict[str, Any]) -> Exchange:
        session_id = (await self.session(name))["sessionId"].text
        prompt = [{"type": "text", "text": text}, *blocks]
        return await self.start("session/prompt", {"sessionId": session_id, "prompt": prompt})

    async def end_turn(self, turn: Exchange, seconds: float | None = None) -> Exchange:
        try:
            return await self.finish(turn, seconds or self.grading.timeout)
        except Broken:
            self.grading.turns_work = False
            await self.cancel(turn)
            raise

    async def turn(self, name: str, text: str, *blocks: dict[str, Any]) -> Exchange:
        """Run a whole turn. A session's first turn is remembered, for the probes that load it."""
        turn = self.served(await self.end_turn(await self.begin_turn(name, text, *blocks)))
        chunks = updates_since(self.wire, turn, "agent_message_chunk")
        reply = "".join(chunk["params.update.content.text"].text for chunk in chunks)
        self.grading.past_turns.setdefault(name, PastTurn(session_of(turn.request), reply))
        return turn

    def needs_turns(self) -> None:
        if not self.grading.turns_work:
            raise self._skip("a turn did not end")

    def _skip(self, reason: str) -> Skip:
        """A missing login is the more useful reason, where that is known."""
        return Skip(_NEEDS_LOGIN if self.grading.needs_login else reason)

    async def cancel(self, turn: Exchange) -> Frame:
        return await self.tell("session/cancel", {"sessionId": session_of(turn.request)})

    async def _deny(self, params: Any) -> Any:
        if self.held:
            await self.held.wait()
        else:
            for kind in ("reject_once", "reject_always"):
                for option in Json(params)["options"]:
                    if option["kind"].value == kind:
                        choice = option["optionId"].value
                        return {"outcome": {"outcome": "selected", "optionId": choice}}
        return {"outcome": {"outcome": "cancelled"}}

    async def _pretend(self, method: str, params: Any) -> Any:
        """Answer file and terminal calls without doing anything, to see how the agent uses them."""
        match method:
            case "terminal/create":
                return {"terminalId": f"terminal-{current_request().id}"}
            case "terminal/output":
                return {"output": "Not run: denied.", "truncated": False, "exitStatus": _NOT_RUN}
            case "terminal/wait_for_exit":
                return _NOT_RUN
            case "terminal/kill" | "terminal/release":
                return {}
            case "fs/read_text_file":
                raise RpcError(ErrorCode.RESOURCE_NOT_FOUND, "Resource not found")
            case "fs/write_text_file":
                raise RpcError(ErrorCode.INTERNAL_ERROR, "Permission denied")
        raise RpcError(ErrorCode.METHOD_NOT_FOUND, "Method not found")


def session_of(frame: Frame) -> str:
    return frame["params.sessionId"].text


def kind_of(update: Frame) -> str:
    return update["params.update.sessionUpdate"].text


def updates(wire: Traffic, *kinds: str) -> list[Frame]:
    """The agent's updates of these kinds, or of all."""
    return [f for f in wire.calls("session/update") if not kinds or kind_of(f) in kinds]


def updates_since(wire: Traffic, asked: Exchange, *kinds: str) -> list[Frame]:
    """The updates of a request's session that came after the request."""
    since, session_id = asked.request.index, session_of(asked.request)
    return [f for f in updates(wire, *kinds) if f.index > since and session_of(f) == session_id]
