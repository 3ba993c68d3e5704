"""Merges a patch's files with the user's folder, file by file, without changing the folder."""

import os
import re
import stat
from collections.abc import Collection, Container, Mapping
from contextlib import suppress
from pathlib import Path

from agenthost.errors import PatchError
from agenthost.patches.folder import Folder, Spellings
from agenthost.patches.git import GitFailed, PrivateGit
from agenthost.patches.snapshots import MAX_FILE_BYTES
from agenthost.patches.versions import Stage, Version, Versions
from agenthost.state.changes import some_of

CONFLICT_LABELS = ("your folder", "before the patch", "the patch")
_MARKER = re.compile(rb"(?m)^(<{7} %b|>{7} %b)\r?$" % tuple(map(str.encode, CONFLICT_LABELS[::2])))


class _Conflict(Exception):
    """The user and the patch changed a file in ways that cannot both hold."""


class Merger:
    """Merges versions from `patch` with the files in `root`.

    It stores what it reads or makes in `results`, and runs git in `scratch`. With `marks`, a
    conflict does not raise, and the merged file has conflict markers.
    """

    def __init__(
        self, root: Path, patch: Versions, results: Versions, scratch: Path, *, marks: bool = False
    ) -> None:
        self._marks = marks
        self.conflicts: list[str] = []
        """The paths that conflicted in the last merge."""
        self._folder, self._patch, self._results = Folder(root), patch, results
        self._git = PrivateGit(scratch / "no-repository", root, scratch)
        self._spellings = Spellings(self._folder)
        self._paths = {path for stage in patch.index.stages for path in stage}
        self.statuses: dict[str, os.stat_result] = {}
        """The `lstat` of each file that was read, to notice if it is edited afterwards."""
        self._found: dict[str, Version | None] = {}

    def content(self, version: Version) -> bytes:
        return (self._patch if version in self._patch else self._results).read(version)

    def found(self, path: str) -> Version | None:
        """The file or symlink that the folder has at a path."""
        if path not in self._found:
            self._found[path] = self._read(path)
        return self._found[path]

    def has(self, before: Stage, after: Stage) -> bool:
        """Whether there are changes from `before` to `after`, and the folder has all of them."""
        with suppress(PatchError):
            is_missing = not _differing(before, after) or self.merge(before, after, {})
            return not (is_missing or self.conflicts)
        return False

    def merge(
        self,
        before: Stage,
        after: Stage,
        renames: Mapping[str, str],
        *,
        again: Container[str] = (),
        resolved: Container[str] = (),
    ) -> dict[str, Version | None]:
        """Return the new version, or None, of each path that has to change. Raises on a conflict.

        In the paths `again`, the same changes were made before, and may still be there. In
        those that are `resolved`, a conflict is the user's own later work, which stays.
        """
        sources = {path: path for path in _differing(before, after)}
        wanted: dict[str, Version | None] = {}
        for old, new in renames.items():
            is_moved = old in before and old not in after and new in after and new not in before
            if is_moved and self.found(old) and not self.found(new):
                sources[new], wanted[old] = sources.pop(old), None
        conflicts = self.conflicts = []
        for path, source in sorted(sources.items()):
            versions = before.get(source), self.found(source), after.get(path)
            try:
                if not (path in again and source == path and self._still_has(*versions)):
                    wanted[path] = self._merged(*versions)
            except _Conflict:
                if path not in resolved:
                    conflicts.append(path if self._marks else source)
                    wanted[path] = self._marked(*versions) if self._marks else None
        if conflicts and not self._marks:
            problem = f"the patch does not fit what is now in {some_of(conflicts)}"
            raise PatchError(problem, hint=("conflict",))
        if unmarked := [path for path in conflicts if wanted[path] is None]:
            raise PatchError(f"the patch conflicts in {some_of(unmarked)}, which is not text")
        return {path: version for path, version in wanted.items() if version != self.found(path)}

    def merged_text(self, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
        """Merge the changes from `base` to `theirs` into `ours`. None if they conflict."""
        texts = {"ours": ours, "base": base, "theirs": theirs}
        for name, text in texts.items():
            (self._git.work_tree / name).write_bytes(text)
        with suppress(GitFailed):  # It also fails for a binary file.
            return self._git("merge-file", "--stdout", *texts)
        return None

    def _read(self, path: str) -> Version | None:
        if (status := file_at(path, self._folder, self._spellings, self._paths)) is None:
            return None
        self.statuses[path] = status
        if status.st_size > MAX_FILE_BYTES or not _has_content(status.st_mode):
            return Version(status.st_mode)  # With no id, it equals no version of a patch.
        return self._results.add(self._folder.read(path, status.st_mode), status.st_mode)

    def _marked(
        self, base: Version | None, found: Version | None, new: Version | None
    ) -> Version | None:
        """Both sides with conflict markers, a deleted one as empty. None if they are not text."""
        sides = {"ours": found, "base": base, "theirs": new}
        if any(each and not (each.id and stat.S_ISREG(each.mode)) for each in sides.values()):
            return None
        for name, version in sides.items():
            (self._git.work_tree / name).write_bytes(self.content(version) if version else b"")
        with suppress(GitFailed):  # A conflict counts as a failure, and so does a binary file.
            self._git("merge-file", *(f"-L{label}" for label in CONFLICT_LABELS), *sides)
        text, side = (self._git.work_tree / "ours").read_bytes(), found or new
        return self._results.add(text, side.mode) if side and has_markers(text) else None

    def _still_has(self, base: Version | None, found: Version | None, new: Version | None) -> bool:
        """Whether the file `found` still has the change from `base` to `new`.

        Merging it again does not tell: among lines that repeat, that could add the same ones twice.
        So we ask whether taking the change back would work, and would alter the file.
        """
        with suppress(_Conflict):
            return not same_content(self._merged(new, found, base), found)
        return False

    def _merged(
        self, base: Version | None, found: Version | None, new: Version | None
    ) -> Version | None:
        if base and found and new and all(stat.S_ISREG(each.mode) for each in (base, found, new)):
            mode = _merged_mode(base.mode, found.mode, new.mode)
            if found.id and (new.id in (base.id, found.id) or found.id == base.id):
                return Version(mode, new.id if found.id == base.id else found.id)
            text = self.merged_text(*map(self.content, (base, found, new))) if found.id else None
            if text is not None:
                return self._results.add(text, mode)
        elif same_content(found, new):
            return found
        elif same_content(found, base):
            return new
        raise _Conflict


def has_markers(text: bytes) -> bool:
    """Whether a file has a conflict that we have marked. Those of git itself have other labels."""
    return _MARKER.search(text) is not None


def file_at(
    path: str, folder: Folder, spellings: Spellings, paths: Collection[str]
) -> os.stat_result | None:
    """The `lstat` of anything but a folder at one of a patch's `paths`.

    If the disk ignores case, a file counts only for the path that has its real spelling.
    """
    if (status := folder.status(path)) is None or stat.S_ISDIR(status.st_mode):
        return None
    return None if (spelled := spellings.of(path)) != path and spelled in paths else status


def same_content(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    return (one.id, stat.S_IFMT(one.mode)) == (other.id, stat.S_IFMT(other.mode))


def _has_content(mode: int) -> bool:
    return stat.S_ISREG(mode) or stat.S_ISLNK(mode)


def _differing(before: Stage, after: Stage) -> list[str]:
    paths = (path for path in before.keys() | after.keys() if not path.endswith("/"))
    return [path for path in paths if before.get(path) != after.get(path)]


def _merged_mode(base: int, found: int, new: int) -> int:
    """If the user has changed the mode, the patch may take rights away but gives no new reader."""
    if found == base:
        return new
    may_execute = new & ~base & (found & 0o444) >> 2
    return found & ~(base & ~new) | may_execute
