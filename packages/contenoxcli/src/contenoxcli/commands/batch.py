"""`contenox batch`: many jobs, from the command line."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import typer

from agenthost import BatchResult, HostError, Task
from agenthost.batches.toolkit import Batch, gather_tasks, unsolved
from agenthost.toolkit import Control, Job, failure_of, job_of, some_of
from contenoxcli.batches import wording
from contenoxcli.batches.progress import BatchProgress
from contenoxcli.commands.arguments import AsJson, complete_agent
from contenoxcli.commands.options import PromptWords, WithOptions, show_defaults, with_defaults
from contenoxcli.errors import CommandError
from contenoxcli.terminal.running import fail_with, run_async, run_controlled
from contenoxcli.terminal.stdin import prompt_from
from contenoxcli.terminal.text import note, say, write_report

_in_batch = partial(typer.Option, rich_help_panel="Batch")
_in_reports = partial(typer.Option, rich_help_panel="Reports")

Agents = Annotated[
    list[str] | None,
    _in_batch(
        "--agent",
        metavar="NAME",
        help="A declared agent. May be repeated.",
        autocompletion=complete_agent,
    ),
]
Each = Annotated[
    list[str] | None,
    _in_batch(metavar="GLOB", help="One task for each folder that matches. Quote it."),
]
Tasks = Annotated[
    Path | None,
    _in_batch(metavar="FILE", help="One task a line, as JSON: id, prompt, cwd, verify."),
]
Attempts = Annotated[int, _in_batch(metavar="N", help="Jobs for each task and agent.")]
First = Annotated[bool, _in_batch("--first", help="Cancel a task's other jobs when one succeeds.")]
Parallel = Annotated[
    int | None, _in_batch(metavar="N", help="Jobs at once. Default: 4, or one for each agent.")
]
Name = Annotated[
    str | None,
    _in_batch("--name", metavar="NAME", help="Run only what has not succeeded under this name."),
]
Scheduler = Annotated[
    str | None,
    _in_batch(metavar="ADDRESS", help="Send the jobs to this Dask scheduler's workers."),
]
ApplyOne = Annotated[
    bool, _in_batch("--apply", help="At the end, apply one successful patch for each task.")
]
Quiet = Annotated[bool, _in_batch("--quiet", help="Show no progress and no next steps.")]
Report = Annotated[
    Path | None, _in_reports(metavar="FILE", help="Write a report as one HTML page.")
]
Junit = Annotated[Path | None, _in_reports(metavar="FILE", help="Write a report as JUnit XML.")]


class BatchCommand(WithOptions):
    interface = "batch"

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["args"] = list(args)
        return super().parse_args(ctx, args)


COMMAND_CLASS = BatchCommand


def batch(
    ctx: typer.Context,
    words: PromptWords = None,
    agents: Agents = None,
    each: Each = None,
    tasks: Tasks = None,
    attempts: Attempts = 1,
    first: First = False,
    apply: ApplyOne = False,
    parallel: Parallel = None,
    batch_name: Name = None,
    scheduler: Scheduler = None,
    report: Report = None,
    junit: Junit = None,
    quiet: Quiet = False,
    json_: AsJson = False,
) -> None:
    """Give each task to each agent, every job in a copy of its own.

    Nobody is asked: what the policy does not allow is denied. Limits hold for each job. It exits
    with 0 if each task has a job that succeeded.

    \b
    Examples:
      contenox batch --agent claude --each 'repos/*' --isolate --name py313 "move to Python 3.13"
      contenox batch --agent claude,codex --isolate --verify 'pytest -q' --first --apply "fix it"
      contenox batch --agent claude,codex --tasks tasks.jsonl --isolate --report report.html
    """
    args, progress, control = ctx.meta["args"], BatchProgress(quiet=quiet), Control()
    _refuse_expanded_glob(args, words or [])
    reads_stdin = not (ctx.meta["options"].no_stdin or (tasks and _is_stdin(tasks)))
    prompt = run_async(lambda _: prompt_from(words, with_stdin=reads_stdin))
    try:
        found = gather_tasks(tasks, each or (), prompt, ctx.meta["options"].cwd or Path())
        names = [name.strip() for given in agents or () for name in given.split(",")]
        running = Batch(
            [_job_for(name, ctx.meta["typed"], found, quiet=quiet) for name in names],
            found,
            progress,
            attempts=attempts,
            first=first,
            apply=apply,
            parallel=parallel,
            name=batch_name,
            scheduler=scheduler,
        )
    except HostError as error:
        fail_with(failure_of(error))
    for option, file in {"--report": report, "--junit": junit}.items():
        _require_writable(option, file)

    async def work() -> None:
        async with progress.showing(running.result), control.running():
            await running.run()

    run_controlled(work, control)
    if running.began:
        try:
            _write_reports(running.result, report, junit)
        finally:
            _show(running.result, as_json=json_, quiet=quiet, advise_applying=not apply)
    if control.failure:
        fail_with(control.failure)
    if failed := list(unsolved(running.result.cells)):
        raise CommandError("check_failed", f"no job has solved {some_of(failed)}")


def _job_for(name: str, typed: dict[str, Any], tasks: Sequence[Task], *, quiet: bool) -> Job:
    """Return one agent's job, with that agent's defaults, but without its task."""
    options, stored = with_defaults(name, typed, "batch")
    if not quiet:
        verify = next(filter(None, (task.verify for task in tasks)), options.verify)
        show_defaults(f"defaults of {name}", replace(options, verify=verify), stored)
    return job_of(name, "", options)


def _refuse_expanded_glob(args: list[str], words: list[str]) -> None:
    """A shell turns `--each repos/*` into many words, and all but the first would be the prompt."""
    for flag, value, following in zip(args, args[1:], args[2:], strict=False):
        are_siblings = Path(value).parent == Path(following).parent and following in words
        if flag == "--each" and are_siblings and all(map(os.path.lexists, (value, following))):
            problem = f"{following!r} would become part of the prompt, as the shell expanded a glob"
            raise CommandError("usage", f"{problem}; quote it, as in --each 'repos/*'")


def _is_stdin(file: Path) -> bool:
    return os.path.exists(file) and os.path.samestat(file.stat(), os.fstat(0))  # noqa: PTH110


def _require_writable(option: str, file: Path | None) -> None:
    """Check a report's path before any job runs. Creating it now would put it in every copy."""
    if file is None:
        return
    place = file if os.path.lexists(file) else file.parent
    if os.path.isdir(place) == (place is file) or not os.access(place, os.W_OK):  # noqa: PTH112
        raise CommandError(
            "usage", f"{option}: cannot write {file}; name a file in a folder of yours"
        )


def _show(result: BatchResult, *, as_json: bool, quiet: bool, advise_applying: bool) -> None:
    if as_json:
        # One job at a time, as the replies of a large batch may not fit in memory together.
        say(f'{{\n  "name": {json.dumps(result.name)},\n  "jobs": [')
        for cell in result.cells:
            shown = indent(json.dumps(wording.cell_as_json(cell), indent=2), "    ")
            say(shown + ("" if cell is result.cells[-1] else ","))
        say("  ]\n}")
    else:
        say(f"{wording.jobs_table(result)}\n\n{wording.agents_table(result)}")
    if not quiet:
        lines = [wording.agents_table(result)] if as_json else []
        lines += wording.next_steps(result, advise_applying=advise_applying)
        if lines:
            note("\n".join(["", *lines]))


def _write_reports(result: BatchResult, report: Path | None, junit: Path | None) -> None:
    if report or junit:
        from contenoxcli.batches import reports

        if junit:
            write_report("--junit", junit, [reports.junit(result)])
        if report:
            write_report("--report", report, reports.html(result))
