"""The outcome of a run, as a table, as JSON and as JUnit XML."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, get_args

from libacp.report.junit import TestCase, junit_xml

Role = Literal["agent", "client"]
Status = Literal["pass", "fail", "warn", "skip"]
# The spec's two keywords, a rule that it states with neither, and a point that it leaves open.
Level = Literal["must", "should", "stated", "unsettled"]

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Result:
    """How one check went. `detail` and `frame` are one line each, of printable characters."""

    id: str
    status: Status
    detail: str
    level: Level
    rule: str
    spec: str
    frame: str | None


@dataclass(frozen=True)
class Report:
    """The grade of one peer. `peer` is the name and version that it gave, if any.

    A peer that never gets as far as most checks breaks no rule, but has not passed either. Then
    `ungraded` says why. In a `strict` report, a warning counts as a failure.
    """

    role: Role
    peer: str
    results: list[Result]
    ungraded: str | None = None
    strict: bool = False

    def having(self, status: Status) -> list[str]:
        """The ids of the checks with this status."""
        return [result.id for result in self.results if result.status == status]

    @property
    def outcome(self) -> Literal["passed", "failed", "ungraded"]:
        """The report in a word. A broken `must` fails a peer even if it is also ungraded."""
        if self.having("fail"):
            return "failed"
        if self.ungraded:
            return "ungraded"
        return "failed" if self.strict and self.having("warn") else "passed"

    @property
    def counts(self) -> dict[Status, int]:
        """How many checks have each status."""
        counted = Counter(result.status for result in self.results)
        return {status: counted[status] for status in get_args(Status)}

    @property
    def summary(self) -> str:
        """The peer's name and the counts, in one line."""
        counts = ", ".join(f"{count} {status}" for status, count in self.counts.items())
        return f"{self._name}: {counts}"

    @property
    def _name(self) -> str:
        return self.peer or f"The {self.role}"

    def table(self) -> str:
        """A line for each check, with the evidence under each that failed or warned."""
        width = max(len(result.id) for result in self.results)
        lines = []
        for result in self.results:
            broken = result.status in ("fail", "warn")
            status = result.status.upper() if broken else result.status
            lines.append(f"{status}  {result.id:{width}}  {result.detail}")
            if broken:
                lines += [f"        {line}" for line in _evidence(result)]
        lines += ["", self.summary]
        if self.ungraded:
            lines.append(f"It could not be graded: {self.ungraded}")
        return "\n".join(lines)

    def as_json(self) -> dict[str, Any]:
        """The report as plain JSON. It has the key `ungraded` only if the peer was."""
        checks = [asdict(result) for result in self.results]
        head = {"version": _FORMAT_VERSION, "role": self.role, "peer": self.peer}
        if self.ungraded:
            head["ungraded"] = self.ungraded
        return {**head, "counts": self.counts, "checks": checks}

    def junit(self) -> str:
        """The report as JUnit XML. A peer that could not be graded gets one more test, in error."""
        cases = list(map(self._test_case, self.results))
        if self.ungraded:
            cases.append(TestCase(f"acp.{self.role}", "graded", self.ungraded, could_not_run=True))
        return junit_xml({self._name: cases})

    def _test_case(self, result: Result) -> TestCase:
        """JUnit has no warnings, so a warning is a test that passes with output, unless strict."""
        status = "fail" if self.strict and result.status == "warn" else result.status
        case, evidence = TestCase(f"acp.{self.role}", result.id), "\n".join(_evidence(result))
        return {
            "pass": case,
            "fail": replace(case, failure=result.detail, details=evidence),
            "warn": replace(case, details=f"warning: {result.detail}\n{evidence}"),
            "skip": replace(case, skipped=result.detail),
        }[status]


def _evidence(result: Result) -> list[str]:
    lines = [f"rule:  {result.rule} ({result.level})", f"spec:  {result.spec}"]
    return lines if result.frame is None else [*lines, f"frame: {result.frame}"]
