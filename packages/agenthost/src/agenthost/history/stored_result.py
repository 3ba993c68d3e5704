"""Converts a `Result` to and from a record's `result.json`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from agenthost.history.record import Record
from agenthost.history.replay import replayed
from agenthost.state.changes import Verification
from agenthost.state.result import Failure, Result, with_evidence
from agenthost.state.turn import Tokens
from agenthost.state.verdicts import Evidence
from agenthost.stored import parse_stored
from libacp import decode
from libacp import schema as s

DIED = Failure("agent_failed", "the job's process died before it had a result")


def stored_form(result: Result) -> dict[str, Any]:
    """A result as JSON, without the reply and the changes, which other files of the record hold."""
    stored = replace(result, text="", messages=(), changes=None).as_json()
    del stored["text"], stored["messages"], stored["changes"]
    return stored | ({"hint": list(result.error.hint)} if result.error else {})


def evidence_in(stored: Mapping[str, Any]) -> Evidence:
    """The verdict and its evidence, from a result as JSON. A record of version 1 has none."""
    return parse_stored(Evidence, stored) if stored.get("verdict") else Evidence()


def outline_of(record: Record) -> Result:
    """An ended job's result, without the reply and the tool calls. No events are read."""
    return _filled_in(Result(record.facts.agent), record)


def result_in(record: Record) -> Result:
    """An ended job's whole result."""
    return _filled_in(replayed(record).result(record.facts.agent), record)


def _filled_in(result: Result, record: Record) -> Result:
    result = replace(result, job_id=record.id, cwd=Path(record.facts.cwd), changes=record.changes)
    if (stored := record.result) is None:
        return replace(result, error=DIED)
    try:
        error, usage = stored["error"], stored["usage"]
        return replace(
            with_evidence(result, evidence_in(stored)),
            **{key: stored[key] for key in ("session_id", "stop_reason", "model", "seconds")},
            value=stored["value"],
            usage=usage and decode(s.UsageUpdate, {"sessionUpdate": "usage_update", **usage}),
            tokens=stored["tokens"] and Tokens(**stored["tokens"]),
            verify=stored["verify"] and Verification(**stored["verify"]),
            error=error and Failure(**error, hint=tuple(stored["hint"])),
        )
    except (KeyError, TypeError, ValueError) as problem:
        raise record.damaged("result.json") from problem
