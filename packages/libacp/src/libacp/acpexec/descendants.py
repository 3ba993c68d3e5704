"""Finds what a process has started, wherever it went.

`undertaker.py` imports this as a top-level module, so it imports nothing of libacp's.
"""

import os
import resource
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

# Holds one token for each tree that a process belongs to: trees nest when an agent is a host too.
MARKER = "ACP_PROCESS_TREES"
# Marks a lifeline. When an agent is a host too, its lifelines must survive it to tidy up after it.
SPARED = "ACP_LIFELINE"
HAS_PROC = sys.platform == "linux"

_RLIMIT_LOCKS = 10
_stamping = threading.Lock()


class Status(NamedTuple):
    alive: bool
    parent: int
    session: int
    started: float


def mark(env: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """An environment with a new token, and that token."""
    token = os.urandom(8).hex()
    inherited = env.get(MARKER) or os.environ.get(MARKER, "")
    return {**env, MARKER: f"{inherited} {token}".strip()}, token


@contextmanager
def stamping(token: str) -> Iterator[None]:
    """Mark a process that starts in the block a second time, where the system allows it.

    After `(env -i setsid daemon &)`, the daemon has neither our variable, nor our session, nor a
    parent. It still has our resource limits, and Linux has one that it has not enforced since
    2.4: the number of file locks. So that limit is set to a huge number taken from the token.
    We set our own for a moment, as a `preexec_fn` would make each start copy this process.
    """
    with _stamping, ExitStack() as undo:
        if HAS_PROC:
            with suppress(OSError, ValueError):
                before = resource.prlimit(0, _RLIMIT_LOCKS, _limits_of(token))
                undo.callback(resource.prlimit, 0, _RLIMIT_LOCKS, before)
        yield


def _limits_of(token: str) -> tuple[int, int]:
    return int(token[:15], 16), resource.RLIM_INFINITY


class Descendants:
    """A session leader, its descendants, and each process that inherited its token."""

    def __init__(self, root: int | None, token: str) -> None:
        self._root = root
        self._token = token
        self._system = _Proc() if HAS_PROC else _Psutil()
        status = self._system.status(root) if root else None
        self._born = status.started if status else 0
        # With its start time, a pid names one process for good.
        self._known: dict[int, float] = {}
        self.blind = False
        """Whether the last search could not be made, as when no descriptor is left."""

    def search(self) -> list[int]:
        """The living members. They are remembered, so one that later loses its parent is kept."""
        try:
            pids, self.blind = self._system.pids(), False
        except OSError:
            self.blind = True
            return []
        candidates = {
            pid: status
            for pid in pids
            if (status := self._system.status(pid))
            and status.alive
            and status.started >= self._born
        }
        environments = {pid: self._system.environment(pid) for pid in candidates}
        members, children = [], defaultdict(list)
        for pid, status in candidates.items():
            if f"{SPARED}=".encode() not in environments[pid]:
                children[status.parent].append(pid)
                if self._belongs(pid, status, environments[pid]):
                    members.append(pid)
        for pid in members:
            members += children.pop(pid, ())
        self._known = {pid: candidates[pid].started for pid in members}
        return list(self._known)

    def any_alive(self) -> bool:
        """Whether a member that the last search found still lives."""
        return any(
            (status := self._system.status(pid)) and status.alive and status.started == started
            for pid, started in self._known.items()
        )

    def _belongs(self, pid: int, status: Status, environment: bytes) -> bool:
        return (
            status.session == self._root
            or self._known.get(pid) == status.started
            or self._token.encode() in environment
            or self._is_stamped_orphan(pid, status.parent)
        )

    def _is_stamped_orphan(self, pid: int, parent: int) -> bool:
        """What another thread started during `stamping` has the stamp too, but is still our child.

        As process 1 of a container we adopt the orphans as well, and cannot tell the two apart.
        """
        is_stamped = self._system.is_stamped
        is_ours = parent == os.getpid() != 1
        return is_stamped(pid, self._token) and not (is_ours or is_stamped(parent, self._token))


class _Proc:
    def pids(self) -> list[int]:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208

    def status(self, pid: int) -> Status | None:
        # The command's name comes first, in brackets, and may hold anything.
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split(maxsplit=20)
        if not fields:
            return None
        return Status(fields[0] not in b"ZX", int(fields[1]), int(fields[3]), int(fields[19]))

    def environment(self, pid: int) -> bytes:
        return _read(f"/proc/{pid}/environ")

    def is_stamped(self, pid: int, token: str) -> bool:
        with suppress(OSError, ValueError):
            return resource.prlimit(pid, _RLIMIT_LOCKS) == _limits_of(token)
        return False


class _Psutil:
    """The same facts where there is no /proc, as on macOS."""

    def __init__(self) -> None:
        import psutil

        self._psutil = psutil

    def pids(self) -> list[int]:
        return self._psutil.pids()

    def status(self, pid: int) -> Status | None:
        with suppress(self._psutil.Error, OSError):
            process = self._psutil.Process(pid)
            alive = process.status() != self._psutil.STATUS_ZOMBIE
            return Status(alive, process.ppid(), os.getsid(pid), process.create_time())
        return None

    def environment(self, pid: int) -> bytes:
        with suppress(self._psutil.Error, OSError):
            variables = self._psutil.Process(pid).environ()
            return os.fsencode("\0".join(map("=".join, variables.items())))
        return b""

    def is_stamped(self, pid: int, token: str) -> bool:
        return False


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()
    except OSError:
        return b""
