"""Finds what a process has started, wherever it went. Without /proc, it finds nothing."""

import os
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

# Holds one token for each tree that a process belongs to: trees nest when an agent is a host too.
MARKER = "ACP_PROCESS_TREES"


class Status(NamedTuple):
    alive: bool
    parent: int
    session: int
    started: int


def mark(env: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """An environment with a new token, and that token."""
    token = os.urandom(8).hex()
    inherited = env.get(MARKER) or os.environ.get(MARKER, "")
    return {**env, MARKER: f"{inherited} {token}".strip()}, token


class Descendants:
    """A session leader, its descendants, and each process that inherited its token."""

    def __init__(self, root: int | None, token: str) -> None:
        self._root = root
        self._token = token.encode()
        status = _status(root) if root else None
        self._born = status.started if status else 0
        # With its start time, a pid names one process for good.
        self._known: dict[int, int] = {}

    def search(self) -> list[int]:
        """The living members. They are remembered, so one that later loses its parent is kept."""
        candidates = {
            pid: status
            for pid in _pids()
            if (status := _status(pid)) and status.alive and status.started >= self._born
        }
        children = defaultdict(list)
        for pid, status in candidates.items():
            children[status.parent].append(pid)
        members = [pid for pid, status in candidates.items() if self._belongs(pid, status)]
        for pid in members:
            members += children.pop(pid, ())
        self._known = {pid: candidates[pid].started for pid in members}
        return list(self._known)

    def any_alive(self) -> bool:
        """Whether a member that the last search found still lives."""
        return any(
            (status := _status(pid)) and status.alive and status.started == started
            for pid, started in self._known.items()
        )

    def _belongs(self, pid: int, status: Status) -> bool:
        return (
            status.session == self._root
            or self._known.get(pid) == status.started
            or self._token in _read(f"/proc/{pid}/environ")
        )


def _pids() -> list[int]:
    try:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208
    except FileNotFoundError:
        return []


def _status(pid: int) -> Status | None:
    # The command's name comes first, in brackets, and may hold anything.
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split(maxsplit=20)
    if not fields:
        return None
    return Status(fields[0] not in b"ZX", int(fields[1]), int(fields[3]), int(fields[19]))


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()
    except OSError:
        return b""
