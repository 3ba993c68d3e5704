"""ctest, whose output we record. An id is `build::name`, with the folder in which it ran.

Its log file would be simpler to find, but that says of a skipped test that it has passed.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from agenthost.checks.runners import shims
from agenthost.checks.runners.probe import Probe
from agenthost.checks.runners.records import Record, in_turn, numbered, read_records
from agenthost.checks.runs import Ending, Report, Status

_START = "Test project "
_RESULT = re.compile(r" *+(?:\d++/(\d{1,9}) ++)?Test ++#(\d{1,9}): (.*) [\d.]++ sec")
_END = re.compile(r"\d+% tests passed|No tests were found")
_SKIPPED = ("Skipped", "Not Run (Disabled)")


def listen(probe: Probe) -> Mapping[str, str]:
    variables = shims.relay(probe, "ctest", "ctest", when="*")
    variables |= shims.relay(probe, "cmake", "ctest", when="*")
    if (probe.files / "CMakeLists.txt").is_file():
        for program in ("make", "ninja"):
            variables |= shims.relay(probe, program, "ctest", when='*" test "* | *" check "*')
    return variables


def read(probe: Probe) -> Report | None:
    return read_records(probe.scratch / "ctest", probe.root, parse)


def parse(record: Record) -> Report | None:
    """Read each run of ctest in the record. A makefile may start several.

    A test may print a whole run of its own, so only the runs at a `depth` of 1 count.
    """
    reports: list[Report] = []
    tests: dict[int, tuple[str, Status]] = {}
    depth, total, prefix = 0, 0, ""
    for line in record.lines:
        if line.startswith(_START):
            if (depth := depth + 1) == 1:
                tests, total, prefix = {}, 0, _prefix(line.removeprefix(_START), record)
        elif depth and line.startswith("Total Tests: "):  # `ctest -N` only lists them.
            depth -= 1
        elif depth and _END.match(line):
            if (depth := depth - 1) == 0:
                reports.append(_report(tests, "stopped" if len(tests) < total else "complete"))
        elif depth == 1 and (result := _RESULT.fullmatch(line)):
            total = int(result[1] or total)
            name, status = _name_and_status(result[3].rstrip())
            tests[int(result[2])] = prefix + name, status
    if depth:
        reports.append(_report(tests, "cut"))
    return in_turn(reports)


def _report(tests: Mapping[int, tuple[str, Status]], ending: Ending) -> Report:
    return Report(numbered(tests[number] for number in sorted(tests)), [], ending)


def _prefix(folder: str, record: Record) -> str:
    """A build folder outside the project may have another name in each run."""
    return f"{record.relative(folder)}::" if Path(folder).is_relative_to(record.root) else ""


def _name_and_status(text: str) -> tuple[str, Status]:
    """Take apart `adds .....   Passed` or `adds .....***Failed`."""
    if text.endswith(".   Passed"):
        return text.removesuffix("   Passed").rstrip(".").rstrip(), "passed"
    name, _, outcome = text.partition(".***")
    return name.rstrip(".").rstrip(), "skipped" if outcome.startswith(_SKIPPED) else "failed"
