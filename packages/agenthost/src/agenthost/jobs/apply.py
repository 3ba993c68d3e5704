"""Applies or undoes a recorded job's patch, or a part of it, and notes that in the record."""

import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.history.history import open_history
from agenthost.history.record import Record
from agenthost.local.folders import PathLike
from agenthost.workplaces.landing import Landing


def land_record(
    record: Record,
    *,
    reverse: bool = False,
    force: bool = False,
    unseen: bool = False,
    only: Collection[str] | None = None,
    conflicts: list[str] | None = None,
) -> bool:
    """Apply or undo a job's patch with a `Landing`, and return whether any file changed.

    A patch may be applied in parts, which the record lists. It counts as applied once they add up
    to all of it, and an undo takes back all the parts.
    """
    saved = record.require_patch().changes
    if reverse and saved.applied_paths:
        only = saved.applied_paths

    def set_applied(job_id: str, applied: bool) -> None:
        # A landing also calls this for another job, whose interrupted transfer it rolls back.
        if only is None or job_id != record.id:
            Record(record.state_folder, job_id).set_applied(applied)

    state, root = record.state_folder, record.facts.terms.root
    others = _changed_by_others(record) if reverse else ()
    with open_history(state) as history:
        history.note_overlaps(root, record.id)
    landing = Landing(state, root, reverse, force, unseen, others, only, conflicts)
    changed = landing.run(record.id, record.require_patch, set_applied)
    if only is not None and not saved.applied:
        part = set() if reverse else {*saved.applied_paths, *only}
        record.save_changes(replace(saved, applied_paths=sorted(part)))
        if part.issuperset(file.path for file in saved.files):
            record.set_applied(True)
    return changed


def paths_below(record: Record, given: Iterable[PathLike]) -> set[str]:
    """The paths of a patch that are at or below those `given`. A rename has both of its own."""
    files, root, found = record.require_patch().changes.files, record.facts.terms.root, set()
    for name in given:
        place = Path(os.path.normpath(root / name))
        below = [
            f for f in files if f.kept and any((root / p).is_relative_to(place) for p in f.paths)
        ]
        if not below:
            problem = f"the patch has no change in {os.fspath(name)!r:.200}"
            raise BadRequest(problem, hint=("see_patch", record.id))
        found |= {path for file in below for path in file.paths}
    return found


def _changed_by_others(record: Record) -> list[str]:
    """The paths in a job's patch that may be the work of a job that overlapped with it."""
    root, files = record.facts.terms.root, record.require_patch().changes.files
    own, theirs = [path for file in files for path in file.paths], set[Path]()
    for other in (Record(record.state_folder, job_id) for job_id in record.overlapping):
        if (changes := other.changes) is None:  # It is still running, or has no record.
            return own
        theirs |= {other.facts.terms.root / path for file in changes.files for path in file.paths}
    return [path for path in own if root / path in theirs]
