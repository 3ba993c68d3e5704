"""`--from`: a job that starts with another job's patch in its copy."""

from dataclasses import replace
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.history.history import open_history
from agenthost.history.record import Record
from agenthost.jobs.options import Options
from agenthost.policy import Policy
from agenthost.workplaces.copy import Copy
from agenthost.workplaces.landing import was_taken_out


def taking_over(options: Options) -> Options:
    """Return the options with the earlier job's full id, its folder and its terms."""
    assert options.from_ is not None
    if options.continue_:
        raise BadRequest("start from a job's patch, or continue a session, but not both")
    with open_history() as history:
        record = history.find(options.from_, (options.cwd or Path()).resolve())
    if record.is_live:
        raise BadRequest(f"the job {record.id} is still running", hint=("live_job", record.id))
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
    patch = replace(patch, changes=replace(patch.changes, applied=False))
    conflicts: list[str] = []
    end = copy.start_with(patch, record.state_folder, record.sortable_name, conflicts)
    is_judged_alike = copy.terms.checks == record.facts.terms.checks
    if record.has_passed and is_judged_alike and end.tree == patch.changes.end.tree:
        copy.note_passed(end)
    # After this review, what that job's policy allowed needs no approval in this one.
    copy.review(
        Policy.from_json(record.facts.options["policy"]), Path(record.facts.cwd), lambda _: False
    )
    return conflicts
