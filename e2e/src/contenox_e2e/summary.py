"""The end of a test run: which peers ran, and which were skipped."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import pytest

from .wire import SCHEMA_PATH

# Tests note their peers in their reports, which reach the main process under xdist too.
PEER_PROPERTY = "peer"


def peer_summary(reports_by_outcome: Mapping[str, Sequence[pytest.TestReport]]) -> Iterator[str]:
    outcomes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    skip_reasons: dict[str, str] = {}
    for outcome in ("passed", "failed", "error", "xfailed", "skipped"):
        for report in reports_by_outcome.get(outcome, []):
            properties = getattr(report, "user_properties", [])  # A collection report has none.
            for peer in {str(value) for key, value in properties if key == PEER_PROPERTY}:
                if outcome == "skipped" and isinstance(report.longrepr, tuple):
                    skip_reasons[peer] = report.longrepr[2].removeprefix("Skipped: ")
                else:
                    outcomes[peer][outcome] += 1
    for peer, counts in sorted(outcomes.items()):
        yield f"ran      {peer}: " + ", ".join(f"{n} {outcome}" for outcome, n in counts.items())
    for peer in sorted(skip_reasons.keys() - outcomes.keys()):
        yield f"skipped  {peer}: {skip_reasons[peer]}"
    if outcomes and not SCHEMA_PATH.exists():
        yield "No frame was held to the JSON Schema. `just fetch-schema` gets it, with npm."
