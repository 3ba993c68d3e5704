"""A folder's first snapshot, with which the folder, or a copy of it, is compared later.

Its state is all on disk, so another process can do the comparing, after this one has died or for
the next job of a named session.
"""

import json
import os
import shutil
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from agenthost.errors import PatchError
from agenthost.patches.cache import SnapshotCache
from agenthost.patches.differences import Comparison, compare
from agenthost.patches.filters import was_left_as_stored
from agenthost.patches.git import GitFailed, PrivateGit, borrow_objects
from agenthost.patches.repository import Repository
from agenthost.patches.snapshots import NO_STAMP, Snapshot, first_snapshot, later_snapshot
from agenthost.stored import parse_stored
from agentregistry.toolkit import write_json

STATE_FILE = "watch.json"  # Stored copies have it under this name.
ORIGIN = "0"
"""The name of the note that has a copy's `origin`. It sorts before the name of any job."""
_VERSION = 2
_MOST_ENDS = 20


@dataclass(frozen=True)
class Baseline:
    """A folder and its first snapshot. Create one with `take`, or load it with `open`.

    `folder` is where it keeps its state: the private git folder, and the copy if there is one.
    """

    folder: Path
    root: Path
    """The user's folder: the root of a repository, or a plain folder."""
    object_format: str
    start: Snapshot
    is_copy: bool = False
    """Whether the files to compare are those of a copy, which `checkout.py` has made."""
    borrowed: Sequence[Path] = ()
    """The stores of objects and of Git LFS that the copy's `.git` reads, and must not write."""
    taken_at: int = 0
    """The time in nanoseconds just before the first snapshot."""
    set_up: str | None = None
    """The set-up line that has run in the copy. `start` lists what it wrote as ignored."""
    built: Sequence[str] = ()
    """The user's ignored paths in which that line built something. No check sees those."""

    @classmethod
    def take(
        cls,
        folder: Path,
        root: Path,
        cache: SnapshotCache | None,
        outputs: Collection[Path],
        *,
        skip: Sequence[str] = (),
        borrow: bool = True,
    ) -> Self:
        """Snapshot `root`. Untracked files that match a glob in `skip` count as ignored.

        Committed content is borrowed from the repository, unless there is no cache and `borrow` is
        false.
        """
        repository = Repository.at(root)
        object_format = repository.object_format if repository else "sha1"
        rules = repository.ignore_rules() if repository else b""
        git = PrivateGit(folder / "git", root)
        skipped = "".join(f"{glob}\n" for glob in skip).encode()
        git.create(object_format, rules + skipped, cache.objects if cache else None)
        index = cache and cache.lend_index(git, repository)
        if repository and borrow and not cache:
            borrow_objects(git.folder / "objects", [repository.objects])
        taken_at, start = time.time_ns(), _whole_first_snapshot(git, repository, outputs)
        if skip:
            (git.folder / "info/exclude").write_bytes(rules)
        if cache and index:
            cache.keep_index(git, index)
        with suppress(OSError):
            os.link(git.folder / "index", git.folder / "index.start")
        return cls(folder, root, object_format, start, taken_at=taken_at)

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            saved = json.loads((folder / STATE_FILE).read_bytes())
            if saved["version"] > _VERSION:
                raise PatchError(f"{folder} is from a newer Contenox; upgrade to use it")
            # Version 1 listed the original's ignored files even for a copy that lacks them.
            if saved["version"] == 1 and saved["is_copy"] and not saved.get("isolated"):
                saved["start"]["ignored"] = []
            return parse_stored(cls, saved | {"folder": folder})
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise PatchError(f"{folder} is missing or damaged") from error

    def save(self) -> None:
        saved = {"version": _VERSION, **asdict(self)}
        del saved["folder"]
        write_json(self.folder / STATE_FILE, saved)

    @property
    def git(self) -> PrivateGit:
        copy = self.tree_in(self.folder / "work") if self.is_copy else None
        return PrivateGit(self.folder / "git", self.root, copy)

    def tree_in(self, parent: Path) -> Path:
        """Return a copy's path. It keeps the original's name, which some tools depend on."""
        return parent / (self.root.name or "root")

    @property
    def base(self) -> Snapshot:
        """The snapshot that a patch starts from: the last one applied, or else the first."""
        applied = sorted(self.folder.glob("applied/*.json"))
        return _read_note(applied[-1]) if applied else self.start

    @property
    def origin(self) -> Snapshot:
        """The user's own files, without the work of any job of this conversation."""
        note = self.folder / "applied" / f"{ORIGIN}.json"
        return _read_note(note) if note.exists() else self.start

    def unapplied_ends(self) -> list[Snapshot]:
        """How the copy stood after each earlier job that came after `base`, the oldest first."""
        base = max((note.name for note in self.folder.glob("applied/*.json")), default="")
        ends = sorted(note for note in self.folder.glob("ends/*.json") if note.name > base)
        return list(map(_read_note, ends[-_MOST_ENDS:]))

    def note_end(self, name: str, snapshot: Snapshot) -> None:
        write_json(self.folder / "ends" / f"{name}.json", asdict(snapshot))

    def compare(self, outputs: Collection[Path] = (), since: Snapshot | None = None) -> Comparison:
        """Compare the folder as it is now with the snapshot `since`, which defaults to `base`."""
        git, start = self.git, self.start
        # If a git of ours was killed as it wrote the index, its lock file is still there.
        (git.folder / "index.lock").unlink(missing_ok=True)
        if self.is_copy:
            git.work_tree.mkdir(parents=True, exist_ok=True)
            outputs = ()
        try:
            before = since or self.base
            found = compare(git, before, later_snapshot(git, start, outputs))
            if self.is_copy and self._repair_filtered(found):
                found = compare(git, before, later_snapshot(git, start, outputs))
            return found
        except GitFailed:
            if since or self.base != self.start:
                raise
            return self._salvage(start, outputs)

    def peek(self, scratch: Path, outputs: Collection[Path]) -> Comparison:
        """Compare as `compare` does, while the job runs in another process and uses the index."""
        own = self.git
        git = replace(own, folder=scratch).create(
            self.object_format, (own.folder / "info/exclude").read_bytes()
        )
        borrow_objects(scratch / "objects", [(own.folder / "objects").resolve()])
        shutil.copy2(own.folder / "index", scratch / "index")
        return compare(
            git, self.base, later_snapshot(git, self.start, () if self.is_copy else outputs)
        )

    def _repair_filtered(self, found: Comparison) -> bool:
        """Put back the files that git in the copy could not restore. Returns whether there are any.

        `git checkout` leaves a file of git-crypt's encrypted there, as `filters.py` explains. The
        agent meant to drop its edits, and the patch must not put that form in the user's folder.
        """
        paths = [
            file.path
            for file in found.files
            if file.status == "modified" and file.kept
            # A file's `_content_id` is its mode, in six digits, and then its id.
            if was_left_as_stored(self.git.work_tree, file.path, file._content_id[6:])
        ]
        if paths:
            self.git("--literal-pathspecs", "checkout", found.before.tree, "--", *paths)
            for path in found.before.modes.keys() & paths:
                (self.git.work_tree / path).chmod(found.before.modes[path])
        return bool(paths)

    def _salvage(self, start: Snapshot, outputs: Collection[Path]) -> Comparison:
        """Compare after `git gc`, or the removal of `.git`, has deleted objects that we borrowed.

        Reading every file again recreates the objects of those that are unchanged. A changed file
        whose earlier content is lost is listed as changed, but left out of the patch.
        """
        git, index = self.git, self.git.folder / "index"
        index.unlink(missing_ok=True)
        shutil.copyfile(git.folder / "index.start", index)
        entries = git.entries()
        paths = [path for *_, path in entries]
        index.unlink()
        later_snapshot(git, start, outputs, paths)
        found = git(
            "cat-file", "--batch-check", given="\n".join(id for _, id, _ in entries).encode()
        )
        missing = {
            line.split()[0] for line in found.decode().splitlines() if line.endswith("missing")
        }
        index.unlink()
        git.set_entries(entry for entry in entries if entry[1] not in missing)
        lost = {path: NO_STAMP for _, id, path in entries if id in missing}
        start = replace(start, tree=git.write_tree(), left_out=start.left_out | lost)
        return compare(git, start, later_snapshot(git, start, outputs, paths))


