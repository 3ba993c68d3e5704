"""Runs checks, and turns their outcomes into a report."""

from collections.abc import Iterable
from typing import Any

from libacp.masking import log_masker
from libacp.report.checks import Broken, Check, Skip
from libacp.report.examiner import Examiner
from libacp.report.results import Report, Result, Role, Status
from libacp.report.traffic import Traffic

_DETAIL_END = 400
_NAME_CHARACTERS = 200
_WORST_FIRST = ("fail", "warn", "pass", "skip")


class Scorecard:
    """Keeps the outcome of each probe, and runs the audits when a report is wanted."""

    def __init__(
        self, role: Role, probes: Iterable[Check[Any]], audits: Iterable[Check[Traffic]]
    ) -> None:
        self._role = role
        self._probes = list(probes)
        self._audits = list(audits)
        self._results: dict[str, Result] = {}

    async def probe(self, probes: Iterable[Check[Any]], exam: Examiner) -> None:
        for check in probes:
            outcome: Broken | Skip | None = None
            try:
                if exam.over:
                    raise Skip(f"not reached: {exam.over.partition(';')[0]}")
                await check.run(exam)
            except (Broken, Skip) as raised:
                outcome = raised
            except OSError as error:
                outcome = Skip(f"could not be set up: {error}")
            self._results[check.id] = result_of(check, outcome)

    def report(self, peer: str, wires: list[Traffic], unreached: str) -> Report:
        """The grade so far. `unreached` says why the other probes have not run."""
        skip = Skip(f"not reached: {unreached}")
        results = [_audit(check, wires) for check in self._audits]
        results += [self._results.get(c.id) or result_of(c, skip) for c in self._probes]
        results.sort(key=lambda result: result.id.partition(".")[0])
        return Report(self._role, _printable(log_masker(_NAME_CHARACTERS)(peer)), results)


def result_of(check: Check[Any], outcome: Broken | Skip | None) -> Result:
    status: Status = "pass" if outcome is None else "skip"
    frame = None
    if isinstance(outcome, Broken):
        status = "fail" if check.level == "must" and not outcome.doubtful else "warn"
        frame = None if outcome.frame is None else _printable(outcome.frame.shown())
    detail = check.rule if outcome is None else _detail(str(outcome))
    return Result(check.id, status, detail, check.level, check.rule, check.spec, frame)


def _audit(check: Check[Traffic], wires: list[Traffic]) -> Result:
    """Broken if on any connection; otherwise passed if on any."""
    results = []
    for wire in wires:
        try:
            check.run(wire)
        except (Broken, Skip) as outcome:
            results.append(result_of(check, outcome))
        else:
            results.append(result_of(check, None))
    return min(results, key=lambda result: _WORST_FIRST.index(result.status))


def _detail(problem: str) -> str:
    detail = " ".join(log_masker(2 * len(problem))(problem).split())
    if len(detail) > 2 * _DETAIL_END:  # A dead agent's last words are at the end.
        detail = f"{detail[:_DETAIL_END]} … {detail[-_DETAIL_END:]}"
    return _printable(detail)


def _printable(text: str) -> str:
    """A peer's words must not steer a terminal, or make the XML ill-formed."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
