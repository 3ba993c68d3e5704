"""Finds the JUnit XML that Maven and Gradle write in each module's build folder."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from agenthost.checks.runners import junit
from agenthost.checks.runners.probe import Probe
from agenthost.checks.runners.records import numbered
from agenthost.checks.runners.report_files import files_below
from agenthost.checks.runs import Report, worst

# A project in one of these is a test's fixture, or a dependency.
_NOT_MODULES = {"src", "target", "build", "node_modules"}
# How many levels of folders without a build file may lie above a module. Every check pays for this
# search, whatever its language.
_DEEPEST_GAP = 2


def note_start(probe: Probe) -> None:
    """Note when the run begins, to tell its reports from older ones.

    Files get their times from a coarser clock than ours, so we take the time of a new file.
    """
    (probe.scratch / "start").touch()


def written_below(folder: Path, probe: Probe) -> list[Path]:
    """Return the files that this run wrote, and none that an earlier build left there."""
    found = []
    with suppress(OSError):
        start = (probe.scratch / "start").lstat().st_mtime_ns
        for path in files_below(folder):
            status = path.lstat()
            # An old file may be dated in the future, or have been copied up into an overlay.
            if min(status.st_mtime_ns, status.st_ctime_ns) > start:
                found.append(path)
    return found


def modules(probe: Probe, build_files: Collection[str], output: str) -> Iterator[tuple[str, Path]]:
    """Yield the folders with a build file or an `output` folder, each with its name in ids."""
    root = probe.files.resolve()
    start = root / probe.cwd.relative_to(probe.root) if probe.root in probe.cwd.parents else root
    left, seen = [(root, 0), (start, 0)], set()
    while left:
        folder, gap = left.pop()
        if folder in seen:
            continue
        seen.add(folder)
        try:
            with os.scandir(folder) as entries:
                is_folder = {each.name: each.is_dir(follow_symlinks=False) for each in entries}
        except OSError:
            continue
        is_module = any(name in is_folder for name in build_files)
        if is_module or is_folder.get(output):
            yield "" if folder == root else f"{folder.relative_to(root)}/", folder
        if is_module or gap < _DEEPEST_GAP:
            names = (name for name in is_folder if is_folder[name] and name not in _NOT_MODULES)
            gap = 0 if is_module else gap + 1
            left += [(folder / name, gap) for name in sorted(names) if not name.startswith(".")]


def report_of(
    files: Mapping[str, Sequence[Path]], *, has_more: bool, is_broken: bool
) -> Report | None:
    """Read XML files, which are grouped by the text with which their tests' ids are to begin.

    `has_more` says that some module with tests has no report: after a failure, it was not reached.
    `is_broken` says that something did not compile.
    """
    reports = {name: report for name in sorted(files) if (report := junit.read_files(files[name]))}
    if not reports and not is_broken:
        return None
    tests = numbered((at + id, s) for at, each in reports.items() for id, s in each.tests.items())
    endings = [report.ending for report in reports.values()]
    if is_broken or (has_more and "failed" in tests.values()):
        endings.append("stopped")
    return Report(tests, [""] if is_broken else [], worst(endings))
