"""`--from`: a job that starts with another job's patch in its copy."""

from dataclasses import replace
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.history.history import find_record
from agenthost.history.record import Record
from agenthost.jobs.options import Options
from agenthost.patches.snapshots import Snapshot
from agenthost.policy import Policy
from agenthost.workplaces.copy import Copy
from agenthost.workplaces.landing import was_taken_out


def taking_over(options: Options) -> Options:
    """Return the options with the earlier job's full id, its folder and its terms."""
    assert options.from_ is not None
    if options.continue_:
        raise BadRequest("start from a job's patch, or continue a session, but not both")
    record = find_record(options.from_, options.cwd or Path())
    if record.is_live:
        raise record.still_running()
    terms, cwd = record.facts.terms, options.cwd or Path(record.facts.cwd)
    if not cwd.resolve().is_relative_to(record.require_patch().root):
        raise BadRequest(f"the patch of the job {record.id} is for {terms.root}, not for {cwd}")
    was_isolated = terms.kind == "isolated"
    if was_isolated and options.copy and "copy" not in options.defaulted:
        raise BadRequest(f"the job {record.id} was isolated, so work on its patch must be too")
    isolate = options.isolate or was_isolated
    options = replace(options, given=options.given | {"copy", "isolate"})
    return replace(
        options.inheriting(terms), from_=record.id, cwd=cwd, copy=not isolate, isolate=isolate
    )


def put_patch_in(copy: Copy, record: Record) -> list[str]:
    """Give a new copy a job's patch, unless the folder had it. Return the files that conflict."""
    if (patch := record.require_patch()).changes.applied and not was_taken_out(patch):
        return []
    conflicts: list[str] = []
    state, name = record.state_folder, record.sortable_name
    end = copy.start_with(patch.as_unapplied(), state, name, conflicts)
    carry_over(record, copy, end, is_as_it_ended=end.tree == patch.changes.end.tree)
    return conflicts


def carry_over(record: Record, copy: Copy, end: Snapshot, *, is_as_it_ended: bool) -> None:
    """Tell a new copy, whose snapshot `end` has a job's patch, what is known about that patch.

    Files that have passed the same checks need not be checked again. And a change that the job's
    policy allowed needs no approval in the next job, which a review under that policy records.
    """
    facts = record.facts
    if record.has_passed and is_as_it_ended and copy.terms.checks == facts.terms.checks:
        copy.note_passed(end)
    copy.review(Policy.from_json(facts.options["policy"]), Path(facts.cwd), lambda _: False)
