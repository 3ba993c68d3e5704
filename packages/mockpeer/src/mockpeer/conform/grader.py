"""The agent that a graded client talks to. The first prompt runs the probes."""

import json
import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import ByteStream

from libacp import PROTOCOL_VERSION, RpcError, background_tasks
from libacp.report import Report
from libacp.report.toolkit import FRAME_AUDITS, RPC_PROBES, Checks, Json, Scorecard
from libacp.schema import ErrorCode
from mockpeer import __version__
from mockpeer.conform import elicitation, files, terminals, turn, unasked
from mockpeer.conform.exam import ClientExam
from mockpeer.errors import BadSetting

PATIENCE_SECONDS = 10.0

# What may bring a fragile client down comes late, so that the rest is graded first.
_ROUNDS: list[Checks[Any]] = [
    turn.FIRST_PROBES,
    files.PROBES,
    terminals.PROBES,
    elicitation.PROBES,
    RPC_PROBES,
    turn.LAST_PROBES,
]
PROBES = [probe for round_ in _ROUNDS for probe in round_]
AUDITS = [*FRAME_AUDITS, *unasked.AUDITS, *turn.AUDITS]


async def grade_client(
    stream: ByteStream, report: Path, *, patience: float = PATIENCE_SECONDS, strict: bool = False
) -> Report:
    """Serve the client until it leaves, and keep its grade in the file `report`.

    The file is written first, so a `BadSetting` comes before any protocol activity.
    """
    grader = _Grader(ClientExam(stream, patience), report, strict=strict)
    grader.save()
    # Many clients leave by signalling their agent.
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        try:
            async with grader.exam, background_tasks() as tasks:

                async def stop_at_signal() -> None:
                    await anext(signals)
                    tasks.cancel_scope.cancel()

                tasks.start_soon(stop_at_signal)
                await grader.run()
        finally:
            grade = grader.save()
    return grade


class _Grader:
    def __init__(self, exam: ClientExam, path: Path, *, strict: bool) -> None:
        self.exam = exam
        self._strict = strict
        self._path = path
        self._saved = ""
        self._card = Scorecard("client", PROBES, AUDITS)
        self._folders: dict[str, str] = {}
        self._prompted = anyio.Event()
        self._probed = anyio.Event()
        conn = exam.conn
        conn.on_request("initialize", self._initialize)
        conn.on_request("authenticate", self._accept)
        conn.on_request("auth/status", self._login_status)
        conn.on_request("session/new", self._new_session)
        conn.on_request("session/set_mode", self._accept)
        conn.on_request("session/set_config_option", self._set_option)
        conn.on_request("session/prompt", self._prompt)
        conn.on_notification("session/cancel", self._cancel)

    async def run(self) -> None:
        async def wake_when_closed() -> None:
            await self.exam.conn.wait_closed()
            self._prompted.set()

        async with background_tasks() as tasks:
            tasks.start_soon(wake_when_closed)
            await self._prompted.wait()
        if self.exam.session_id:
            async with self.exam.turn():
                for round_ in _ROUNDS:
                    self.save()  # A client may leave by SIGKILL.
                    await self._card.probe(round_, self.exam)
            self._probed.set()
        await self.exam.conn.wait_closed()

    def save(self) -> Report:
        info = self.exam.handshake["clientInfo"]
        name = f"{info['name'].text} {info['version'].text}".strip()
        unreached = "the client left first" if self.exam.session_id else "no prompt arrived"
        report = self._card.report(name, [self.exam.wire], unreached)
        report = replace(report, ungraded=self._why_ungraded(report), strict=self._strict)
        text = json.dumps(report.as_json(), indent=2) + "\n"
        # A client may kill us as it leaves, so a finished report is not written again.
        if text != self._saved:
            try:
                self._path.write_text(text, encoding="utf-8")
            except OSError as error:
                problem = f"ACP_MOCK_CONFORM: cannot write {self._path}: {error.strerror}"
                raise BadSetting(problem) from error
            self._saved = text
        return report

    def _why_ungraded(self, report: Report) -> str | None:
        """Most checks need the user's consent, and so a client that can answer a permission."""
        if self.exam.wire.results("session/request_permission"):
            return None
        first = next(result for result in report.results if result.id == "permission.answered")
        return first.detail.removeprefix("not reached: ")

    async def _initialize(self, params: Any) -> Any:
        self.exam.handshake = Json(params)
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "agentCapabilities": {"auth": {"status": {}}},
            "agentInfo": {"name": "mockpeer", "version": __version__},
            "authMethods": [{"id": "none", "name": "No login is needed"}],
        }

    async def _accept(self, params: Any) -> Any:
        return {}

    async def _login_status(self, params: Any) -> Any:
        return {"state": "not_required"}

    async def _new_session(self, params: Any) -> Any:
        session_id = f"conform-{len(self._folders) + 1}"
        self._folders[session_id] = Json(params)["cwd"].text
        self.save()
        options = [unasked.pace_option()]
        return {"sessionId": session_id, "modes": unasked.MODES, "configOptions": options}

    async def _set_option(self, params: Any) -> Any:
        return {"configOptions": [unasked.pace_option(Json(params)["value"].text)]}

    async def _prompt(self, params: Any) -> Any:
        exam, session_id = self.exam, Json(params)["sessionId"].text
        if session_id not in self._folders:
            self.save()
            raise RpcError(ErrorCode.RESOURCE_NOT_FOUND, "Unknown session; call session/new first")
        if not exam.session_id:
            exam.session_id, exam.cwd = session_id, self._folders[session_id]
            self._prompted.set()
        was_running = not self._probed.is_set()
        await self._probed.wait()
        report = self.save()
        content = {"type": "text", "text": f"```\n{report.table()}\n```\n"}
        update = {"sessionUpdate": "agent_message_chunk", "content": content}
        await exam.tell("session/update", {"sessionId": session_id, "update": update})
        return {"stopReason": "cancelled" if was_running and exam.cancelled else "end_turn"}

    async def _cancel(self, params: Any) -> None:
        if Json(params)["sessionId"].value == self.exam.session_id:
            self.exam.cancelled = True
            self.exam.over = "the turn was cancelled"
