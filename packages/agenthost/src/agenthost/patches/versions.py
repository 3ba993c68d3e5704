"""The whole files that a patch changes, as they were at each stage, in one zip file.

Merging a patch with the user's later edits takes the versions that it was made from. git's stores
cannot be relied on for those: our cache expires, and the user's objects may be collected. And git
does not know a file's full mode. So a job's record has them itself.
"""

import hashlib
import json
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from agenthost.errors import PatchError
from agenthost.patches.differences import changed_modes
from agenthost.patches.git import PrivateGit, blobs_in, fields
from agenthost.patches.mixing import differing
from agenthost.patches.snapshots import Snapshot, no_wider, parents_of
from agenthost.stored import parse_stored
from agentregistry.toolkit import replacing

_INDEX = "index.json"
_BLOBS_AT_ONCE = 50


@dataclass(frozen=True)
class Version:
    """A file, a symlink or a folder. `mode` is as in `os.stat`, and `id` is git's blob id."""

    mode: int
    id: str = ""


Stage = dict[str, Version]
"""What is at each of a patch's paths at one moment. A folder's path ends with a slash."""


@dataclass
class Index:
    object_format: str
    stages: list[Stage] = field(default_factory=list)
    """The first is from before the patch, and the last from after it. A session's patch also holds
    the work of its earlier jobs that were not applied, and each of those adds a stage between.
    """
    renames: dict[str, str] = field(default_factory=dict)
    origin: Stage | None = None
    """The user's own files, if the first stage has an earlier job's changes in it."""
    version: Literal[1] = 1


class Versions:
    """An open archive. Get one from `open_versions` or `new_versions`."""

    def __init__(self, archive: ZipFile, index: Index) -> None:
        self._archive, self.index = archive, index

    def __contains__(self, version: Version) -> bool:
        return version.id in self._archive.NameToInfo

    def read(self, version: Version) -> bytes:
        return self._archive.read(version.id)

    def add(self, content: bytes, mode: int) -> Version:
        if (version := version_of(content, mode, self.index.object_format)) not in self:
            self._archive.writestr(version.id, content)
        return version


def version_of(content: bytes, mode: int, object_format: str) -> Version:
    digest = hashlib.new(object_format, b"blob %d\0" % len(content), usedforsecurity=False)
    digest.update(content)
    return Version(mode, digest.hexdigest())


@contextmanager
def open_versions(file: Path) -> Iterator[Versions]:
    try:
        with ZipFile(file) as archive:
            try:
                index = parse_stored(Index, json.loads(archive.read(_INDEX)))
            except (KeyError, ValueError) as error:
                raise BadZipFile from error
            yield Versions(archive, index)
    except BadZipFile as error:
        raise PatchError(f"{file} is damaged, or from a newer Contenox") from error


@contextmanager
def new_versions(file: Path, object_format: str) -> Iterator[Versions]:
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        yield (versions := Versions(archive, Index(object_format)))
        archive.writestr(_INDEX, json.dumps(asdict(versions.index)))


def save_versions(
    file: Path,
    git: PrivateGit,
    object_format: str,
    snapshots: Sequence[Snapshot],
    renames: dict[str, str],
    origin: Snapshot | None = None,
) -> None:
    """Write an archive of the files that differ between `snapshots`, with a stage for each."""
    first, *later = snapshots
    changes = [_changes(git, first, snapshot) for snapshot in later]
    at_first = {path: old for change in changes for path, (old, _) in change.items()}

    def stage_of(snapshot: Snapshot, change: _Changes) -> Stage:
        entries = {path: change[path][1] if path in change else at_first[path] for path in at_first}
        stage = {p: Version(snapshot.mode_of(p, e[0]), e[1]) for p, e in entries.items() if e}
        folders = {folder for path in stage for folder in parents_of(path)}
        return stage | {each: Version(snapshot.mode_of(each, stat.S_IFDIR)) for each in folders}

    with replacing(file) as draft, new_versions(draft, object_format) as versions:
        index = versions.index
        index.stages, index.renames = list(map(stage_of, snapshots, [{}, *changes])), renames
        for old, new in renames.items() if git.copy else ():
            was, now = index.stages[0][old].mode, index.stages[-1][new]
            if stat.S_ISREG(was):  # As for any file in a copy, a new name gives no wider access.
                index.stages[-1][new] = Version(no_wider(now.mode, stat.S_IMODE(was), 0), now.id)
        index.origin = stage_of(origin, _changes(git, first, origin)) if origin else None
        stages = [*index.stages, index.origin or {}]
        ids = sorted({version.id for stage in stages for version in stage.values()} - {""})
        for start in range(0, len(ids), _BLOBS_AT_ONCE):
            given = "\n".join(ids[start : start + _BLOBS_AT_ONCE]).encode()
            for content in blobs_in(git("cat-file", "--batch", given=given)):
                if content is None:
                    raise PatchError("git has lost a file that the patch was made from")
                versions.add(content, 0)


_Entry = tuple[int, str] | None
"""git's mode and id for a file, or None if there is no such file."""
_Changes = dict[str, tuple[_Entry, _Entry]]


def _changes(git: PrivateGit, before: Snapshot, after: Snapshot) -> _Changes:
    changes: _Changes = {
        path: (old and _entry(*old), new and _entry(*new))
        for path, (old, new) in differing(git, before.tree, after.tree).items()
    }
    if only_mode := set(changed_modes(before, after)).difference(changes):
        for line in fields(git("ls-tree", "-r", "-z", after.tree)):
            facts, path = line.split("\t", 1)
            if path in only_mode:
                mode, _, id = facts.split()
                changes[path] = _entry(mode, id), _entry(mode, id)
    return changes


def _entry(mode: str, id: str) -> _Entry:
    return int(mode, 8), id
