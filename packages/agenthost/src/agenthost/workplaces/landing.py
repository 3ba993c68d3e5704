"""Applies a saved patch to the user's folder, or undoes it. It refuses before any change."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from agenthost.errors import PatchDenied, PatchError
from agenthost.patches.git import unusable
from agenthost.patches.merging import Merger
from agenthost.patches.replaced import keep_replaced, save_file
from agenthost.patches.snapshots import lies_in_cache, parents_of
from agenthost.patches.transfer import Journal, Transfer
from agenthost.patches.uncommitted import Head, Uncommitted
from agenthost.patches.versions import Stage, Version, Versions, new_versions, open_versions
from agenthost.state.changes import some_of, without_approval
from agenthost.workplaces.saved_patch import (
    LANDED,
    VERSIONS,
    SavedPatch,
    lacking,
)
from agentregistry.toolkit import remove_tree

Wanted = Mapping[str, Version | None]

log = logging.getLogger("agenthost")


@dataclass(frozen=True)
class Landing:
    """One apply, or with `reverse` one undo, in the folder `root`.

    `force` goes on where something of the user's would be lost. `unseen` is for `--apply`, where
    nobody has read the patch. `others` are the paths that other jobs changed while this one ran.
    `only` limits it to some of the patch's paths. With `conflicts`, those are written into their
    files with markers, and their paths are added to that list.
    """

    state: Path
    root: Path
    reverse: bool = False
    force: bool = False
    unseen: bool = False
    others: Sequence[str] = ()
    only: Collection[str] | None = None
    conflicts: list[str] | None = None

    def run(
        self, job_id: str, read: Callable[[], SavedPatch], set_applied: Callable[[str, bool], None]
    ) -> bool:
        """Land a job's patch, and return whether any file changed.

        If an earlier apply or undo in the same folder was interrupted, it is rolled back first.
        `read` gives the patch once the folder is locked, and `set_applied` notes a job's state.
        """
        if not self.root.is_dir():
            raise PatchError(f"the job's folder, {self.root}, is gone")
        with (transfer := Transfer(self.state, self.root)).lock():
            try:
                if half := transfer.journal:
                    was_applied = half.reverse if half.was_applied is None else half.was_applied
                    transfer.put_back(lambda: set_applied(half.job_id, was_applied))
                    if half.job_id == job_id and half.reverse != self.reverse:
                        return True
                transfer.tidy()
                return self._land(read(), transfer, lambda applied: set_applied(job_id, applied))
            except OSError as error:
                raise unusable(error) from error
            finally:
                if not transfer.journal:
                    transfer.tidy()

    def _land(self, patch: SavedPatch, transfer: Transfer, mark: Callable[[bool], None]) -> bool:
        saved, scratch, landed = patch.changes, transfer.scratch, patch.folder / LANDED
        if not self.reverse:
            self._refuse_to_apply(patch)
        scratch.mkdir(parents=True)
        # An apply may have merged the patch with the user's edits. Undo just what it wrote.
        is_applied = saved.applied or saved.applied_paths
        undoes_an_apply = self.reverse and is_applied and landed.exists()
        file = landed if undoes_an_apply else patch.versions_file(self.state, self.root, scratch)
        if file is None:
            mark(not self.reverse)
            return False
        with ExitStack() as archives:
            versions = archives.enter_context(open_versions(file))
            results = archives.enter_context(new_versions(scratch / LANDED, saved.object_format))
            marks, head = self.conflicts is not None, Head(self.root)
            merger = Merger(self.root, versions, results, scratch, marks=marks)
            before, after, renames = _stages_to_merge(versions, merger, reverse=self.reverse)
            wanted = self._merge(patch, merger, before, after, renames)
            if self.reverse and wanted:
                self._refuse_to_undo(patch, wanted)
            elif not self.reverse:
                self._refuse_to_discard(patch, versions, merger, head, wanted)
            wanted |= self._cleared_away(patch, merger, transfer.in_the_way_of(wanted))
            journal = Journal(
                patch.job_id, str(self.root), self.reverse, saved.applied, saved.object_format
            )
            journal = transfer.lay_out(journal, wanted, after)
            found = _back_up(transfer.backup, merger, head, wanted)
            results.index.stages = _stages_of_landing(journal, found, wanted, merger, results)
            results.index.renames = dict(renames)
            if saved.applied_paths and not self.reverse and landed.exists():
                _add_earlier_parts(results, landed)

            def note(is_done: bool) -> None:
                archives.close()
                if is_done and not (self.reverse or saved.applied):
                    (scratch / LANDED).replace(landed)
                elif is_done and wanted and not self.reverse:
                    # After a second apply, only the patch tells all of it.
                    landed.unlink(missing_ok=True)
                mark(not self.reverse if is_done else saved.applied)

            transfer.carry_out(journal, merger.content, merger.statuses, note)
        if self.force and transfer.saved:
            log.warning("what this replaced is saved in %s", transfer.saved)
        return bool(wanted)

    def _merge(
        self,
        patch: SavedPatch,
        merger: Merger,
        before: Stage,
        after: Stage,
        renames: Mapping[str, str],
    ) -> dict[str, Version | None]:
        paths = {*before, *after}
        applied = paths if patch.changes.applied else set(patch.changes.applied_paths)
        if (only := self.only) is not None:
            before, after = ({p: s[p] for p in s if p in only} for s in (before, after))
        try:
            again = paths - applied if self.reverse else applied
            resolved = () if self.reverse else patch.changes.applied_paths
            wanted = merger.merge(before, after, renames, again=again, resolved=resolved)
        except PatchError as error:
            if error.hint == ("conflict",):
                error.hint = ("see_patch" if self.reverse else "conflict", patch.job_id)
            raise
        if self.conflicts is not None:
            self.conflicts.extend(merger.conflicts)
        return wanted

    def _refuse_to_apply(self, patch: SavedPatch) -> None:
        saved = patch.changes
        if saved.denial:
            raise PatchDenied(f"the patch is not applied: {saved.denial}")
        if self.unseen and saved.unapproved:
            raise PatchDenied(f"the patch is not applied: {without_approval(saved.unapproved)}")
        if saved.left_out and not saved.is_in_place and self.only is None:
            self._refuse(patch, f"the patch is not applied, as {lacking(patch)}")

    def _refuse_to_discard(
        self, patch: SavedPatch, versions: Versions, merger: Merger, head: Head, wanted: Wanted
    ) -> None:
        index = versions.index
        users, last = index.stages[0] if index.origin is None else index.origin, index.stages[-1]
        work = Uncommitted(Head(self.root, patch.head), head, merger, patch.changes.was_reset)
        ends = {path: last.get(index.renames.get(path, path)) for path in wanted}
        if lost := [p for p in wanted if work.is_discarded(p, users.get(p), ends[p])]:
            problem = f"it would discard your uncommitted work in {some_of(sorted(lost))}"
            self._refuse(patch, f"the patch is not applied, as {problem}")

    def _refuse_to_undo(self, patch: SavedPatch, wanted: Wanted) -> None:
        saved, problem = patch.changes, None
        gone = [
            *saved.vanished,
            *(f.path for f in saved.files if f.status == "deleted" and not f.kept),
        ]
        new = [file.path for file in saved.files if file.status == "added"]
        at_risk = sorted(wanted.keys() & {*saved.moved_in, *(new if gone else ())})
        if not (saved.applied or saved.applied_paths):
            problem = "its patch is not applied, so what an undo would change is your own work"
        elif at_risk and saved.is_in_place:
            problem = f"{some_of(at_risk)} may be the only copy of a file that git ignores"
            problem += f", since it removed {some_of(gone)}" if gone else ""
        elif shared := sorted(wanted.keys() & self.others):
            problem = f"another job ran at the same time, and may have changed {some_of(shared)}"
        if problem:
            self._refuse(patch, f"the job is not undone: {problem}")

    def _cleared_away(self, patch: SavedPatch, merger: Merger, in_the_way: list[str]) -> Wanted:
        """Return the removal of the files that are in the patch's way. Only caches go unasked."""
        removable = [path for path in in_the_way if (found := merger.found(path)) and found.id]
        if needed := [path for path in removable if not lies_in_cache(self.root, path)]:
            self._refuse(patch, f"the patch does not fit: {some_of(needed)} is in the way")
        return dict.fromkeys(removable)

    def _refuse(self, patch: SavedPatch, problem: str) -> None:
        if not self.force:
            verb = "undo" if self.reverse else "apply"
            raise PatchError(problem, hint=("force", verb, patch.job_id))


