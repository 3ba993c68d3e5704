"""A batch's cells and totals in words. The terminal and the reports all use these."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from agenthost import BatchResult, Cell
from agenthost.batches.toolkit import Tally, tally
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.summary import files_changed
from contenoxcli.terminal.text import one_line, table

AGENT_HEADER = ("AGENT", "PASSED", "TIME", "TOKENS", "COST", "LINES")
_STATES = ("passed", "unchanged", "failed", "could not run", "cancelled", "skipped")
_STATES_UNDERWAY = ("running", "waiting")


def label(cell: Cell) -> str:
    attempt = f" #{cell.attempt}" if cell.attempt > 1 else ""
    return f"{one_line(cell.task, 100)} · {cell.agent}{attempt}"


def verdict(cell: Cell) -> str:
    if cell.state == "failed" and cell.error and cell.error.kind != cell.verdict:
        return f"{_state(cell)} ({cell.error.kind})"
    return cell.verdict if cell.verdict and cell.state in ("passed", "failed") else cell.state


def evidence(cell: Cell) -> str:
    """How many tests the patch has fixed, broken and so on."""
    return ", ".join(f"{count:,} {what}" for what, count in tally([cell]).tests.items())


def reason(cell: Cell) -> str:
    return advised(cell.error.message, cell.error.hint) if cell.error else ""


def changes(cell: Cell) -> str:
    if not (cell.job_id and (total := tally([cell])).files):
        return ""
    where = ", applied" * cell.applied + (f", on {cell.branch}" if cell.branch else "")
    return files_changed(total.files, total.lines_added, total.lines_removed) + where


def time_taken(cell: Cell) -> str:
    return duration(tally([cell]).seconds) if cell.job_id else ""


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"


def count_states(cells: Iterable[Cell]) -> str:
    counts = Counter(map(_state, cells))
    return ", ".join(
        f"{counts[state]:,} {state}" for state in (*_STATES, *_STATES_UNDERWAY) if counts[state]
    )


def cell_as_json(cell: Cell) -> dict[str, Any]:
    shown = cell.as_json()
    if shown["error"]:
        shown["error"]["message"] = reason(cell)
    return shown


def by_agent(result: BatchResult) -> dict[str, list[Cell]]:
    grouped = defaultdict(list)
    for cell in result.cells:
        grouped[cell.agent].append(cell)
    return grouped


def jobs_table(result: BatchResult) -> str:
    rows = [
        (c.task, c.agent, c.job_id or "", verdict(c), time_taken(c), changes(c), evidence(c))
        for c in result.cells
    ]
    header = ("TASK", "AGENT", "JOB", "VERDICT", "TIME", "CHANGES", "TESTS")
    width = len(header) - (not any(row[-1] for row in rows))
    return table(header[:width], [row[:width] for row in rows])


def agents_table(result: BatchResult) -> str:
    return table(AGENT_HEADER, agent_rows(result))


def agent_rows(result: BatchResult) -> list[Sequence[str]]:
    return [
        (agent, _passed(cells), *_totals(tally(cells))) for agent, cells in by_agent(result).items()
    ]


def next_steps(result: BatchResult, *, advise_applying: bool) -> Iterator[str]:
    for cell in result.cells:
        if cell.applied:
            yield f"Applied to {one_line(cell.task)}: {cell.agent}'s patch, job {cell.job_id}"
    with_patch = [cell.job_id for cell in result.cells if cell.ok and changes(cell)]
    has_landed = any(cell.applied or cell.branch for cell in result.cells)
    if with_patch and advise_applying and not has_landed:
        job_id = with_patch[0] if len(with_patch) == 1 else "JOB"
        yield f"To see a patch:  contenox job diff {job_id}"
        yield f"To apply it:     contenox job apply {job_id}"
        if result.name:
            yield f"To commit all:   contenox job commit --batch {result.name}"


def _state(cell: Cell) -> str:
    if cell.state == "failed" and cell.could_not_run:
        return "could not run"
    return "unchanged" if cell.ok and cell.verdict == "unchanged" else cell.state


def _passed(cells: Sequence[Cell]) -> str:
    """An agent's score, as in "3 of 4". Jobs that never got to try their task are counted apart."""
    others = [cell for cell in cells if _state(cell) in ("could not run", "cancelled", "skipped")]
    passed = f"{sum(_state(cell) == 'passed' for cell in cells):,} of {len(cells) - len(others):,}"
    return f"{passed} ({count_states(others)})" if others else passed


def _totals(total: Tally) -> tuple[str, str, str, str]:
    """The time, tokens, cost and lines of a table's row. A dash is for what was not reported."""
    costs = [f"{amount:.2f} {one_line(currency, 10)}" for currency, amount in total.costs.items()]
    return (
        duration(total.seconds),
        f"{total.tokens:,}" if total.tokens else "-",
        " + ".join(costs) or "-",
        f"+{total.lines_added:,} -{total.lines_removed:,}",
    )
