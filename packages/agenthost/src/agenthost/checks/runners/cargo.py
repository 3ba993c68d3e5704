"""`cargo test`, whose output we record. An id is `src/lib.rs::module::test`.

The path is that of the test binary's main source file, or of the file that holds a doctest.
"""

import re
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile

from agenthost.checks.runners import shims
from agenthost.checks.runners.probe import Probe
from agenthost.checks.runners.records import Record, numbered, read_records
from agenthost.checks.runs import Ending, Report, Status

# Our relay writes this in place of the line with which cargo announces a test binary.
_SOURCE = "\0Running "
_START = re.compile(r"running (\d{1,9}) tests?")
_END = re.compile(r"test result: \w+\. (\d{1,9}) passed; (\d{1,9}) failed; (\d{1,9}) ignored;")
_LINE_NUMBER = re.compile(r" ?\(line (\d{1,9})\)")
# These stay in the id: a doctest that is now only compiled is not the one that ran before.
_DOCTEST_MODES = (" - compile", " - compile fail")
_NOT_BUILT = ("error: could not compile ", "error: failed to run custom build command ")
_GAVE_UP = ("error: test failed", "error: doctest failed")


@dataclass
class _Binary:
    """What one test program has printed, from `running 3 tests` to `test result`."""

    size: int
    source: str
    lines: list[str] = field(default_factory=list)
    has_ended: bool = False


def listen(probe: Probe) -> Mapping[str, str]:
    return shims.relay(probe, "cargo", "cargo", when='*" test "* | *" t "*')


def read(probe: Probe) -> Report | None:
    return read_records(probe.scratch / "cargo", probe.root, parse)


def parse(record: Record) -> Report | None:
    binaries = _binaries(record)
    if not binaries:
        is_broken = any(line.startswith(_NOT_BUILT) for line in record.lines)
        return Report({}, [""], "stopped") if is_broken else None
    found: list[tuple[int, str, Status]] = []
    for binary in binaries:
        results = _results(binary)
        if binary.size and binary.has_ended and not results:
            return None  # It printed them in another format, such as `--format terse`.
        found += [(*_identify(name, binary, record), status) for name, status in results.items()]
    # Doctests of one item differ only by their lines, and end in any order.
    found.sort(key=lambda each: each[0])
    ending: Ending = "complete"
    if not all(binary.has_ended for binary in binaries):
        ending = "cut"
    elif record.bails and any(line.startswith(_GAVE_UP) for line in record.lines[-20:]):
        ending = "stopped"
    return Report(numbered((test, status) for _, test, status in found), [], ending)


def _binaries(record: Record) -> list[_Binary]:
    """Split the output by test program.

    A test may pass on the output of tests that it runs, which begin and end inside its own program.
    And cargo announces a program on stderr, so that line may reach us after the program's output.
    """
    found: list[_Binary] = []
    unended: list[_Binary] = []
    sizes: Counter[int] = Counter()
    unnamed: deque[_Binary] = deque()
    source = ""
    for line in record.lines:
        if line.startswith(_SOURCE):
            source = record.relative(line.removeprefix(_SOURCE))
            if unnamed:
                unnamed.popleft().source, source = source, ""
        elif start := _START.fullmatch(line):
            found.append(_Binary(int(start[1]), source))
            unnamed.extend([] if source else found[-1:])
            source = ""
            unended.append(found[-1])
            sizes[found[-1].size] += 1
        elif (end := _END.match(line)) and sizes[size := sum(map(int, end.groups()))]:
            while unended[-1].size != size:
                sizes[unended.pop().size] -= 1
            sizes[size] -= 1
            ended = unended.pop()
            ended.has_ended = True
            while found[-1] is not ended:
                inner = found.pop()
                if unnamed and unnamed[-1] is inner:
                    unnamed.pop()
        elif unended:
            unended[-1].lines.append(line)
    return found


def _results(binary: _Binary) -> dict[str, Status]:
    """The status of each test of one program.

    What a test prints may come between its name and its outcome, or before both, and so hide the
    outcome. So once the program has ended, a test has passed unless its list of failures has it.
    """
    results: dict[str, Status] = {}
    for line in takewhile(lambda line: line not in ("failures:", "successes:"), binary.lines):
        before, dots, outcome = line.partition(" ... ")
        if dots and (name := before.partition("test ")[2].removesuffix(" - should panic")):
            if outcome.startswith("ignored"):
                results[name] = "skipped"
            elif outcome.startswith("FAILED"):
                results[name] = "failed"
            elif outcome == "ok" or binary.has_ended:
                results[name] = "passed"
    if results and binary.has_ended and "failures:" in binary.lines:
        for line in takewhile(lambda line: line != "failures:", reversed(binary.lines)):
            if line.startswith("    ") and (name := line[4:]):
                mode = next((each for each in _DOCTEST_MODES if name + each in results), "")
                results[name + mode] = "failed"
    return results


def _identify(name: str, binary: _Binary, record: Record) -> tuple[int, str]:
    """Return a doctest's line or else 0, and the test's id."""
    path, _, item = name.partition(" - ")
    if not (line := _LINE_NUMBER.search(item)):
        return 0, f"{binary.source}::{name}"
    words = ["doctest", *_LINE_NUMBER.sub("", item).split()]
    return int(line[1]), f"{record.relative(path)}::{' '.join(words)}"
