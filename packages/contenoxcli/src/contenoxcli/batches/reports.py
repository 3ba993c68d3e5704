"""A batch as a file: JUnit XML for a CI system, and one HTML page for people."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from textwrap import dedent

import jinja2

from agenthost import BatchResult, Cell, Result
from agenthost.batches.toolkit import tally, unsolved
from agenthost.toolkit import evidence_in
from contenoxcli.batches import wording
from contenoxcli.terminal.evidence import evidence_lines
from contenoxcli.terminal.summary import patch_lines
from contenoxcli.terminal.text import inert, one_line
from libacp.report.toolkit import TestCase, junit_xml

MAX_REPLY_CHARACTERS = 100_000
_READ_PATCH_BYTES = 1024**2


def junit(result: BatchResult) -> str:
    """A suite for each agent, with a test for each of its jobs."""
    suites = wording.by_agent(result)
    return junit_xml({agent: list(map(_test_case, cells)) for agent, cells in suites.items()})


def _test_case(cell: Cell) -> TestCase:
    name = cell.task + (f" #{cell.attempt}" if cell.attempt > 1 else "")
    why, details = one_line(wording.reason(cell)), [f"job {cell.job_id}"] if cell.job_id else []
    result = cell.result() if cell.verdict or cell.state == "failed" else Result(cell.agent)
    details += [f"verdict: {result.verdict}", _evidence_of(result)] if result.verdict else []
    if cell.ok and not cell.solves_its_task:
        why = "the checks pass, but there is no patch"
    elif cell.state == "failed":
        verify = result.verify
        details += [wording.reason(cell), verify.output if verify else ""]
    return TestCase(
        cell.agent,
        name,
        failure=why if cell.state == "failed" or (cell.ok and not cell.solves_its_task) else None,
        skipped=why if cell.state in ("cancelled", "skipped") else None,
        details=inert("\n".join(details)),
        seconds=tally([cell]).seconds,
        could_not_run=cell.could_not_run,
    )


def _evidence_of(result: Result) -> str:
    return dedent("\n".join(evidence_lines(evidence_in(result.as_json()))))


def html(result: BatchResult) -> Iterator[str]:
    """The page in pieces. Each job is read from the history when its turn comes."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Escaping leaves in the marks that reorder text, with which a diff could be disguised.
        finalize=lambda value: inert(str(value)),
    )
    grid: dict[str, dict[str, list[tuple[int, Cell]]]] = defaultdict(lambda: defaultdict(list))
    for number, cell in enumerate(result.cells, 1):
        grid[cell.task][cell.agent].append((number, cell))
    template = (files(__package__) / "report.html").read_text("utf-8")
    return environment.from_string(template).generate(
        batch=result,
        wording=wording,
        grid=grid,
        solved=len(grid) - len(list(unsolved(result.cells))),
        read=_Details.of,
        evidence_of=_evidence_of,
    )


@dataclass(frozen=True)
class _Details:
    result: Result
    reply: str
    diff: list[tuple[str, str]]
    """Each line, behind its CSS class."""

    @classmethod
    def of(cls, cell: Cell) -> "_Details":
        result, diff = cell.result(), []
        if result.changes and result.changes.files and result.changes.patch:
            with suppress(OSError), result.changes.patch.open("rb") as patch:
                diff = list(_classified(patch_lines(patch.read(_READ_PATCH_BYTES))))
                diff += [("file", "… and more; see `contenox job diff`")] * len(patch.read(1))
        more = "…" * (len(result.text) > MAX_REPLY_CHARACTERS)
        return cls(result, result.text[:MAX_REPLY_CHARACTERS].strip() + more, diff)


def _classified(lines: list[str]) -> Iterator[tuple[str, str]]:
    """A removed line may begin with `--` too, so a header is known by its place alone."""
    in_header = True
    for line in (line.removeprefix("  ") for line in lines):
        in_header = line.startswith("diff --git") or (in_header and not line.startswith("@@"))
        kinds = {"+": "added", "-": "removed", "@": "hunk"}
        yield "file" if in_header else kinds.get(line[:1], "same"), line
