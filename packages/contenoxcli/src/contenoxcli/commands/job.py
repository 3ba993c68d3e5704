"""`contenox job`: list, show and remove jobs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from agenthost import HostError, PatchDenied, PatchError, Result, SavedJob, list_jobs
from agenthost.toolkit import files_of, look_up, record_of
from agentregistry import RegistryError
from contenoxcli.commands.arguments import AsJson, require_one_form
from contenoxcli.errors import CommandError
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.declarations import local_time
from contenoxcli.terminal.story import pull_request, story
from contenoxcli.terminal.summary import count_changes, stat_lines, summary_lines, verdict_of
from contenoxcli.terminal.text import note, one_line, say, say_json, table

ID_HELP = "A job's id or a prefix of it, or `last` for this folder's latest job."
JobId = Annotated[str, typer.Argument(metavar="ID", help=ID_HELP)]
_LISTED_KEYS = ("agent", "error", "verdict", "verify", "tokens", "seconds")


def list_(json_: AsJson = False) -> None:
    """List the jobs in the history, the newest first.

    \b
    Examples:
      contenox job list
      contenox job list --json
    """
    rows = []
    for job in list_jobs():
        try:
            rows.append((job, _list_entry(job)))
        except RegistryError as error:
            note(f"warning: {advised(error, error.hint)}")
    if json_:
        say_json([outline for _, outline in rows])
    elif rows:
        header = ("ID", "AGENT", "STARTED", "VERDICT", "CHANGES", "FOLDER", "PROMPT")
        say(table(header, [_cells(job, outline) for job, outline in rows]))
    else:
        note("No jobs yet. Start one with `contenox run AGENT PROMPT`.")


def show(
    job_id: JobId,
    commands: Annotated[
        bool, typer.Option("--commands", help="Also show the agent's commands, with their output.")
    ] = False,
    json_: AsJson = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the body of a pull request.")
    ] = False,
) -> None:
    """Print a job's prompt, tool calls, reply and verdict.

    \b
    Examples:
      contenox job show last --commands
      contenox job show 3f9a --json
      contenox job show last --markdown | gh pr create --title Fix --body-file -
    """
    require_one_form(json=json_, markdown=markdown)
    job = look_up(job_id, Path())
    shown = shown_as_json(job)
    if json_:
        say_json(shown)
    elif markdown:
        say("\n".join(pull_request(job, shown)))
    else:
        say("\n".join([*story(job, shown, commands), "", *summary_lines(shown, job.changes)]))


def diff(
    job_id: JobId,
    stat: Annotated[bool, typer.Option("--stat", help="Only count each file's lines.")] = False,
) -> None:
    """Print a job's patch, or what a running job has changed so far.

    Piped, it is exact, and `git apply` takes it.

    \b
    Examples:
      contenox job diff last --stat
      contenox job diff last > fix.patch
    """
    job = look_up(job_id, Path())
    is_running = job.state == "running"
    with failing():
        if stat:
            say("\n".join(stat_lines(files_of(job))))
            return
        patch = job.diff()
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(patch)
        sys.stdout.flush()
    elif patch:
        say(patch.decode(errors="backslashreplace").removesuffix("\n"))
    if not patch:
        note("The patch is empty.")
    if is_running:
        note("The job is still running, so that is not all of its patch.")
    name_what_is_left_out(job)


def remove(job_ids: Annotated[list[str], typer.Argument(metavar="ID...", help=ID_HELP)]) -> None:
    """Remove jobs from the history, with their patches. Their folders are not touched.

    \b
    Examples:
      contenox job remove last
      contenox job remove 3f9a 77c0
    """
    jobs = [look_up(job_id, Path(), to_change=True) for job_id in job_ids]
    for job in {job.id: job for job in jobs}.values():
        with failing():
            job.remove()
        say(f"Removed {job.id}.")


def shown_as_json(job: SavedJob) -> dict[str, Any]:
    """A job as JSON, with the hint of its error worded as a command."""
    shown, hint = job.as_json(), (record_of(job).result or {}).get("hint", ())
    if error := shown["error"]:
        error["message"] = advised(error["message"], tuple(hint))
    return shown


@contextmanager
def failing(landing: SavedJob | None = None) -> Iterator[None]:
    """Give agenthost's errors their exit codes. `landing` is a job that is applied or undone."""
    try:
        yield
    except HostError as error:
        if landing and isinstance(error, PatchError):
            kind = "denied" if isinstance(error, PatchDenied) else "apply_failed"
            raise CommandError(kind, str(error), error.hint or ("see_patch", landing.id)) from error
        raise CommandError("usage", str(error), error.hint) from error


def name_what_is_left_out(job: SavedJob) -> None:
    for file in job.changes.files if job.changes else ():
        if not file.kept:
            why = "is not in the patch, being ignored, too large, unreadable or not storable in git"
            note(f"warning: {one_line(file.path)} was {file.status} by the job, but {why}")


def _list_entry(job: SavedJob) -> dict[str, Any]:
    """Return a job's entry in `job list`: the short keys of `show`, which need no events read."""
    result, changes = record_of(job).result or Result(job.agent).as_json(), job.changes
    return {
        "job_id": job.id,
        "state": job.state,
        **{key: result.get(key) for key in _LISTED_KEYS},
        "changes": changes and changes.as_json(),
        "cwd": str(job.cwd),
        "prompt": job.prompt,
        "created_at": record_of(job).facts.created_at,
    }


def _cells(job: SavedJob, outline: dict[str, Any]) -> list[str]:
    changes = count_changes(found) if (found := job.changes) else "not compared"
    changes = "" if outline["state"] in ("queued", "running") else changes.replace(" changed", "")
    when, prompt = local_time(job.created_at), one_line(job.prompt, 40)
    return [job.id, job.agent, when, verdict_of(outline), changes, str(job.cwd), prompt]
