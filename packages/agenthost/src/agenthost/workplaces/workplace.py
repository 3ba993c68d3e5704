"""`Workplace`: the user's own folder as a place to work, and the base of the other kinds."""

import json
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Self

import anyio

from agenthost.patches.baseline import Baseline
from agenthost.patches.cache import SnapshotCache
from agenthost.patches.differences import Comparison, moved_in
from agenthost.patches.git import on_disk
from agenthost.patches.repository import Repository
from agenthost.patches.snapshots import Snapshot
from agenthost.policy import Policy
from agenthost.sandbox.site import Site
from agenthost.sandbox.terminals import Finished
from agenthost.state.roles import Roles
from agenthost.workplaces.review import Review, denial_of, objections
from agenthost.workplaces.saved_patch import TEXT, VERSIONS, SavedChanges
from agenthost.workplaces.terms import Checks, Terms
from agenthost.workplaces.tree import Checkout, Tree
from agentregistry.toolkit import write_json

_PASSED = "passed.json"

Approved = Callable[[Path], bool]
"""Tells whether a change of a path, as the agent saw it, was allowed."""


class Workplace:
    """A folder in which a job works, and the baseline by which its changes are found.

    `outputs` are the paths that Contenox itself writes during the job, which are no changes. The
    methods that are not async block, so call them in a thread.
    """

    never_copied: Sequence[str] = ()
    """Globs for untracked files that stay out of the snapshot, whatever git's rules say."""

    def __init__(self, terms: Terms, baseline: Baseline, outputs: Collection[Path] = ()) -> None:
        self.terms, self.baseline, self._outputs = terms, baseline, outputs
        self._excused: dict[str, str] = {}
        """For each path, the id of content that a check wrote, and not the agent."""
        self._agents_paths: set[str] = set()

    @classmethod
    def create(
        cls, folder: Path, terms: Terms, cache: SnapshotCache | None, outputs: Collection[Path]
    ) -> Self:
        """Take the first snapshot, and keep the workplace's state in `folder`."""
        (baseline := Baseline.take(folder, terms.root, cache, outputs)).save()
        return cls(terms, baseline, outputs)

    @property
    def files(self) -> Path:
        """Where the files that the agent edits really are."""
        return self.baseline.git.work_tree

    def path_for_agent(self, path: Path) -> Path:
        """Return the path by which the agent knows a path in the user's folder."""
        return path

    def policy(self, policy: Policy) -> Policy:
        """Return a policy that means here what `policy` means in the user's folder."""
        return policy

    def site(self, planned: Site) -> Site:
        """Return the site here for a process that was `planned` for the user's folder."""
        return planned

    async def set_up(self, planned: Site, on_blocked: Callable[[str], None]) -> Finished | None:
        """Run the set-up line for the agent, unless there is none, or an earlier job has run it."""
        return None

    def lacks_dependencies(self, review: Review) -> bool:
        """Whether a check that misses a package may do so because there is no set-up line."""
        return False

    def review(self, policy: Policy, cwd: Path, approved: Approved) -> Review:
        """Compare the files with the baseline, and judge each change as an edit from `cwd`."""
        found = self._compare()
        files = [file for file in found.files if self._excused.get(file.path) != file._content_id]
        self._agents_paths |= {file.path for file in files}
        verdicts = objections(policy, files, self.terms.root, cwd)
        unapproved = [
            file.path for file in verdicts if not self._are_approved(approved, file.paths)
        ]
        by_checks = self._excused.keys() - self._agents_paths
        return Review(found, True, denial_of(verdicts), sorted(unapproved), by_checks)

    @asynccontextmanager
    async def checkout(self, at: Snapshot) -> AsyncIterator[Checkout]:
        """Lay out the files of the snapshot `at`, so that commands can run on them.

        Here that is the folder itself. What the command writes, such as a report, is not blamed on
        the agent afterwards.
        """
        try:
            yield Checkout(Tree.in_place(self.files), self.site)
        finally:
            with anyio.CancelScope(shield=True):
                written = await on_disk(partial(self.baseline.compare, self._outputs, at))
            self._excused |= {file.path: file._content_id for file in written.files}

    def take_in(self, contents: Mapping[str, bytes]) -> None:
        """Give the agent's files the contents that a check has given them in a checkout."""

    def note_passed(self, snapshot: Snapshot) -> None:
        """Note that these files have passed the checks, for a later job in the same copy."""
        write_json(self.baseline.folder / _PASSED, self._digest_of(snapshot))

    def has_passed(self, snapshot: Snapshot) -> bool:
        with suppress(OSError, ValueError):
            noted = json.loads((self.baseline.folder / _PASSED).read_bytes())
            return bool(noted == self._digest_of(snapshot))
        return False

    def shares_nothing(self, planned: Site, checks: Checks) -> bool:
        """Whether the checks and the agent can run at once, with no file or port in common."""
        return False

    def save_patch(self, review: Review, folder: Path, name: str) -> SavedChanges:
        """Write a review's patch into a record's `folder`. `name` sorts after earlier jobs'."""
        found, repository = review.found, Repository.at(self.terms.root)
        self._write_patch(review, folder, [found.before, found.after])
        return replace(
            self._describe(review),
            is_in_place=True,
            head=repository.head() if repository else None,
            moved_in=moved_in(found, self.baseline.taken_at),
        )

    def patch_of(self, review: Review) -> bytes:
        review.found.write_patch(file := self.baseline.folder / "patch")
        return file.read_bytes()

    def _write_patch(
        self,
        review: Review,
        folder: Path,
        stages: Sequence[Snapshot],
        origin: Snapshot | None = None,
    ) -> None:
        found, object_format = review.found, self.baseline.object_format
        found.write_patch(folder / TEXT)
        if any(file.kept for file in found.files) or len(stages) > 2:
            from agenthost.patches.versions import save_versions

            renames = {file.old_path: file.path for file in found.files if file.old_path}
            save_versions(folder / VERSIONS, found.git, object_format, stages, renames, origin)

    def _digest_of(self, snapshot: Snapshot) -> str:
        """Identify some files and their checks. It is a hash, since a line may hold a secret."""
        return sha256(ascii([snapshot.tree, self.terms.checks]).encode()).hexdigest()

    def _compare(self) -> Comparison:
        found = self.baseline.compare(self._outputs)
        roles = Roles(self.terms.checks.tests if self.terms.checks else ())
        return replace(found, files=[replace(f, role=roles.of(f.path)) for f in found.files])

    def _describe(self, review: Review) -> SavedChanges:
        return SavedChanges(
            review.found.files,
            applied=review.in_place,
            denial=None if review.in_place else review.denial,
            object_format=self.baseline.object_format,
            end=review.found.after.without_ignored(),
            unapproved=review.unapproved,
            start_tree=review.found.before.tree,
        )

    def _are_approved(self, approved: Approved, paths: Sequence[str]) -> bool:
        root = self.path_for_agent(self.terms.root)
        return all(approved(root / path) for path in paths)
