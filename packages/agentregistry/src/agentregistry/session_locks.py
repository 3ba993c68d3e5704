"""Who is using a named session: a job, which has it alone, or a keeper between two jobs.

A keeper holds a conversation's agent ready for the next prompt. It has no claim to the session:
whoever takes the session rings the keeper's bell, and the keeper then lets its agent go.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from agentregistry.bells import Bell, listening, ring
from agentregistry.locks import exclusive, is_held
from agentregistry.names import check_name

YIELD_SECONDS = 5.0
_POLL_SECONDS = 0.02

_kept_here: set[Path] = set()


@contextmanager
def using(state: Path, name: str) -> Iterator[None]:
    """Fails at once if another job has the session. A keeper that is stuck is not waited out."""
    busy = f"the session {name!r} is in use by another process. Try again when that has ended."
    with exclusive(lock := _lock_of(state, name), busy):
        if lock not in _kept_here and is_kept(state, name):
            ring(lock.with_suffix(".bell"))
            deadline = time.monotonic() + YIELD_SECONDS
            while is_kept(state, name) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        yield


@contextmanager
def keeping(state: Path, name: str) -> Iterator[Bell]:
    """Be the session's keeper, or raise `ConflictError`."""
    lock = _lock_of(state, name)
    with (
        exclusive(lock.with_suffix(".kept"), "it is kept"),
        listening(lock.with_suffix(".bell")) as bell,
    ):
        _kept_here.add(lock)
        try:
            yield bell
        finally:
            _kept_here.remove(lock)


def is_kept(state: Path, name: str) -> bool:
    return is_held(_lock_of(state, name).with_suffix(".kept"))


def _lock_of(state: Path, name: str) -> Path:
    return state / "locks" / sha256(check_name(name).encode()).hexdigest()
