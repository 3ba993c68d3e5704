"""`contenox job`: list and show jobs, and apply or undo their patches."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from agenthost import HostError, PatchDenied, PatchError, Result, SavedJob, Verification, list_jobs
from agenthost.toolkit import look_up, record_of, recorded_outcomes, replayed, some_of
from agentregistry import RegistryError
from contenoxcli.commands.arguments import AsJson
from contenoxcli.errors import CommandError
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.declarations import local_time
from contenoxcli.terminal.progress import verification_lines
from contenoxcli.terminal.summary import count_changes, summary_lines, verdict_of
from contenoxcli.terminal.text import note, one_line, say, say_json, table

_ID_HELP = "A job's id or a prefix of it, or `last` for this folder's latest job."
JobId = Annotated[str, typer.Argument(metavar="ID", help=_ID_HELP)]
_LISTED_KEYS = ("agent", "error", "verify", "tokens", "seconds")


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
            rows.append((job, _outline(job)))
        except RegistryError as error:
            note(f"warning: {advised(error, error.hint)}")
    if json_:
        say_json([outline for _, outline in rows])
    elif rows:
        header = ("ID", "AGENT", "STARTED", "VERDICT", "CHANGES", "FOLDER", "PROMPT")
        say(table(header, [_cells(job, outline) for job, outline in rows]))
    else:
        note("No jobs yet. Start one with `contenox run AGENT PROMPT`.")


def show(job_id: JobId, json_: AsJson = False) -> None:
    """Print a job's prompt, tool calls, reply and verdict.

    \b
    Examples:
      contenox job show last
      contenox job show 3f9a --json
    """
    job = look_up(job_id, Path())
    shown = shown_as_json(job)
    if json_:
        say_json(shown)
    else:
        say("\n".join([*_story(job, shown), "", *summary_lines(shown, job.changes)]))


def diff(job_id: JobId) -> None:
    """Print a job's patch. Piped, it is exact, and `git apply` takes it.

    \b
    Examples:
      contenox job diff last
      contenox job diff last > fix.patch
    """
    job = look_up(job_id, Path())
    with _failing():
        patch = job.diff()
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(patch)
        sys.stdout.flush()
    elif patch:
        say(patch.decode(errors="backslashreplace").removesuffix("\n"))
    if not patch:
        note("The patch is empty.")
    _name_what_is_left_out(job)


def apply(job_id: JobId) -> None:
    """Apply a job's patch to its folder: all of it, or nothing. Your own edits are kept.

    \b
    Examples:
      contenox job apply last
    """
    job = look_up(job_id, Path(), to_change=True)
    with _failing(job):
        changed = job.apply()
    _report(job, f"Applied {job.id}" if changed else None)
    if changed and (verdict := verdict_of(_outline(job))) not in ("done", "verified"):
        note(f"warning: that is the patch of a job that did not succeed: {verdict}")


def undo(job_id: JobId) -> None:
    """Undo a job's patch in its folder: all of it, or nothing. Your later edits are kept.

    A job that ran in place cannot tell the agent's edits from those that you made while it ran,
    so those are undone too. `contenox job apply` restores all of it.

    \b
    Examples:
      contenox job undo last
    """
    job = look_up(job_id, Path(), to_change=True)
    with _failing(job):
        changed = job.undo()
    _report(job, f"Undid {job.id}" if changed else None)
    if changed and not record_of(job).facts.copy:
        saved = record_of(job).require_patch()
        when = "until its patch was made" if saved.late else "while the job ran"
        again = f"`contenox job apply {job.id}` restores all of it."
        note(f"That also took back whatever you edited {when}. {again}")
        if saved.vanished:
            note(
                f"warning: the job removed or moved {some_of(saved.vanished)}, which git ignores. "
                "That is not restored; if it was moved, the undo has removed it."
            )


def remove(job_ids: Annotated[list[str], typer.Argument(metavar="ID...", help=_ID_HELP)]) -> None:
    """Remove jobs from the history, with their patches. Their folders are not touched.

    \b
    Examples:
      contenox job remove last
      contenox job remove 3f9a 77c0
    """
    jobs = [look_up(job_id, Path(), to_change=True) for job_id in job_ids]
    for job in {job.id: job for job in jobs}.values():
        with _failing():
            job.remove()
        say(f"Removed {job.id}.")


def shown_as_json(job: SavedJob) -> dict[str, Any]:
    shown, hint = job.as_json(), (record_of(job).result or {}).get("hint", ())
    if error := shown["error"]:
        error["message"] = advised(error["message"], tuple(hint))
    return shown


@contextmanager
def _failing(job: SavedJob | None = None) -> Iterator[None]:
    try:
        yield
    except PatchError as error:
        kind = "denied" if isinstance(error, PatchDenied) else "apply_failed" if job else "usage"
        raise CommandError(kind, str(error), ("see_patch", job.id) if job else ()) from error
    except HostError as error:
        raise CommandError("usage", str(error), error.hint) from error


def _report(job: SavedJob, done: str | None) -> None:
    count = sum(file.kept for file in job.changes.files) if job.changes else 0
    where = f"{count:,} file{'s' * (count != 1)} in {record_of(job).facts.root}"
    say(f"{done}: {where}." if done else "There was nothing to change in the folder.")
    _name_what_is_left_out(job)


def _name_what_is_left_out(job: SavedJob) -> None:
    for file in job.changes.files if job.changes else ():
        if not file.kept:
            why = "is not in the patch, being too large, unreadable or not storable in git"
            note(f"warning: {one_line(file.path)} was {file.status} by the job, but {why}")


def _outline(job: SavedJob) -> dict[str, Any]:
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
    changes = count_changes(found) if (found := job.changes) else "not watched"
    changes = "" if outline["state"] in ("queued", "running") else changes.replace(" changed", "")
    when, prompt = local_time(job.created_at), one_line(job.prompt, 40)
    return [job.id, job.agent, when, verdict_of(outline), changes, str(job.cwd), prompt]


def _story(job: SavedJob, shown: dict[str, Any]) -> Iterator[str]:
    yield f"{job.agent} in {job.cwd}, {local_time(job.created_at)}"
    prompts = [event["text"] for event in job.events() if event["type"] == "prompt"]
    for prompt in [job.prompt] if job.prompt else prompts:
        yield from ("", *(f"> {line}" for line in prompt.splitlines()))
    denials = [each for each in shown["permissions"] if each["outcome"] == "denied"]
    told = replayed(record_of(job)).result(job.agent)
    for call, outcome in zip(told.tool_calls, recorded_outcomes(told), strict=True):
        yield f"[{one_line(call.kind)}] {one_line(call.title or call.id)} ({outcome})"
    for each in (each for each in denials if each["tool_call_id"] is None):
        yield f"[{one_line(each['kind'])}] {one_line(each['title'])} (denied)"
    if shown["text"]:
        yield shown["text"].rstrip("\n")
    if shown["verify"]:
        yield verification_lines(Verification(**shown["verify"]))
    if shown["error"]:
        yield f"error: {shown['error']['message']}"
