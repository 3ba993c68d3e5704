"""Follows the changes to a folder: the user's own, or a private copy of it.

A `Watch` does not listen for events. It takes a snapshot at the start, and compares on request. Its
state is all on disk, so another process can do the comparing, after this one has died or for the
next job of a named session.
"""

import json
import os
import re
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from agenthost.errors import PatchError
from agenthost.patches.cache import SnapshotCache, key_of
from agenthost.patches.differences import Comparison, compare
from agenthost.patches.git import GitFailed, PrivateGit, borrow_objects, fields
from agenthost.patches.repository import Repository
from agenthost.patches.snapshots import (
    NO_STAMP,
    Snapshot,
    Stamp,
    first_snapshot,
    later_snapshot,
    stamp_of,
)
from agentregistry.toolkit import remove_tree, write_json

OUR_MOUNTS = Path("/dev/.contenox")
"""Where a sandbox mounts our own files. Its /dev is a fresh one, so we can add a folder there."""
ENV_FILES = (".env", ".env.*", "*.env")
_VERSION = 1


@dataclass(frozen=True)
class Watch:
    """A folder and its first snapshot. Create one with `begin`, or load it with `open`.

    `folder` is where the watch keeps its state: the private git folder, and the copy if any.
    """

    folder: Path
    root: Path
    """The user's folder: the root of a repository, or a plain folder."""
    is_copy: bool
    object_format: str
    start: Snapshot
    isolated: bool = False
    """Whether the copy is shown at the root's own path, with the ignored files in it."""
    borrowed: Sequence[str] = ()

    @classmethod
    def begin(
        cls,
        folder: Path,
        origin: Repository | Path,
        cache: SnapshotCache | None,
        outputs: Collection[Path],
        *,
        copy: bool,
        isolated: bool = False,
    ) -> Self:
        """Snapshot `origin`, check out a copy of it if asked to, and save the watch in `folder`."""
        repository, root = (None, origin) if isinstance(origin, Path) else (origin, origin.root)
        object_format = repository.object_format if repository else "sha1"
        rules = repository.ignore_rules() if repository else b""
        git = PrivateGit(folder / "git", root)
        # Unless they are tracked, these stay out of an isolated copy, whatever the rules say.
        secrets = "".join(f"{glob}\n" for glob in ENV_FILES).encode() * isolated
        git.create(object_format, rules + secrets, cache.objects if cache else None)
        index = cache and cache.lend_index(git, repository)
        # A copy without a cache may be a named session's, which can outlast a `git gc` in the
        # original. It must hold its own objects, and so borrows none.
        if repository and not cache and not copy:
            borrow_objects(git.folder / "objects", [repository.objects])
        start = first_snapshot(git, repository, outputs)
        if isolated:
            (git.folder / "info/exclude").write_bytes(rules)
        if cache and index:
            cache.keep_index(git, index)
        with suppress(OSError):
            os.link(git.folder / "index", git.folder / "index.start")
        watch = cls(folder, root, copy, object_format, start, isolated)
        if copy:
            watch = watch._check_out(watch.git, start)
        saved = {"version": _VERSION, **asdict(watch), "root": str(root)}
        del saved["folder"]
        write_json(folder / "watch.json", saved)
        return watch

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            saved = json.loads((folder / "watch.json").read_bytes())
            if saved.pop("version") != _VERSION:
                raise PatchError(f"{folder} is from a newer Contenox; upgrade to use it")
            root, start = Path(saved.pop("root")), Snapshot(**saved.pop("start"))
            return cls(folder, root, start=start, **saved)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise PatchError(f"{folder} is missing or damaged") from error

    @property
    def git(self) -> PrivateGit:
        return PrivateGit(
            self.folder / "git", self.root, self._tree_in("work") if self.is_copy else None
        )

    @property
    def base(self) -> Snapshot:
        """The snapshot that a patch starts from: the last one applied, or else the first."""
        applied = sorted(self.folder.glob("applied/*.json"))
        return Snapshot(**json.loads(applied[-1].read_bytes())) if applied else self.start

    def compare(self, outputs: Collection[Path] = (), since: Snapshot | None = None) -> Comparison:
        """Compare the folder as it is now with the snapshot `since`, which defaults to `base`."""
        git, start = self.git, self.start
        # If a git of ours was killed as it wrote the index, its lock file is still there.
        (git.folder / "index.lock").unlink(missing_ok=True)
        if self.is_copy:
            git.work_tree.mkdir(parents=True, exist_ok=True)
            start, outputs = replace(start, ignored=start.ignored * self.isolated), ()
        try:
            return compare(git, since or self.base, later_snapshot(git, start, outputs))
        except GitFailed:
            if since or self.base != self.start:
                raise
            return self._salvage(start, outputs)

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
        start = replace(start, tree=git.write_tree(), unkept=start.unkept | lost)
        return compare(git, start, later_snapshot(git, start, outputs, paths))

    def fresh_copy(self, snapshot: Snapshot) -> Path:
        """Check out `snapshot` as a second copy for `--verify`, and return its path.

        It has the start state plus the patch, without any ignored file that the agent left. So a
        verification that passes there is evidence about the patch itself.
        """
        self.remove_fresh_copy()
        git = PrivateGit(self.folder / "fresh-git", self.root, self._tree_in("fresh"))
        git.create(self.object_format, b"", self.git.folder / "objects")
        self._check_out(git, replace(self.start, tree=snapshot.tree))
        return git.work_tree

    def changed_in_fresh_copy(self) -> list[str]:
        """Return the files of the fresh copy that have been changed since it was checked out."""
        git = PrivateGit(self.folder / "fresh-git", self.root, self._tree_in("fresh"))
        with suppress(GitFailed, FileNotFoundError):
            changed = fields(git("diff", "-z", "--name-only"))
            return [path for path in changed if path not in self.start.unkept]
        return []

    def remove_fresh_copy(self) -> None:
        for name in ("fresh", "fresh-git"):
            remove_tree(self.folder / name)

    def _tree_in(self, name: str) -> Path:
        """Return a copy's path. It keeps the original's name, which some tools depend on."""
        return self.folder / name / (self.root.name or "root")

    def _check_out(self, git: PrivateGit, snapshot: Snapshot) -> Self:
        """Write a snapshot's files to `git`'s work tree, and give that a `.git`.

        Returns this watch with a `start` that describes the copy, whose unkept files have new
        stamps.
        """
        git.work_tree.mkdir(parents=True)
        (git.folder / "index").unlink(missing_ok=True)
        git("read-tree", "--reset", "-u", snapshot.tree)
        copied = {} if self.isolated else _retarget_links(git)
        for path in snapshot.unkept:
            with suppress(FileNotFoundError, PermissionError, FileExistsError, NotADirectoryError):
                if (target := git.work_tree / path).resolve() == target and not target.exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(self.root / path, target)
                    copied[path] = stamp_of(target.stat())
        repository, borrowed = Repository.at(self.root), []
        if repository:
            borrowed = repository.clone_beside(
                git.work_tree, seen_inside if self.isolated else Path
            )
        start = replace(snapshot, unkept=copied)
        return replace(self, start=start, borrowed=list(map(str, borrowed)))


def _retarget_links(git: PrivateGit) -> dict[str, Stamp]:
    """Point absolute symlinks into the original at the copy, and return their stamps.

    An agent's edits through such a link would otherwise reach the user's files. The new link counts
    as unkept, so that it does not appear in the patch.
    """
    turned = {}
    listing = b"\0" + git("ls-files", "-z", "--stage")
    for path in map(os.fsdecode, re.findall(rb"\x00120000 [^\t]*\t([^\0]*)", listing)):
        target = (link := git.work_tree / path).readlink()
        if target.is_absolute() and (real := Path(os.path.realpath(target))).is_relative_to(
            git.root
        ):
            link.unlink()
            link.symlink_to(git.work_tree / real.relative_to(git.root))
            turned[path] = stamp_of(link.lstat())
    return turned


def seen_inside(objects: Path) -> Path:
    """Return where a sandbox mounts an object store, since the copy covers the real `.git`."""
    return OUR_MOUNTS / "objects" / key_of(objects)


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
