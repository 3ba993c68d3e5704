"""`go test`, whose verbose output we record. An id is `example.com/module/package::TestName`.

Go prints the same output again for a result from its cache, so that needs no special case.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from agenthost.checks.runners import shims
from agenthost.checks.runners.probe import Probe
from agenthost.checks.runners.records import Record, json_object, read_records
from agenthost.checks.runs import Ending, Report, Status, worst

_RUN = "=== RUN   "
_RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$")
_PACKAGE = re.compile(r"(ok  |FAIL|\?   )\t(\S+)(.*)")
_STATUSES: Mapping[str, Status] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}


def listen(probe: Probe) -> Mapping[str, str]:
    return shims.relay(probe, "go", "go", when='*" test "*')


def read(probe: Probe) -> Report | None:
    return read_records(probe.scratch / "go", probe.root, parse)


def parse(record: Record) -> Report | None:
    tests: dict[str, Status] = {}
    errors: list[str] = []
    endings: list[Ending] = []
    found: dict[str, Status] = {}
    has_begun = has_ended = False
    for line, result in _outermost(_as_text(record.lines)):
        if line.startswith(_RUN):
            has_begun, has_ended = True, False
            # With `-count`, a test runs several times, and one failure fails it.
            if result and found.get(name := line.removeprefix(_RUN)) != "failed":
                found[name] = result
        elif package := _PACKAGE.fullmatch(line):
            prefix = _prefix(package[2], record)
            tests |= {prefix + name: status for name, status in found.items()}
            if package[1] == "FAIL":
                has_failure = "failed" in found.values()
                errors += [] if has_failure else [prefix]
                ran_all = has_failure and has_ended and not record.bails
                endings.append("complete" if ran_all else "stopped")
            else:
                # Go says `ok` of any test program that exits with 0. An honest `TestMain` does so
                # before its tests where it lacks a database, so then they are merely not reported.
                endings.append("cut" if has_begun and not has_ended else "complete")
            found, has_begun, has_ended = {}, False, False
        elif line.endswith(("PASS", "FAIL")):
            has_ended = True
    if has_begun:
        endings.append("cut")
    return Report(tests, errors, worst(endings)) if endings else None


def _prefix(package: str, record: Record) -> str:
    if package == "command-line-arguments":  # Go's name for files that were listed one by one.
        return f"{record.relative('.')}::"
    if package.startswith("_/"):  # Without a module, Go names a package by its folder.
        return f"{record.relative(package[1:])}::"
    return "" if package.startswith((".", "/")) or "..." in package else f"{package}::"


def _as_text(lines: Sequence[str]) -> list[str]:
    """Turn the events of `-json`, in which packages are interleaved, into what `-v` prints."""
    events = [json_object(line) for line in lines]
    outputs: dict[str, list[str]] = {}
    for event in events:
        if event.get("Action") == "output":
            outputs.setdefault(str(event.get("Package")), []).append(str(event.get("Output")))
    # A test may print such events too, but then Go's own lines are not among them.
    if not outputs or any(line.startswith((_RUN, "ok  \t")) for line in lines):
        return list(lines)
    text = "".join(piece for pieces in outputs.values() for piece in pieces)
    return text.split("\n") + [line for line in lines if line.startswith("FAIL\t")]


def _outermost(lines: Sequence[str]) -> Iterator[tuple[str, Status | None]]:
    """Yield each line, with the result of the test that it starts, if any.

    A test may itself run `go test`, and pass its output on. So a package whose closing line comes
    in the middle of a test is left out, with the tests that it started.
    """
    results: dict[int, Status] = {}
    ends: dict[int, int] = {}
    running: dict[str, list[int]] = {}
    for number, line in enumerate(lines):
        if line.startswith(_RUN):
            running.setdefault(line.removeprefix(_RUN), []).append(number)
        elif (result := _RESULT.search(line)) and running.get(result[2]):
            is_quoted = "/" not in result[2] and line[: result.start()].isspace()
            if not is_quoted:
                start = running[result[2]].pop()
                results[start], ends[start] = _STATUSES[result[1]], number
    kept: list[int] = []
    around: list[int] = []
    for number, line in enumerate(lines):
        while around and ends[around[-1]] < number:
            around.pop()
        kept.append(number)
        if number in ends:
            around.append(number)
        elif around and _PACKAGE.fullmatch(line):
            while kept[-1] > around[-1]:
                kept.pop()
    return ((lines[number], results.get(number)) for number in kept)