def move_files(
    file: Path, transfer: Transfer, root: Path, *, reverse: bool, marks: bool
) -> list[str]:
    """Merge an archive's changes into a copy of ours, which has nothing to lose.

    With `marks`, conflicts are written into their files. It returns the paths of those.
    """
    with (
        open_versions(file) as versions,
        new_versions(transfer.scratch / LANDED, versions.index.object_format) as results,
    ):
        merger = Merger(root, versions, results, transfer.scratch, marks=marks)
        before, after, renames = _stages_to_merge(versions, merger, reverse=reverse)
        wanted = merger.merge(before, after, renames)
        journal = transfer.lay_out(Journal("", str(root), reverse), wanted, after)
        transfer.carry_out(journal, merger.content, merger.statuses, lambda _: None)
    return merger.conflicts


def _stages_of_landing(
    journal: Journal, found: Stage, wanted: Wanted, merger: Merger, results: Versions
) -> list[Stage]:
    """The folder as a landing finds it and as it leaves it. The new files go into `results`."""
    written = {path: results.add(merger.content(v), v.mode) for path, v in wanted.items() if v}
    # An undo removes the folders that it empties, unless the first stage has them.
    parents = (folder for path in wanted for folder in parents_of(path))
    stayed = {folder: Version(0o755) for folder in parents if folder not in journal.made_folders}
    return [stayed | journal.removed_folders | found, written]


