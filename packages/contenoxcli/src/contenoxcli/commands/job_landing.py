"""`contenox job apply`, `job commit` and `job undo`: moving a patch into the user's repository."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from agenthost import Failure, HostError, SavedJob
from agenthost.toolkit import (
    Control,
    failure_of,
    has_changed_since,
    latest_unapplied,
    look_up,
    moved_head,
    record_of,
    some_of,
    warn_of_failure,
)
from agentregistry import RegistryError
from contenoxcli.commands.job import ID_HELP, JobId, failing, name_what_is_left_out
from contenoxcli.errors import CommandError
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.running import fail_with, run_async
from contenoxcli.terminal.sinks import TextSink
from contenoxcli.terminal.text import note, one_line, say

OptionalId = Annotated[str | None, typer.Argument(metavar="ID", help=ID_HELP)]
Force = Annotated[
    bool,
    typer.Option("--force", help="Go on even if work would be lost. It is saved for 30 days."),
]
Batch = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="In place of ID: the best patch for each task of this batch."
    ),
]


def apply(
    job_id: OptionalId = None,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH...]", help="Apply only the changes to these."),
    ] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Apply it even if it conflicts, with conflict markers.")
    ] = False,
    force: Force = False,
    batch: Batch = None,
) -> None:
    """Apply a job's patch to its folder: all of it, or nothing. Your own edits are kept.

    \b
    Examples:
      contenox job apply last
      contenox job apply last src/parser.py --merge
      contenox job apply --batch py313
    """
    if (job := _job_unless_batch(job_id, batch, has_own_flags=merge or force)) is None:
        _land_batch(batch or "", "apply")
        return
    root, is_unchecked = record_of(job).facts.terms.root, _would_land_unchecked(job, paths)
    # Paths are typed as for git, from the current folder. From elsewhere, they start at the root.
    start = Path.cwd() if Path.cwd().is_relative_to(root) else root
    with failing(job):
        changed = job.apply(*(start / path for path in paths or ()), merge=merge, force=force)
    if paths and changed:
        say(f"Applied the part of {job.id} in {some_of(list(map(os.fspath, paths)))}.")
    else:
        _report(job, f"Applied {job.id}" if changed else None)
    if changed and is_unchecked:
        command = f"contenox verify {job.id}"
        note(f"The folder now differs from what passed the checks. To run them: {command}")
    if job_id == "last" and not (job.changes and job.changes.files):
        _name_an_earlier_patch("apply")


def commit(
    job_id: OptionalId = None,
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="The new branch. Default: contenox/ID.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Run no check again, and commit an incomplete patch.")
    ] = False,
    batch: Batch = None,
) -> None:
    """Put a job's patch on a new branch. Your files and your current branch stay as they are.

    The branch starts at the commit that the job started on, without your uncommitted work.

    \b
    Examples:
      contenox job commit last
      contenox job commit --batch py313 --branch python-3.13
    """
    from agenthost.jobs.toolkit import commit_if_it_passes

    if (job := _job_unless_batch(job_id, batch, has_own_flags=force)) is None:
        _land_batch(batch or "", "commit", branch)
        return
    if (record := record_of(job)).is_underway:
        fail_with(failure_of(record.still_running()))
    if job_id == "last" and not (job.changes and job.changes.files):
        _name_an_earlier_patch("commit")
    sink = TextSink(may_ask=False)

    async def work(control: Control) -> Failure | None:
        async with sink.showing(control):
            return await commit_if_it_passes(record, control, sink.note, branch=branch, force=force)

    failure = run_async(work)
    sink.end_turn()
    if failure:
        fail_with(failure)
    say(f"Committed {job.id} to the branch {record.require_patch().changes.branch}.")
    name_what_is_left_out(job)
    warn_of_failure(record)


def undo(job_id: JobId, force: Force = False) -> None:
    """Undo a job's patch in its folder: all of it, or nothing. Your later edits are kept.

    A job that ran in place cannot tell the agent's edits from those that you made while it ran,
    so those are undone too. `contenox job apply` restores all of it.

    \b
    Examples:
      contenox job undo last
    """
    job = look_up(job_id, Path(), to_change=True)
    with failing(job):
        changed = job.undo(force=force)
    _report(job, f"Undid {job.id}" if changed else None)
    if changed and record_of(job).facts.terms.in_place:
        saved = record_of(job).require_patch().changes
        when = "until its patch was made" if saved.late else "while the job ran"
        again = f"`contenox job apply {job.id}` restores all of it."
        note(f"That also took back whatever you edited {when}. {again}")
        if moved := moved_head(record_of(job).facts.terms, saved):
            note(f"warning: {moved}.")


def _would_land_unchecked(job: SavedJob, paths: list[Path] | None) -> bool:
    """Whether a patch has passed its checks, but applying it gives other files than they saw."""
    with suppress(HostError, RegistryError, OSError):  # The answer is needed only for a hint.
        record = record_of(job)
        return record.has_passed and (bool(paths) or has_changed_since(record))
    return False


def _job_unless_batch(
    job_id: str | None, batch: str | None, *, has_own_flags: bool
) -> SavedJob | None:
    """Find the job, or return None for a batch. `has_own_flags` is for flags that need a job."""
    if (job_id is None) == (batch is None):
        raise CommandError("usage", "give a job's ID, such as `last`, or else --batch NAME")
    if batch is not None and has_own_flags:
        raise CommandError("usage", "--merge and --force are for one job; give its ID")
    return None if job_id is None else look_up(job_id, Path(), to_change=True)


def _land_batch(name: str, action: Literal["apply", "commit"], branch: str | None = None) -> None:
    from agenthost.batches.toolkit import Destination, land_best, saved_cells

    to, sink = Destination(action, branch, unseen=False), TextSink(may_ask=False, terse=True)
    tasks, failed, applies = saved_cells(name), [], action == "apply"

    async def work(_: Control) -> None:
        for cells in tasks:
            refused, task = await land_best(cells, to, sink.note), one_line(cells[0].task)
            for cell, failure in refused.items():
                note(f"{task}: job {cell.job_id}: {advised(failure.message, failure.hint)}")
            landed = [cell for cell in cells if (cell.applied if applies else cell.branch)]
            if refused:
                failed.append(task)
            elif landed:
                where = "is applied" if applies else f"is on the branch {landed[0].branch}"
                say(f"{task}: job {landed[0].job_id} {where}")
            else:
                note(f"{task}: no job has succeeded with a patch")

    run_async(work)
    if failed:
        raise CommandError("apply_failed", f"no patch has landed for {some_of(failed)}")


def _name_an_earlier_patch(verb: str) -> None:
    if earlier := latest_unapplied(Path()):
        command = f"contenox job {verb} {earlier.id}"
        note(f"The last job has no patch. For the latest one that has not landed: {command}")


def _report(job: SavedJob, done: str | None) -> None:
    count = sum(file.kept for file in job.changes.files) if job.changes else 0
    where = f"{count:,} file{'s' * (count != 1)} in {record_of(job).facts.terms.root}"
    say(f"{done}: {where}." if done else "There was nothing to change in the folder.")
    name_what_is_left_out(job)
