"""Who is using a named session: a job, which has it alone, or a keeper between two jobs.

A keeper holds a conversation's agent ready for the next prompt. It has no claim to the session:
whoever takes the session asks the keeper to stop, and the keeper then ends its agent.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from agentregistry.locks import exclusive, is_held
from agentregistry.names import check_name
from agentregistry.stop_pipes import StopPipe, open_stop_pipe, request_stop

YIELD_SECONDS = 5.0
_POLL_SECONDS = 0.02

_kept_here: set[Path] = set()


@contextmanager
def using(state: Path, name: str) -> Iterator[None]:
    """Fails at once if another job has the session. A keeper that is stuck is not waited out."""
    busy = f"the session {name!r} is in use by another process. Try again when that has ended."
    with exclusive(lock := _lock_of(state, name), busy):
        if lock not in _kept_here and is_kept(state, name):
            request_stop(lock.with_suffix(".stop"))
            deadline = time.monotonic() + YIELD_SECONDS
            while is_kept(state, name) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        yield


@contextmanager
def keeping(state: Path, name: str) -> Iterator[StopPipe]:
    """Be the session's keeper, or raise `ConflictError`."""
    lock = _lock_of(state, name)
    with (
        exclusive(lock.with_suffix(".kept"), "it is kept"),
        open_stop_pipe(lock.with_suffix(".stop")) as stop_pipe,
    ):
        _kept_here.add(lock)
        try:
            yield stop_pipe
        finally:
            _kept_here.remove(lock)


def is_kept(state: Path, name: str) -> bool:
    return is_held(_lock_of(state, name).with_suffix(".kept"))


def _lock_of(state: Path, name: str) -> Path:
    return state / "locks" / sha256(check_name(name).encode()).hexdigest()
