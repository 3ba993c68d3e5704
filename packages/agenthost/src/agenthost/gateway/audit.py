"""The audit file: one JSON line for each prompt, tool call and decision."""

import json
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from agenthost.errors import BadRequest
from agenthost.gateway.raw_json import items, members, text
from agenthost.guard.reading import read_call
from agenthost.launch.launch import Launch
from agenthost.local.folders import PathLike
from agenthost.policy.actions import as_line
from agenthost.state.events import Decided
from agenthost.state.session_state import SessionState
from agenthost.state.turn import ToolCall
from libacp import RpcError
from libacp import schema as s
from libacp.toolkit import mask_strings

VERSION = 1

log = logging.getLogger("agenthost")


class Audit:
    """A file to append to, as a context manager. Several processes may share one."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()

    def __enter__(self) -> Self:
        try:
            self._file = open(self.path, "ab", buffering=0, opener=_private)
        except OSError as error:
            problem = f"cannot append to the audit file {self.path}: {error.strerror}"
            raise BadRequest(f"{problem}; name another") from error
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _append(self, entry: dict[str, Any]) -> None:
        line = memoryview(json.dumps(entry).encode() + b"\n")
        while line:
            line = line[self._file.write(line) :]


@dataclass(frozen=True)
class Trail:
    """Writes one connection's entries to the audit file, if there is one.

    If a prompt or a decision cannot be written, this raises `RpcError`, so that the request fails
    rather than going ahead with no entry.
    """

    audit: Audit | None
    launch: Launch
    client: str

    def prompt(self, state: SessionState, params: Any) -> None:
        blocks = items(members(params).get("prompt"))
        said = [text(block, "text") for block in blocks if text(block, "type") == "text"]
        others = [text(block, "type") for block in blocks if text(block, "type") != "text"]
        cwd = str(state.folders.cwd)
        self._write("prompt", state.id, cwd=cwd, text="\n".join(said), attachments=others)

    def decision(self, state: SessionState, event: Decided) -> None:
        by = "client" if event.by_person else "policy"
        self._write("decision", state.id, **event.permission.as_json(), by=by)

    def tool_call(self, state: SessionState, call: ToolCall, *, unasked: bool) -> None:
        if self.audit is None:
            return
        action = read_call(call, state.folders.cwd).action
        # The call has already happened, so there is no request to fail. `_write` logs the error.
        with suppress(RpcError):
            self._write(
                "tool_call",
                state.id,
                tool_call_id=call.id,
                title=call.title,
                kind=action.kind,
                status=call.status,
                paths=[str(path) for path in action.paths],
                command=None if action.command is None else as_line(action.command),
                unasked=unasked,
            )

    def _write(self, event: str, session_id: str, **fields: Any) -> None:
        if self.audit is None:
            return
        entry = {
            "version": VERSION,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "type": event,
            "agent": self.launch.agent.name,
            "client": self.client,
            "session_id": session_id,
        }
        entry |= {
            name: mask_strings(value, self.launch.secrets.scrub) for name, value in fields.items()
        }
        try:
            self.audit._append(entry)
        except OSError as error:
            log.error("cannot write to the audit file %s: %s", self.audit.path, error.strerror)
            problem = f"The server cannot write its audit file: {error.strerror}"
            raise RpcError(s.ErrorCode.INTERNAL_ERROR, problem) from error


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
