"""`Copy`: a private copy of the user's folder, at another path, without the ignored files."""

import json
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import anyio

from agenthost.errors import BadRequest, PatchError
from agenthost.patches.baseline import ORIGIN, Baseline, note_applied
from agenthost.patches.cache import SnapshotCache
from agenthost.patches.checkout import (
    check_out,
    exclude_in,
    keep_times,
    restore_modes,
    retarget_links,
)
from agenthost.patches.differences import newly_ignored
from agenthost.patches.folder import Folder
from agenthost.patches.git import GitFailed, PrivateGit, fields, on_disk
from agenthost.patches.repository import Repository
from agenthost.patches.set_aside import save_commits
from agenthost.patches.snapshots import Snapshot, lies_in_cache, stamp_of
from agenthost.patches.transfer import Transfer
from agenthost.policy import Policy
from agenthost.sandbox.copying import copy_tree
from agenthost.sandbox.site import Site
from agenthost.sandbox.terminals import Finished, run_line
from agenthost.sandbox.view import View
from agenthost.workplaces.landing import move_files
from agenthost.workplaces.leftovers import paths_to_skip
from agenthost.workplaces.relocation import Relocation
from agenthost.workplaces.review import Review, denial_of, objections
from agenthost.workplaces.saved_patch import COMMITS, LEFT_OUT, SavedChanges, SavedPatch, copy_into
from agenthost.workplaces.set_up import with_own_environment
from agenthost.workplaces.terms import SetUp, Terms
from agenthost.workplaces.tree import Checkout, Tree
from agenthost.workplaces.workplace import Approved, Workplace
from agentregistry.toolkit import remove_tree, write_json

_APPROVALS = "approved.json"
"""For each path, the id of content that needs no further approval. With this, a session's next job
is not blamed for the changes of the last.
"""


