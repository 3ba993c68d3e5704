"""Reads the records that our hooks leave: one file for each start of a runner."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agenthost.checks.runners.report_files import contents_of, files_below
from agenthost.checks.runs import Report, Status, worst

_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_LONGEST_LINE = 64 * 1024


@dataclass(frozen=True)
class Record:
    """What one start of a runner has printed or reported."""

    lines: Sequence[str]
    root: Path
    """The project's root, as the runner saw it."""
    folder: str = ""
    """The folder to which the runner's own paths are relative."""
    bails: bool = False
    """Whether the runner was to give up at a failure."""

    def relative(self, path: str) -> str:
        """Return a path as it is in every copy of the project."""
        return os.path.relpath(os.path.join(self.root, self.folder, path), self.root)  # noqa: PTH118


def read_records(
    folder: Path, root: Path, parse: Callable[[Record], Report | None]
) -> Report | None:
    """Parse each record in `folder`, oldest first, and return them as one report."""
    reports = []
    for content in filter(None, contents_of(files_below(folder))):
        text = _COLOUR.sub("", content.decode(errors="replace"))
        first, *lines = (line[:_LONGEST_LINE].rstrip("\r") for line in text.split("\n"))
        facts = json_object(first)
        record = Record(lines, root, str(facts.get("folder", "")), bool(facts.get("bails")))
        if report := parse(record):
            tests = numbered((_tidy(test, root), status) for test, status in report.tests.items())
            reports.append(Report(tests, [_tidy(e, root) for e in report.errors], report.ending))
    return in_turn(reports)


def _tidy(name: str, root: Path) -> str:
    """A test may be named after a file by its full path, or hold half of a surrogate pair."""
    return name.replace(f"{root}/", "").encode(errors="backslashreplace").decode()


def json_object(line: str) -> Mapping[str, Any]:
    """Return the object on this line, or an empty one if it holds anything else."""
    if line.startswith("{"):
        with suppress(ValueError, RecursionError):
            return dict(json.loads(line))
    return {}


def numbered(tests: Iterable[tuple[str, Status]]) -> dict[str, Status]:
    """Tell tests of the same name apart, so that one's pass does not hide another's failure."""
    found: dict[str, Status] = {}
    counts: Counter[str] = Counter()
    for name, status in tests:
        unique = name
        while unique in found:
            counts[name] += 1
            unique = f"{name} #{counts[name] + 1}"
        found[unique] = status
    return found


def in_turn(reports: Sequence[Report]) -> Report | None:
    """Join the reports of successive runs. One whose tests all ran again no longer counts."""
    if not reports:
        return None
    later: set[str] = set()
    counted: list[Report] = []
    for report in reversed(reports):
        if not (report.tests and later.issuperset(report.tests)):
            counted.append(report)
        later.update(report.tests)
    return Report(
        {test: status for report in reports for test, status in report.tests.items()},
        list(dict.fromkeys(error for report in reversed(counted) for error in report.errors)),
        worst(report.ending for report in counted),
    )
