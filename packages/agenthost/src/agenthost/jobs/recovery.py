"""Finishes the records of jobs whose process died, and tells the user what those left.

A job in the real folder needs its patch made at once, or the user's later edits would count as the
agent's. So such a job starts a lifeline, a process that waits for its death and then runs this
module with the state folder and the job's id. For a job in a copy, or if the whole machine went
down, the next command that uses the history makes the patch.
"""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agenthost.errors import HostError
from agenthost.history.history import History
from agenthost.history.record import Record
from agenthost.policy import Policy
from agenthost.state.events import Notice
from agenthost.workplaces.opening import open_workplace
from agentregistry import RegistryError
from agentregistry.toolkit import exclusive


def recover(history: History, cwd: Path, busy_with: str | None = None) -> list[Notice]:
    """Close the records of jobs that died, and return notices of work that was left unfinished.

    `busy_with` is a job that the caller is about to apply or undo, and needs no notice about.
    """
    died = [record for record in history.unclosed() if not record.is_live]
    for record in died:
        try:
            _save_patch(record, late=True)
            history.close(record)
        except RegistryError:
            (history.note_size if record.exists else history.remove)(record)
    notices = {}
    for record in filter(None, [*died, history.latest_in(cwd)]):
        with suppress(RegistryError):
            notices[record.id] = _loss_notice(record)
    if any(history.state_folder.glob("transfers/*/*.json")):
        notices |= _recover_transfers(history.state_folder)
    return [notice for job_id, notice in notices.items() if notice and job_id != busy_with]


def _recover_transfers(state: Path) -> dict[str, Notice]:
    """Tidy up after each apply or undo that died. Returns a notice for those that died half way."""
    from agenthost.patches.transfer import interrupted, tidy_completed

    tidy_completed(state)
    notices = {}
    for each in interrupted(state):
        doing = "undoing" if each.reverse else "applying"
        problem = f"{doing} the job {each.job_id} was cut short, so {each.root} is half patched"
        notices[each.job_id] = Notice(problem, ("half_patched", each.job_id))
    return notices


def _save_patch(record: Record, *, late: bool) -> None:
    # A job that died before its first snapshot had not started its agent.
    with exclusive(record.state_folder / "locks" / "lost-jobs"), suppress(HostError, OSError):
        if record.changes is None and record.state == "lost":
            options, cwd = record.facts.options, Path(record.facts.cwd)
            written = [record.state_folder, *filter(None, [options.get("record")])]
            outputs = [(cwd / path).resolve() for path in written]
            workplace = open_workplace(record.workplace_folder, record.facts.terms, outputs)
            # What a person approved was known only to the process that died.
            review = workplace.review(Policy.from_json(options["policy"]), cwd, lambda _: False)
            saved = workplace.save_patch(review, record.folder, record.sortable_name)
            record.save_changes(replace(saved, late=late))


def _loss_notice(record: Record) -> Notice | None:
    """What to tell the user about a job that died. None if it left nothing to deal with."""
    if record.state != "lost":
        return None
    died, changes, terms = f"the job {record.id} died", record.saved_changes, record.facts.terms
    if changes is None:
        place = record.remaining_copy
        return (
            Notice(f"{died}, and no patch could be made; its work is in {place}") if place else None
        )
    if not changes.files or changes.applied != terms.in_place:
        return None
    if not terms.in_place:
        return Notice(f"{died}, and its patch is saved", ("see_patch", record.id))
    problem = f"{died}, and may have left half a change in {terms.root}"
    if changes.late:
        problem += ". Its patch was made later, and also has what you changed until then"
    return Notice(problem, ("undo_job", record.id))


if __name__ == "__main__":
    _save_patch(Record(Path(sys.argv[1]), sys.argv[2]), late=False)
