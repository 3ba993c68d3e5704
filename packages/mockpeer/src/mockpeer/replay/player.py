"""Walks the tape: sends what the agent sent, and waits for what the client sent."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio

from libacp import Conn, RpcError, background_tasks
from libacp.masking import mask_secrets
from libacp.schema import ErrorCode
from libacp.schema import methods as m
from mockpeer.errors import ClientLeft, complain
from mockpeer.frames import compact, expect_unknown_answers, to_bytes
from mockpeer.patterns import difference
from mockpeer.replay.client_side import ClientSide, Heard
from mockpeer.replay.names import Names
from mockpeer.replay.tape import Event, Kind
from mockpeer.wire import Wire

# How much longer than the recorded client a live one may take, while it also waits for us.
_ANSWER_SECONDS = 10
_MESSAGE_SECONDS = 2

_OPEN_A_SESSION = (m.SESSION_NEW.name, m.SESSION_LOAD.name, m.SESSION_RESUME.name)
# These tell clients apart, and differ without changing the conversation.
_NOT_COMPARED = ("_meta", "clientInfo", "clientCapabilities")


async def serve_replay(tape: list[Event]) -> None:
    expect_unknown_answers()
    wire = Wire()
    client = ClientSide()
    conn = Conn(wire, peer="the client", tap=client.tap, linger=float("inf"))
    client.listen(conn)

    async def notice_the_end() -> None:
        await wire.input_ended.wait()
        client.leave()

    async with conn, background_tasks() as tasks:
        tasks.start_soon(notice_the_end)
        with suppress(ClientLeft):
            await _Player(conn, client, tape).play()


class _Player:
    def __init__(self, conn: Conn, client: ClientSide, tape: list[Event]) -> None:
        self._conn = conn
        self._client = client
        self._tape = tape
        self._position = 0
        self._names = Names()
        # The client's open requests, by the recorded request that each stands for.
        self._open: dict[Event, Heard] = {}
        self._asked: set[Event] = set()

    async def play(self) -> None:
        while self._position < len(self._tape):
            event = self._tape[self._position]
            self._position += 1
            try:
                await self._play_event(event)
            except ClientLeft:
                self._depart(event, "the client left before the end of the recording")
                raise
        for request, heard in self._open.items():
            self._depart(request, f"the recording ends before {heard.method} is answered")
            await heard.answer.give(_unrecorded(heard.method))
        while await self._until(lambda: bool(self._client.heard), None):
            await self._improvise(self._client.heard.popleft(), None)

    async def _play_event(self, event: Event) -> None:
        if not event.from_client:
            await self._send(event)
        elif event.kind is Kind.ANSWER:
            await self._expect_answer(event)
        elif event.kind is not Kind.NOISE and event.method != m.CANCEL_REQUEST.name:
            await self._expect_message(event)

    async def _send(self, event: Event) -> None:
        if event.kind is Kind.ANSWER:
            if event.partner and (heard := self._open.pop(event.partner, None)):
                await heard.answer.give(self._outcome(event))
            return
        # A stray answer might fit a request of this client's.
        if event.kind is Kind.NOISE and isinstance(event.content, dict) and "id" in event.content:
            return
        if event.kind is Kind.REQUEST:
            self._asked.add(event)
        content = self._names.apply(event.content)
        if event.method == m.ELICITATION_CREATE.name:
            self._map_request_id(content.get("params"))
        line = content if isinstance(content, str) else compact(content)
        await self._conn.send_raw(to_bytes(line) + b"\n")

    def _map_request_id(self, params: Any) -> None:
        """Outside a session, an elicitation names the client's request that it belongs to."""
        if isinstance(params, dict) and "requestId" in params:
            for request, heard in self._open.items():
                if request.content["id"] == params["requestId"]:
                    params["requestId"] = heard.id
                    return

    def _outcome(self, answer: Event) -> Any:
        match self._names.apply(answer.content):
            case {"error": {"code": int(code)} as error}:
                return RpcError(code, str(error.get("message", "Error")), error.get("data"))
            case message:
                return message.get("result")

    async def _until(self, happened: Callable[[], bool], seconds: float | None) -> bool:
        with anyio.move_on_after(seconds):
            while not happened():
                if self._client.left:
                    raise ClientLeft
                await self._client.wait()
        return happened()

    async def _expect_answer(self, event: Event) -> None:
        if event.partner not in self._asked:
            return
        key, answers = repr(event.content["id"]), self._client.answers
        if not await self._until(lambda: key in answers, event.pause + _ANSWER_SECONDS):
            self._depart(event, f"the client did not answer {event.method}")
            return
        live = answers.pop(key)
        self._names.learn(event.content.get("result"), live.get("result"))
        if error := event.content.get("error"):
            code = error.get("code") if isinstance(error, dict) else None
            self._compare(event, {"code": code}, live.get("error"), "error")
        elif live.get("error"):
            self._compare(event, None, live["error"], "error")
        else:
            self._compare(
                event, event.content.get("result") or {}, live.get("result") or {}, "result"
            )

    async def _expect_message(self, event: Event) -> None:
        queue = self._client.heard
        # With nothing open the client waits for nothing, and may take its time.
        while await self._until(
            lambda: bool(queue), event.pause + _MESSAGE_SECONDS if self._open else None
        ):
            heard = queue[0]
            if _same_call(event, heard):
                self._accept(event, queue.popleft())
                return
            if (later := self._find_later(heard)) is not None:
                self._depart(event, f"the client sent {heard.method}, not {event.method}")
                self._skip(event, later)
                return
            await self._improvise(queue.popleft(), event)
        self._depart(event, f"the client did not send {event.method}")

    def _accept(self, event: Event, heard: Heard) -> None:
        self._names.learn(event.params, heard.params)
        self._compare(event, event.params, heard.params, "params")
        if heard.is_request:
            self._open[event] = heard

    def _find_later(self, heard: Heard) -> int | None:
        """Where the recorded client sent the same, looking no further than its next prompt."""
        for position in range(self._position - 1, len(self._tape)):
            event = self._tape[position]
            if event.from_client and event.kind in (Kind.REQUEST, Kind.NOTIFICATION):
                if _same_call(event, heard):
                    return position
                if event.method == m.SESSION_PROMPT.name:
                    break
        return None

    def _skip(self, event: Event, limit: int) -> None:
        """Pass over what the agent sent to serve a request that this client did not make."""
        if event.partner and not self._open:
            self._position = min(event.partner.number + 1, limit)

    async def _improvise(self, heard: Heard, expected: Event | None) -> None:
        """Answer as the recorded agent did elsewhere. A turn is never played twice."""
        if expected:
            self._depart(expected, f"the client sent {heard.method}, not {expected.method}")
        else:
            complain(f"replay: the client sent {heard.method} after the end of the recording")
        if not heard.is_request:
            return
        alike = _OPEN_A_SESSION if heard.method in _OPEN_A_SESSION else (heard.method,)
        requests = [e for e in self._tape if e.from_client and e.kind is Kind.REQUEST]
        found = next((e for e in requests if e.method in alike and e.partner), None)
        if not found or not found.partner or heard.method == m.SESSION_PROMPT.name:
            await heard.answer.give(_unrecorded(heard.method))
            return
        self._names.learn(found.params, heard.params)
        outcome = self._outcome(found.partner)
        if heard.method in _OPEN_A_SESSION and isinstance(outcome, dict):
            outcome = self._reopened(found, heard, outcome)
        await heard.answer.give(outcome)

    def _reopened(self, request: Event, heard: Heard, result: dict[str, Any]) -> dict[str, Any]:
        """The result of a new, loaded or resumed session, for a client that asked for another."""
        if heard.method != m.SESSION_NEW.name:
            self._names.learn(result, heard.params)
            return {key: value for key, value in result.items() if key != "sessionId"}
        if isinstance(request.params, dict) and "sessionId" in request.params:
            return result | {"sessionId": request.params["sessionId"]}
        return result

    def _compare(self, event: Event, recorded: Any, live: Any, place: str) -> None:
        if isinstance(recorded, dict):
            recorded = {key: value for key, value in recorded.items() if key not in _NOT_COMPARED}
        if problem := difference(self._names.apply(recorded), mask_secrets(live), place):
            self._depart(event, f"{event.method}: {problem}")

    def _depart(self, event: Event, problem: str) -> None:
        complain(f"replay: frame {event.number + 1}: {problem}")


def _same_call(event: Event, heard: Heard) -> bool:
    return (event.method, event.kind is Kind.REQUEST) == (heard.method, heard.is_request)


def _unrecorded(method: str) -> RpcError:
    if method == m.SESSION_PROMPT.name:
        return RpcError(ErrorCode.INTERNAL_ERROR, "The recording has no answer to this prompt")
    return RpcError(ErrorCode.METHOD_NOT_FOUND, "Not in the recording", {"method": method})