def _add_earlier_parts(results: Versions, landed: Path) -> None:
    """Make the archive of one part of a patch hold the parts before it too, for one undo of all."""
    with open_versions(landed) as earlier:
        (found, written), (before, after) = results.index.stages, earlier.index.stages
        for version in (each for each in (*before.values(), *after.values()) if each.id):
            results.add(earlier.read(version), version.mode)
    made = {*after, *(folder for path in after for folder in parents_of(path))} - before.keys()
    found = {path: version for path, version in found.items() if path not in made}
    results.index.stages = [found | before, after | written]


def was_taken_out(patch: SavedPatch) -> bool:
    """Whether a patch that was applied could be applied again, as after `git checkout .`."""
    if not (patch.changes.applied and (file := patch.folder / VERSIONS).exists()):
        return False
    with (
        suppress(PatchError, OSError),
        TemporaryDirectory() as scratch,
        open_versions(file) as versions,
        new_versions(Path(scratch, LANDED), versions.index.object_format) as results,
    ):
        merger = Merger(patch.root, versions, results, Path(scratch))
        before, after, renames = _stages_to_merge(versions, merger, reverse=False)
        return bool(merger.merge(before, after, renames, again={*before, *after}))
    return False


def _stages_to_merge(
    versions: Versions, merger: Merger, *, reverse: bool
) -> tuple[Stage, Stage, Mapping[str, str]]:
    """Return the stage that the folder should be at, the one to bring it to, and the renames."""
    (first, *between, last), renames = versions.index.stages, versions.index.renames
    if reverse:
        return last, first, {new: old for old, new in renames.items()}
    # If an earlier job of the session has been applied meanwhile, only the rest is left to do.
    reached = next((each for each in reversed(between) if merger.has(first, each)), first)
    return reached, last, renames


def back_up_before_removal(state: Path, patch: SavedPatch) -> None:
    """Save the uncommitted files that a job in place overwrote, before its record is removed.

    That record may have the last copy of them.
    """
    if patch.changes.is_in_place and patch.changes.applied and (patch.folder / VERSIONS).exists():
        head, backup = Head(patch.root), patch.folder / "backup"
        remove_tree(backup)
        with suppress(PatchError), open_versions(patch.folder / VERSIONS) as versions:
            for path, version in versions.index.stages[0].items():
                if version.id and not head.has(path, version, content := versions.read(version)):
                    save_file(backup, path, content, version.mode)
        keep_replaced(state, patch.job_id, patch.root, backup)


def _back_up(backup: Path, merger: Merger, head: Head, wanted: Wanted) -> Stage:
    """Save the files that are about to be replaced and that git lacks. Returns all that are."""
    found = {path: version for path in wanted if (version := merger.found(path))}
    for path, version in found.items():
        if not head.has(path, version, content := merger.content(version)):
            save_file(backup, path, content, version.mode)
    return found
