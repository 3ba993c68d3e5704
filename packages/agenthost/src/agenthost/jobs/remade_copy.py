"""Recreates the copy of a finished job, so that `--continue` can go on in it.

An agent stores a conversation under its working folder, so the new copy gets the old one's path. It
holds the user's folder as that is now, plus the job's patch if that has not been applied.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agenthost.errors import PatchError
from agenthost.history.record import Record, SavedChanges
from agenthost.jobs.workplace import APPROVALS, origin_of
from agenthost.patches.cache import SnapshotCache, key_of
from agenthost.patches.git import GitFailed
from agenthost.patches.judging import objections
from agenthost.patches.repository import Repository
from agenthost.patches.transfer import Patch, Transfer
from agenthost.patches.watch import Watch, note_applied
from agenthost.policy import Policy
from agentregistry.toolkit import remove_tree, write_json, writing_in


def remake_copy(record: Record) -> None:
    if record.changes is None and record.kept_copy:
        return  # No patch could be made, so the copy was kept. It is all that there is.
    facts, folder = record.facts, record.watch_folder
    origin, isolated = origin_of(Path(facts.cwd)), bool(facts.options["isolate"])
    remove_tree(folder)
    try:
        with writing_in(folder.parent):
            outputs = [record.state_folder.resolve()]
            watch = Watch.begin(folder, origin, None, outputs, copy=True, isolated=isolated)
            if record.changes and any(file.kept for file in record.changes.files):
                saved = record.require_patch()
                (_note_as_applied if saved.applied else _bring_in)(record, saved, watch)
    except BaseException:
        remove_tree(folder)
        raise


def _bring_in(record: Record, saved: SavedChanges, watch: Watch) -> None:
    """Merge the job's unapplied patch into the new copy."""
    # A merge needs the versions that the patch was made from. Prefer the snapshot cache to the
    # repository, since it has those that were never committed.
    objects = SnapshotCache(record.state_folder, key_of(watch.root)).objects
    if not objects.is_dir() and (repository := Repository.at(watch.root)):
        objects = repository.objects
    patch = Patch(record.id, record.patch_file, saved.files, False, saved.object_format, objects)
    try:
        transfer = Transfer(record.state_folder, watch.git.work_tree)
        transfer.carry_out(patch, reverse=False, on_done=lambda: None)
    except PatchError as error:
        problem = f"cannot continue the job {record.id} in a new copy: {error}"
        raise PatchError(problem, hint=("see_patch", record.id)) from error
    found = watch.compare()
    record.move_end(found.after)
    # Changes that the earlier job's policy allowed need no approval in the next job, just as if the
    # copy had been kept.
    policy = Policy.from_json(record.facts.options["policy"])
    doubtful = objections(policy, found.files, watch.root, Path(record.facts.cwd))
    approved = {file.path: file._content_id for file in found.files if file not in doubtful}
    write_json(watch.folder / APPROVALS, approved)


def _note_as_applied(record: Record, saved: SavedChanges, watch: Watch) -> None:
    """Record that the new copy starts with the job's patch already applied.

    If the user undoes the job later, the session's next patch must include those changes again.
    """
    git = watch.git
    with suppress(GitFailed):  # The user has edited those lines since, so it cannot be undone.
        git("apply", "--cached", "--reverse", record.patch_file)
        note_applied(watch.folder, "0", replace(watch.start, tree=git.write_tree()))
    git("read-tree", "--reset", watch.start.tree)
    record.move_end(watch.start)
