"""A job's recorded events, turned back into the events and the result that they were."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio

from agenthost.history.event_log import read_events, whole_lines
from agenthost.history.record import Record
from agenthost.local.folders import FarFolders
from agenthost.state import events
from agenthost.state.changes import Verification
from agenthost.state.result import Result, result_of
from agenthost.state.session_state import SessionState
from agenthost.state.turn import Permission, ToolCall, Turn
from libacp import AcpError, decode
from libacp import schema as s

POLL_SECONDS = 0.05


class Replay:
    """Rebuilds a job's turns from its event log, with the same code that a live job uses."""

    def __init__(self) -> None:
        self._state = SessionState("", FarFolders(Path("/")))
        self._turns = {self._state.turn: None}
        self.prompts: list[tuple[str, Turn]] = []
        """Each prompt of the job's last session, with its turn."""
        self._verification: Verification | None = None
        self._blocked_hosts: list[str] = []

    def take(self, line: dict[str, Any]) -> events.Event | None:
        """Apply one line of the log, and return its event. None if the line is not understood."""
        state = self._state
        match line.pop("type"):
            case "update":
                return self._update(line)
            case "prompt":
                self._turns[state.begin_turn(collect=True)] = None
                self.prompts.append((line["text"], state.turn))
                return events.Prompted(line["text"])
            case "session":
                state.rename(line["session_id"])
                self.prompts.clear()
                return events.SessionOpened(state.id)
            case "permission":
                state.turn.permissions.append(permission := Permission(**line))
                return events.Decided(permission)
            case "unasked":
                call = state.turn._tool_calls.get(line["id"]) or ToolCall(line["id"], line["title"])
                state.turn.unasked.append(call)
                return events.WentUnasked(call, stops_turn=False)
            case "verify":
                hides_failure = line.pop("hides_failure", False)
                self._verification = Verification(**line)
                return events.Verified(self._verification, hides_failure)
            case "blocked":
                self._blocked_hosts.append(line["host"])
                return events.Blocked(line["host"])
            case "notice":
                return events.Notice(line["message"], tuple(line["hint"]))
        return None

    def result(self, agent: str) -> Result:
        """The result, as far as the events determine it. `stored_result` adds the rest."""
        return replace(
            result_of(agent, list(self._turns)),
            session_id=self._state.id or None,
            verify=self._verification,
            blocked_hosts=self._blocked_hosts,
        )

    def _update(self, line: dict[str, Any]) -> events.Updated | None:
        with suppress(AcpError):
            update, call, reply = decode(s.SessionUpdate, line["update"]), None, None
            if "aside" not in line:
                call, reply = self._state.apply(update), self._state.reply_in(update)
            return events.Updated(line["session_id"], update, line["update"], call, reply)
        return None


def replayed(record: Record) -> Replay:
    replay = Replay()
    for line in read_events(record.events_file):
        replay.take(line)
    return replay


def recorded_events(record: Record) -> Iterator[events.Event]:
    """A job's events so far."""
    yield events.JobStarted(record.id)
    yield from filter(None, map(Replay().take, read_events(record.events_file)))


def recorded_outcomes(turn: Turn | Result) -> list[str]:
    """For each tool call of a replayed turn or job, its last status or "denied".

    This is `Guard.outcome_of` for a turn whose guard is gone, so it goes by the recorded decisions.
    """
    denied = {each.tool_call_id for each in turn.permissions if each.outcome == "denied"}
    denied -= {each.tool_call_id for each in turn.permissions if each.outcome == "allowed"}
    denied -= {call.id for call in turn.unasked}
    return ["denied" if call.id in denied else call.status for call in turn.tool_calls]


async def follow(record: Record) -> AsyncGenerator[events.Event]:
    """Yield a job's events from its start, and then as they are written, until it has ended.

    This only reads the log, so a slow consumer does not delay the job.
    """
    replay, file = Replay(), None
    yield events.JobStarted(record.id)
    with ExitStack() as stack:
        while True:
            was_live = record.is_live
            with suppress(FileNotFoundError):
                file = file or stack.enter_context(record.events_file.open("rb"))
            for line in whole_lines(file) if file else ():
                if event := replay.take(line):
                    yield event
            if not was_live:
                return
            await anyio.sleep(POLL_SECONDS)
