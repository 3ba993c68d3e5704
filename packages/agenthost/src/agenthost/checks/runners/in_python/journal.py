"""Writes down what a runner does, as it happens, so that a process that exits early leaves a trace.

Each run of a runner has one file, which `journals.py` reads. A line is a word, a space and a text.

Only the outermost runner writes. A project's tests may start a runner of their own on tests that
are meant to fail. So each Python process adds a name for itself to a variable that its children
inherit, and keeps a file of that name while its runner is at work.
"""

from __future__ import annotations

import os
from time import time_ns

ANCESTORS = "CONTENOX_PYTHON_ANCESTORS"
# Set while any runner is at work, in any language, so that one which its tests start stays silent.
IN_RUNNER = "CONTENOX_IN_RUNNER"

_folder = ""
_processes: list[str] = []
"""The names of the Python processes from the check's first one down to this one."""
_current: Journal | None = None


def join(folder: str) -> None:
    """Let this process write to `folder`, unless its parent has withheld our variable from it."""
    global _folder
    if ANCESTORS in os.environ:
        _folder = folder
        _processes[:] = [*os.environ[ANCESTORS].split(), os.urandom(6).hex()]
        os.environ[ANCESTORS] = " ".join(_processes)


def is_outermost() -> bool:
    """Whether a runner that started now would be the check's own, and not a test's."""
    if _current or not _processes:
        return False
    return not any(os.path.exists(_marker(name)) for name in _processes)


def begin(runner: str) -> Journal | None:
    """Return the journal of a run that starts now, or None if it is not the outermost."""
    global _current
    if not is_outermost():
        return None
    if os.environ.get(IN_RUNNER):
        return None
    try:
        _current = Journal(runner)
    except OSError:
        return None
    os.environ[IN_RUNNER] = "1"
    return _current


def _marker(process: str) -> str:
    return os.path.join(_folder, "running", process)


class Journal:
    """The record of one run. The file is opened first, as tests may replace the file system."""

    def __init__(self, runner: str) -> None:
        self._pid = os.getpid()
        self._path = os.path.join(_folder, runner, f"{time_ns():020}-{_processes[-1]}")
        self._file = open(self._path, "ab", buffering=0)
        self._failed: set[str] = set()
        open(_marker(_processes[-1]), "wb").close()

    def write(self, word: str, text: str = "") -> None:
        try:
            self._file.write(b"%s %s\n" % (word.encode(), text.encode("unicode_escape")))
        except (OSError, ValueError):
            pass

    def note(self, test: str, status: str) -> None:
        """Within one run a failure stands: a test may go on to pass after a subtest has failed."""
        if test not in self._failed:
            self.write(status, test)
        if status == "failed":
            self._failed.add(test)

    def close(self, *, keep: bool = True) -> None:
        global _current
        if os.getpid() != self._pid:  # A test has forked, and the child is leaving.
            return
        _current = None
        os.environ.pop(IN_RUNNER, None)
        try:
            self._file.close()
            os.unlink(_marker(_processes[-1]))
            if not keep:
                os.unlink(self._path)
        except OSError:
            pass
