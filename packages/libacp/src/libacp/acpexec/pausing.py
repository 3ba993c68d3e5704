"""Ctrl-Z for process trees. Each is in a session of its own, which the terminal does not signal."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from libacp.acpexec.descendants import Descendants

_MOST_SEARCHES = 10

_running: set[Descendants] = set()


@contextmanager
def pausable(tree: Descendants) -> Iterator[None]:
    _running.add(tree)
    try:
        yield
    finally:
        _running.remove(tree)


@contextmanager
def trees_paused() -> Iterator[None]:
    """Every tree that this process has started stands still during the block."""
    stopped: list[int] = []
    try:
        # A member may start another just before it stops, which the next search finds.
        for _ in range(_MOST_SEARCHES):
            found = {pid for tree in list(_running) for pid in tree.search()}
            if not (new := sorted(found.difference(stopped))):
                break
            stopped += new
            _send(signal.SIGSTOP, new)
        yield
    finally:
        # Children first: a shell that woke to find its child stopped would give up waiting for it.
        _send(signal.SIGCONT, stopped[::-1])


def _send(number: int, pids: list[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