class Copy(Workplace):
    """A workplace whose changes reach the user's folder only as a patch."""

    @classmethod
    def create(
        cls, folder: Path, terms: Terms, cache: SnapshotCache | None, outputs: Collection[Path]
    ) -> Self:
        # A copy without a cache may be a named session's, which can outlast a `git gc` in the
        # original. It must hold its own objects, and so borrows none.
        taken = Baseline.take(
            folder, terms.root, cache, outputs, skip=cls.never_copied, borrow=False
        )
        baseline = replace(taken, is_copy=True)
        start, borrowed = cls._check_out(baseline.git, baseline.start)
        keep_times(baseline.git, start.tree, start.tree, baseline.taken_at)
        # Put the new times in the index, or each later snapshot would read every file again.
        baseline.git("update-index", "-q", "--refresh")
        (baseline := replace(baseline, start=start, borrowed=borrowed)).save()
        return cls(terms, baseline)

    def path_for_agent(self, path: Path) -> Path:
        return self._relocation(self.files).of(path)

    def policy(self, policy: Policy) -> Policy:
        return self._relocation(self.files).policy(policy)

    def site(self, planned: Site) -> Site:
        return self._site_in(self.files, planned)

    def review(self, policy: Policy, cwd: Path, approved: Approved) -> Review:
        found, earlier = self._compare(), {}
        with suppress(OSError, ValueError):
            earlier = json.loads((self.baseline.folder / _APPROVALS).read_bytes())
        verdicts = objections(policy, found.files, self.terms.root, cwd)
        unapproved = {
            file.path
            for file in verdicts
            if earlier.get(file.path) != file._content_id
            and not self._are_approved(approved, file.paths)
        }
        settled = {f.path: f._content_id for f in found.files if f.path not in unapproved}
        write_json(self.baseline.folder / _APPROVALS, settled)
        return Review(found, False, denial_of(verdicts), sorted(unapproved))

    async def set_up(self, planned: Site, on_blocked: Callable[[str], None]) -> Finished | None:
        if (set_up := self.terms.set_up) is None or self.baseline.set_up == set_up.line:
            return None
        ran = await self._set_up_first(set_up, planned, on_blocked)
        if ran.exit_code == 0:
            self.baseline = replace(self.baseline, set_up=set_up.line)
            await on_disk(self.baseline.save)
        return ran

    def lacks_dependencies(self, review: Review) -> bool:
        return True

    @asynccontextmanager
    async def checkout(self, at: Snapshot) -> AsyncIterator[Checkout]:
        """Make a second, fresh copy, with the files of the snapshot `at`.

        In the agent's own copy, a command could pass because of something that is not in the patch,
        such as an ignored file.
        """
        async with self._fresh_tree(at) as git:
            files = git.work_tree.resolve()
            yield Checkout(
                Tree(self.terms.root, files, self._seen_at(files)),
                lambda planned: replace(self._site_in(git.work_tree, planned), may_edit=True),
            )

    def take_in(self, contents: Mapping[str, bytes]) -> None:
        for path, content in contents.items():
            with suppress(OSError):  # The checks run again in any case, on what is then there.
                Folder(self.files).rewrite(path, content)

    def save_patch(self, review: Review, folder: Path, name: str) -> SavedChanges:
        found, baseline = review.found, self.baseline
        origin = None if baseline.origin.tree == found.before.tree else baseline.origin
        self._write_patch(
            review, folder, [found.before, *baseline.unapplied_ends(), found.after], origin
        )
        users = Repository.at(self.terms.root)
        head, set_aside = save_commits(self.files, users, folder / COMMITS) if users else (None, [])
        saved = replace(
            self._describe(review),
            head=head,
            ignored=self._written_but_ignored(found.after),
            was_reset=bool(Folder(self.files).status(".git/ORIG_HEAD")),
            set_aside=set_aside,
        )
        for path in (*saved.left_out, *saved.ignored):
            if Folder(self.files).status(path):
                copy_into(self.files / path, folder / LEFT_OUT / path)
        baseline.note_end(name, saved.end)
        return saved

    def start_with(
        self, patch: SavedPatch, state: Path, name: str, conflicts: list[str] | None = None
    ) -> Snapshot:
        """Make this new copy stand where an earlier job left off, and return that snapshot.

        With `conflicts`, those are marked in their files, whose paths are added to that list.
        """
        baseline, transfer = self.baseline, Transfer(self.baseline.folder, self.files)

        def move(*, reverse: bool) -> Snapshot:
            transfer.scratch.mkdir(parents=True, exist_ok=True)
            if file := patch.versions_file(state, self.files, transfer.scratch):
                marks = conflicts is not None
                marked = move_files(file, transfer, self.files, reverse=reverse, marks=marks)
                if conflicts is not None:
                    conflicts.extend(marked)
            return baseline.compare().after

        if not patch.changes.applied:
            baseline.note_end(name, end := move(reverse=False))
        else:
            # The copy has the patch already. But if the user undoes that job later, the session's
            # next patch must have its changes again, so note the files as they were without it.
            end = baseline.start
            with suppress(PatchError):  # The user has edited those lines, so it cannot be undone.
                self.count_changes_from(move(reverse=True))
            self.reset_to(end)
        if (left_out := patch.folder / LEFT_OUT).exists():
            copy_into(left_out, self.files)
        return end

    def count_changes_from(self, earlier: Snapshot) -> None:
        """Take `earlier` for the user's own files, so that this new copy's patch starts there."""
        note_applied(self.baseline.folder, ORIGIN, earlier)

    def reset_to(self, snapshot: Snapshot) -> None:
        """Give this new copy other files than the folder has."""
        self.baseline.git("read-tree", "--reset", "-u", snapshot.tree)
        restore_modes(self.baseline.git, snapshot)

    def _seen_at(self, tree: Path) -> Path:
        return tree

    def _written_but_ignored(self, end: Snapshot) -> list[str]:
        start, stamps = self.baseline.start, end.ignored_stamps
        changed = (
            path for path, was in start.ignored_stamps.items() if stamps.get(path, was) != was
        )
        return sorted({*newly_ignored(start, end), *changed})

    @asynccontextmanager
    async def _fresh_tree(self, at: Snapshot) -> AsyncIterator[PrivateGit]:
        baseline = self.baseline
        folder = baseline.folder / "checkouts" / os.urandom(4).hex()
        git = PrivateGit(folder / "git", self.terms.root, baseline.tree_in(folder / "work"))

        def prepare() -> None:
            rules = (baseline.git.folder / "info/exclude").read_bytes()
            git.create(baseline.object_format, rules, baseline.git.folder / "objects")
            self._check_out(git, replace(baseline.start, tree=at.tree, modes=at.modes))
            keep_times(git, baseline.start.tree, at.tree, baseline.taken_at)

        try:
            await on_disk(prepare)
            yield git
        finally:
            with anyio.CancelScope(shield=True):
                await on_disk(partial(remove_tree, folder))

    async def _set_up_first(
        self, set_up: SetUp, planned: Site, on_blocked: Callable[[str], None]
    ) -> Finished:
        """Run the line in the agent's copy, and then keep what it wrote out of the patch."""
        git, before = self.baseline.git, (await on_disk(self.baseline.compare)).after
        site = await on_disk(partial(self._site_in, self.files, planned))
        ran = await run_line(replace(site, may_edit=True), set_up.line, on_blocked)

        def forget() -> None:
            git.for_paths("checkout-index", "--force", "-u", paths=self._rewritten(git))
            restore_modes(git, before)
            self._skip([path for path in paths_to_skip(git) if path not in before.left_out])

        await on_disk(forget)
        return ran

    def _skip(self, paths: Iterable[str]) -> None:
        """Make these paths of the agent's copy count as ignored, for us and for the agent's git."""
        start = self.baseline.start
        if new := sorted(set(paths).difference(start.ignored, start.left_out)):
            # With these stamps, we can tell the user if the agent changes one of the files.
            files = ((path, Folder(self.files).status(path)) for path in new if path[-1] != "/")
            stamps = {p: stamp_of(s) for p, s in files if s and not lies_in_cache(self.files, p)}
            start = replace(
                start, ignored=[*start.ignored, *new], ignored_stamps=start.ignored_stamps | stamps
            )
            self.baseline = replace(self.baseline, start=start)
            self.baseline.save()
            exclude_in(self.files, new)

    def _bring_shown(self, tree: Path, paths: Iterable[Path]) -> None:
        """Copy the ignored paths that `--show` names into `tree`. They stay out of the patch."""
        for path in (path for path in paths if self.terms.root in path.parents):
            name = path.relative_to(self.terms.root)
            if os.path.lexists(path / "pyvenv.cfg"):
                problem = f"{path} cannot be copied: its programs would use your own folder"
                raise BadRequest(problem, hint=("setup",))
            if not os.path.lexists(tree / name):
                copy_tree(path.resolve(), tree.resolve() / name)
                if tree == self.files:
                    self._skip([f"{name}{'/' * path.is_dir()}"])

    @classmethod
    def _check_out(cls, git: PrivateGit, snapshot: Snapshot) -> tuple[Snapshot, list[Path]]:
        copied, borrowed = check_out(git, snapshot, seen_at=Path)
        left_out = copied.left_out | retarget_links(git)
        return replace(copied.without_ignored(), left_out=left_out), borrowed

    def _relocation(self, tree: Path) -> Relocation:
        return Relocation(self.terms.root, tree.resolve())

    def _working_folder_in(self, tree: Path, planned: Site) -> Path:
        cwd = self._relocation(tree).of(planned.folders[0])
        with suppress(OSError):
            if cwd.resolve() == cwd:
                cwd.mkdir(parents=True)  # git has no empty folders.
        return cwd

    def _site_in(self, tree: Path, planned: Site) -> Site:
        moved, cwd = self._relocation(tree), self._working_folder_in(tree, planned)
        # The copy lies in our state folder, which a sandbox hides. And a path that the user hid has
        # a twin in the copy, unless git ignores it.
        view = planned.view and planned.view | View(
            readable=[moved.original, *self.baseline.borrowed],
            read_only=[moved.copy],
            hidden=list(map(moved.of, planned.view.hidden)),
        )
        here, env = moved.of(Path()), moved.environment(planned.env)
        self._bring_shown(tree, planned.shown)
        if self.terms.set_up:
            env = with_own_environment(self.terms.set_up, env, planned.env, moved, cwd)
        return replace(
            planned,
            folders=(cwd,),
            env=env,
            view=view,
            start_folder=here if here.is_dir() else moved.copy,
        )

    def _rewritten(self, git: PrivateGit) -> list[str]:
        """The files of the last snapshot that have been changed or deleted since."""
        with suppress(GitFailed, FileNotFoundError):
            changed = fields(git("diff", "-z", "--name-only"))
            return [path for path in changed if path not in self.baseline.start.left_out]
        return []