def _whole_first_snapshot(
    git: PrivateGit, repository: Repository | None, outputs: Collection[Path]
) -> Snapshot:
    """Take the first snapshot, and take it again without the cached index if that is stale.

    That index names objects that we borrow. The user's `git prune` removes those that were only
    staged, and leaves no sign of it, so we have to look for each.
    """
    if repository and (index := git.folder / "index").exists():
        with suppress(GitFailed):
            snapshot = first_snapshot(git, repository, outputs)
            git("rev-list", "--objects", "--quiet", snapshot.tree)
            return snapshot
        index.unlink(missing_ok=True)
    return first_snapshot(git, repository, outputs)


def _read_note(file: Path) -> Snapshot:
    return parse_stored(Snapshot, json.loads(file.read_bytes()))


def note_applied(copy: Path, name: str, snapshot: Snapshot | None) -> None:
    """Record that the job `name` was applied up to `snapshot`, or with None that it was undone.

    This moves the copy's `base`. A later job builds on an earlier one, so an undo also drops the
    notes of all later jobs, whose names sort after it.
    """
    if snapshot is None:
        for note in copy.glob("applied/*.json"):
            if note.stem >= name:
                note.unlink(missing_ok=True)
    elif copy.is_dir():
        write_json(copy / "applied" / f"{name}.json", asdict(snapshot))
