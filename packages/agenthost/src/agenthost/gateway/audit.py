"""The audit file: one JSON line for each prompt, tool call and decision."""

import json
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from agenthost.errors import BadRequest
from agenthost.launch.launcher import Launcher, PathLike
from libacp import RpcError
from libacp import schema as s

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
    """One connection's entries."""

    audit: Audit | None
    launcher: Launcher
    client: str

    def write(self, event: str, session_id: str, **fields: Any) -> None:
        """Raises `RpcError` if it cannot, so that what is not on record is not let through."""
        if self.audit is None:
            return
        entry = {
            "version": VERSION,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "type": event,
            "agent": self.launcher.agent.name,
            "client": self.client,
            "session_id": session_id,
        }
        entry |= {name: _masked(value, self.launcher.masked) for name, value in fields.items()}
        try:
            self.audit._append(entry)
        except OSError as error:
            log.error("cannot write to the audit file %s: %s", self.audit.path, error.strerror)
            problem = f"The gateway cannot write its audit file: {error.strerror}"
            raise RpcError(s.ErrorCode.INTERNAL_ERROR, problem) from error


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_masked(item, mask) for item in value]
    return mask(value) if isinstance(value, str) else value


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
