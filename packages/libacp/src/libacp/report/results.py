"""The outcome of a run, as a table, as JSON and as JUnit XML."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, get_args
from xml.etree import ElementTree

from libacp.report.checks import Broken, Check, Skip
from libacp.report.transcript import Role

Status = Literal["pass", "fail", "warn", "skip"]

_FORMAT_VERSION = 1
_DETAIL_END = 400


@dataclass(frozen=True)
class Result:
    """How one check went. `detail` and `frame` are one line each, of printable characters."""

    check: Check[Any]
    status: Status
    detail: str
    frame: str | None = None

    @classmethod
    def of(cls, check: Check[Any], outcome: Broken | Skip | None) -> "Result":
        if outcome is None:
            return cls(check, "pass", check.rule)
        detail = " ".join(str(outcome).split())
        if len(detail) > 2 * _DETAIL_END:  # A dead agent's last words are at the end.
            detail = f"{detail[:_DETAIL_END]} … {detail[-_DETAIL_END:]}"
        detail = _printable(detail)
        if isinstance(outcome, Skip):
            return cls(check, "skip", detail)
        status: Status = "fail" if check.level == "must" and not outcome.doubtful else "warn"
        frame = None if outcome.frame is None else _printable(outcome.frame.shown())
        return cls(check, status, detail, frame)

    def evidence(self) -> list[str]:
        lines = [f"rule:  {self.check.rule} ({self.check.level})", f"spec:  {self.check.spec}"]
        return lines if self.frame is None else [*lines, f"frame: {self.frame}"]


@dataclass(frozen=True)
class Report:
    """The grade of one peer. `peer` is the name and version that it gave, if any."""

    role: Role
    peer: str
    results: list[Result]

    @property
    def counts(self) -> dict[Status, int]:
        counted = Counter(result.status for result in self.results)
        return {status: counted[status] for status in get_args(Status)}

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self.counts.items())
        return f"{self._name}: {counts}"

    @property
    def _name(self) -> str:
        return _printable(self.peer) or f"The {self.role}"

    def table(self) -> str:
        """A line for each check, with the evidence under each that failed or warned."""
        width = max(len(result.check.id) for result in self.results)
        lines = []
        for result in self.results:
            broken = result.status in ("fail", "warn")
            status = result.status.upper() if broken else result.status
            lines.append(f"{status}  {result.check.id:{width}}  {result.detail}")
            if broken:
                lines += [f"        {line}" for line in result.evidence()]
        return "\n".join([*lines, "", self.summary])

    def as_json(self) -> dict[str, Any]:
        checks = [
            {
                "id": result.check.id,
                "status": result.status,
                "detail": result.detail,
                "level": result.check.level,
                "rule": result.check.rule,
                "spec": result.check.spec,
                "frame": result.frame,
            }
            for result in self.results
        ]
        head = {"version": _FORMAT_VERSION, "role": self.role, "peer": self.peer}
        return {**head, "counts": self.counts, "checks": checks}

    def junit(self) -> str:
        """JUnit has no warnings, so a warning is a test that passes with output."""
        totals = {
            "tests": str(len(self.results)),
            "failures": str(self.counts["fail"]),
            "errors": "0",
            "skipped": str(self.counts["skip"]),
        }
        root = ElementTree.Element("testsuites", totals)
        suite = ElementTree.SubElement(root, "testsuite", totals, name=self._name)
        for result in self.results:
            names = {"classname": f"acp.{self.role}", "name": result.check.id}
            case = ElementTree.SubElement(suite, "testcase", names)
            evidence = "\n".join(result.evidence())
            if result.status == "fail":
                ElementTree.SubElement(case, "failure", message=result.detail).text = evidence
            elif result.status == "warn":
                output = ElementTree.SubElement(case, "system-out")
                output.text = f"warning: {result.detail}\n{evidence}"
            elif result.status == "skip":
                ElementTree.SubElement(case, "skipped", message=result.detail)
        ElementTree.indent(root)
        return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def _printable(text: str) -> str:
    """A peer's words must not steer a terminal, or make the XML ill-formed."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
