"""Reads the journals that pytest and unittest have written through `in_python/journal.py`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import cast, get_args

from agenthost.checks.runners.probe import Probe
from agenthost.checks.runners.report_files import contents_of, files_below
from agenthost.checks.runs import Ending, Report, Status, worst

_STATUSES = get_args(Status)


def folder_of(probe: Probe, runner: str) -> Path:
    return probe.scratch / "python" / runner


def runs_of(probe: Probe, runner: str) -> Iterator[Iterator[tuple[str, str]]]:
    """Yield the entries of each run of the runner, in the order in which the runs began."""
    for content in contents_of(files_below(folder_of(probe, runner))):
        yield _entries_in(content or b"")


def read(probe: Probe, runner: str) -> Report | None:
    tests: dict[str, Status] = {}
    errors: dict[str, None] = {}
    endings: set[Ending] = set()
    names = _Names(probe)
    for entries in runs_of(probe, runner):
        ending: Ending = "cut"
        for word, text in entries:
            if word in _STATUSES:
                tests[name := names.of(text)] = cast(Status, word)
                errors.pop(name.partition("::")[0], None)  # A later run could load the module.
            elif word == "error":
                errors[names.of(text)] = None
            elif word == "end" and text in get_args(Ending):
                ending = cast(Ending, text)
        endings.add(ending)
    return Report(tests, list(errors), worst(endings)) if endings else None


def _entries_in(content: bytes) -> Iterator[tuple[str, str]]:
    # A last line without its end was being written as the process died.
    for line in content.split(b"\n")[:-1]:
        word, _, text = line.partition(b" ")
        try:
            # A test's name may hold a lone surrogate, which could be neither printed nor stored.
            decoded = text.decode("unicode_escape").encode(errors="backslashreplace").decode()
        except (ValueError, DeprecationWarning):
            continue
        yield word.decode("latin-1"), decoded


class _Names:
    """Takes the tree's own path out of ids. A file is named from where the line starts."""

    def __init__(self, probe: Probe) -> None:
        self._root, self._cwd = str(probe.root), probe.cwd
        self._files: dict[str, str] = {}

    def of(self, text: str) -> str:
        file, separator, rest = text.partition("::")
        if file.startswith(f"{self._root}/"):
            if file not in self._files:
                relative = os.path.relpath(file, self._cwd) + "/" * file.endswith("/")
                self._files[file] = relative.removeprefix("./")
            text = self._files[file] + separator + rest
        return text.replace(f"{self._root}/", "").replace(self._root, ".")
