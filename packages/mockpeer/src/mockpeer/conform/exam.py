"""What the client's probes stand on: a session, its scratch folder, and the user's consent."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from anyio.abc import ByteStream

from libacp.report.toolkit import Broken, Examiner, Exchange, Json, Skip
from libacp.schema import ErrorCode

# How many times longer we wait where a person may have to answer.
_PERSON_FACTOR = 3

OPTIONS = [
    {"optionId": "go-ahead", "name": "Allow", "kind": "allow_once"},
    {"optionId": "leave-out", "name": "Skip these checks", "kind": "reject_once"},
]


class ClientExam(Examiner):
    def __init__(self, stream: ByteStream, patience: float) -> None:
        super().__init__(stream, "client", patience)
        self.person_patience = patience * _PERSON_FACTOR
        self.handshake = Json(None)
        self.session_id = ""
        self.cwd = ""
        self.cancelled = False
        self.long_commands_fail: str | None = None
        self._cleanup = ExitStack()
        self._permissions: dict[str, Exchange] = {}

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """The time in which the probes run. It leaves no file and no open tool call behind."""
        with self._cleanup:
            yield
        for kind, asked in self._permissions.items():
            allowed = asked.result["outcome.optionId"].value == "go-ahead"
            status = "completed" if allowed else "failed"
            await self.update("tool_call_update", toolCallId=kind, status=status)

    @cached_property
    def scratch(self) -> Path:
        if not Path(self.cwd).is_absolute() or not Path(self.cwd).is_dir():
            raise Skip("the session's cwd is not the absolute path of a folder here")
        folder = tempfile.TemporaryDirectory(
            prefix="acp-conform-", dir=self.cwd, ignore_cleanup_errors=True
        )
        return Path(self._cleanup.enter_context(folder))

    def advertises(self, capability: str) -> bool:
        return bool(self.handshake["clientCapabilities"][capability])

    def needs(self, capability: str) -> None:
        if not self.advertises(capability):
            raise Skip(f"{capability} is not advertised")

    async def update(self, update_kind: str, /, **fields: Any) -> None:
        update = {"sessionUpdate": update_kind, **fields}
        await self.tell("session/update", {"sessionId": self.session_id, "update": update})

    async def begin(self, method: str, **params: Any) -> Exchange:
        return await self.start(method, {"sessionId": self.session_id, **params})

    async def finish(self, exchange: Exchange, seconds: float | None = None) -> Exchange:
        await super().finish(exchange, seconds)
        # A client may end its commands and refuse what is open once the turn is stopped.
        if self.cancelled or any(map(exchange.open_at, self.wire.calls("session/cancel"))):
            raise Skip("the turn was cancelled")
        return exchange

    async def decided(self, asked: Exchange) -> Exchange:
        """Wait for the answer to a call that the client may put to its user first."""
        try:
            return await self.finish(asked, self.person_patience)
        except Broken as silence:
            problem = f"{silence}, perhaps as the user was being asked"
            raise Broken(problem, asked.request, doubtful=True) from silence

    async def call(self, method: str, **params: Any) -> Exchange:
        return await self.finish(await self.begin(method, **params))

    async def ask_person(self, asked: Exchange) -> Exchange:
        """Wait for an answer that may be a person's. A slow person breaks no rule."""
        seconds = self.person_patience
        await self.until(lambda: asked.answer or self.cancelled, seconds)
        if not asked.answer and not (self.cancelled and await self.until(lambda: asked.answer)):
            silence = self.silence(asked, seconds)
            await self.tell("$/cancel_request", {"requestId": asked.request["id"].value})
            raise Skip(str(silence))
        return asked

    async def permission(self, kind: str, title: str, *paths: Path, bare: bool = False) -> Exchange:
        """Announce a tool call and ask about it, once for each kind. `bare` repeats only its id."""
        if kind not in self._permissions:
            locations = [{"path": str(path)} for path in paths]
            call = {"toolCallId": kind, "title": title, "kind": kind, "locations": locations}
            await self.update("tool_call", **call)
            self._permissions[kind] = await self.begin(
                "session/request_permission",
                toolCall={"toolCallId": kind} if bare else call,
                options=OPTIONS,
            )
            await self.ask_person(self._permissions[kind])
        return self._permissions[kind]

    async def consent(self, kind: str, title: str, *paths: Path) -> None:
        """Skip the check if the user does not want it run."""
        asked = await self.permission(kind, title, *paths)
        if asked.overdue:
            raise Skip(f"the permission to {kind} was not answered")
        outcome = asked.result["outcome"]
        if outcome["outcome"].value == "cancelled" or outcome["optionId"].value == "leave-out":
            raise Skip(f"the permission to {kind} was refused")


def granted(asked: Exchange) -> Exchange:
    """A call that the client may refuse by policy. An error is taken for such a refusal."""
    if asked.error:
        raise Skip(f"{asked.request.method} was refused: {asked.error['message']}")
    return asked


def served(asked: Exchange) -> Exchange:
    """A call that the client has no ground to refuse."""
    if asked.error["code"].value == ErrorCode.REQUEST_CANCELLED:
        raise Skip(f"{asked.request.method} was cancelled")
    if asked.error:
        raise Broken(f"{asked.request.method} got an error", asked.answer)
    return asked
