"""Changes files in the user's folder, either all of them or none.

The disk may fill up, and we may be killed, at any step. So a transfer has three stages:

- It writes a `Journal`, and then each new file as a draft beside its place. That takes all the
  space that it will need, and changes none of the user's files.
- It renames each old file aside, and each draft into place. Undoing a rename takes no space.
- It marks the journal as done, by a rename too, and removes the old files.

A journal that is still there marks an interrupted transfer, which `put_back` rolls back.
"""

import json
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from agenthost.errors import PatchError
from agenthost.patches.cache import key_of
from agenthost.patches.folder import Folder, Spellings
from agenthost.patches.merging import file_at, same_content
from agenthost.patches.replaced import keep_replaced
from agenthost.patches.snapshots import MAX_FILE_BYTES, parents_of
from agenthost.patches.versions import Stage, Version, version_of
from agenthost.state.changes import some_of
from agenthost.stored import parse_stored
from agentregistry import RegistryError
from agentregistry.toolkit import exclusive, is_held, remove_tree, write_json

_JOURNAL, _DONE = "plan.json", "done.json"
_DRAFT_OF_VERSION_1 = ".contenox-draft-5d1f0c7e"


@dataclass(frozen=True)
class Step:
    """The change of one path, to the version `wanted` or to no file."""

    path: str
    had_file: bool
    wanted: Version | None
    stem: str
    """The path of its draft and of its old file, but for their endings. It is in the nearest folder
    that stays, and so on the same file system.
    """


@dataclass(frozen=True)
class Journal:
    """What a transfer is doing to the folder `root`."""

    job_id: str
    root: str
    reverse: bool
    was_applied: bool | None = None
    object_format: str = "sha1"
    paths: Sequence[str] = ()
    """What a journal of version 1 has in place of `steps`."""
    steps: Sequence[Step] = ()
    removed_folders: Stage = field(default_factory=dict)
    made_folders: Stage = field(default_factory=dict)
    version: int = 2


class Transfer:
    """Changes the files in `root`. Hold `lock` while you use it.

    The caller saves in `backup` each file that it is about to replace and that git lacks.
    """

    def __init__(self, state: Path, root: Path) -> None:
        self._state, self._folder = state, Folder(root)
        self.scratch = state / "transfers" / key_of(root)
        self.backup = self.scratch / "old"
        self.saved: Path | None = None
        """Where `backup` went when the transfer was done, if it had any file."""

    def lock(self) -> AbstractContextManager[None]:
        return exclusive(_lock_of(self.scratch))

    @property
    def journal(self) -> Journal | None:
        """The journal of an earlier transfer that was interrupted."""
        return _read_journal(self.scratch / _JOURNAL)

    def in_the_way_of(
        self, wanted: Mapping[str, Version | None], removed: Stage | None = None
    ) -> list[str]:
        """Return the files that block those in `wanted`, and are not among them.

        The folders that have to make way are added to `removed`.
        """
        spellings, removed = Spellings(self._folder), {} if removed is None else removed
        going = {spellings.of(p) for p in wanted if file_at(p, self._folder, spellings, wanted)}
        found = {each for p in wanted if wanted[p] for each in self._in_the_way(p, removed)}
        return sorted(each for each in found if spellings.of(each) not in going)

    def lay_out(
        self, journal: Journal, wanted: Mapping[str, Version | None], after: Stage
    ) -> Journal:
        """Fill in the steps that lead to `wanted`. Raises if anything else is in their way.

        `after` has the folders that should be there then. Any other is removed if it becomes empty.
        """
        folder, spellings, token = self._folder, Spellings(self._folder), os.urandom(4).hex()
        going = {spellings.of(p) for p in wanted if file_at(p, folder, spellings, wanted)}
        needed = {each for path in wanted if wanted[path] for each in parents_of(path)}
        # An empty folder that made way for a file comes back when that file goes.
        made_way = tuple(f"{path}/" for path in wanted if not wanted[path])
        needed |= {each for each in after if each.endswith("/") and each.startswith(made_way)}
        removed: Stage = {}
        if blocking := self.in_the_way_of(wanted, removed):
            raise PatchError(f"the patch does not fit: {some_of(blocking)} is in the way")
        losing_files = {each for path in going for each in parents_of(path or "")}
        for each in sorted(losing_files - needed - after.keys(), reverse=True):
            inside = (each + name for name in folder.names_in(each))
            is_emptied = all(path in going or f"{path}/" in removed for path in inside)
            # The folder that the user stands in stays, or their shell would be left in none.
            if is_emptied and not (folder.root / each).samefile("."):
                removed[each] = self._version_of_folder(each)

        def stays(path: str) -> bool:
            return folder.is_folder(path) and spellings.of(path) not in removed

        steps = []
        for number, (path, version) in enumerate(sorted(wanted.items())):
            beside = max(filter(stays, parents_of(path)), default="")
            had_file = file_at(path, folder, spellings, wanted) is not None
            steps.append(Step(path, had_file, version, f"{beside}.contenox-{token}-{number}"))
        made = {each: after.get(each, Version(0o755)) for each in needed if not stays(each)}
        return replace(journal, steps=steps, removed_folders=removed, made_folders=made)

    def carry_out(
        self,
        journal: Journal,
        content: Callable[[Version], bytes],
        statuses: Mapping[str, os.stat_result],
        note: Callable[[bool], None],
    ) -> None:
        """Take the steps. If one fails, or a file is not as in `statuses`, put everything back.

        `note` is called last, with True, to record the outcome. A rollback calls it with False.
        """
        try:
            write_json(self.scratch / _JOURNAL, asdict(journal))
            for step in journal.steps:
                if step.wanted:
                    draft, like = f"{step.stem}.new", step.path if step.had_file else None
                    self._folder.create(draft, content(step.wanted), step.wanted.mode, like)
            self._switch(journal, statuses)
            note(True)
            (self.scratch / _JOURNAL).rename(self.scratch / _DONE)
        except BaseException:
            self.put_back(lambda: note(False))
            raise
        self.tidy()

    def put_back(self, note: Callable[[], None]) -> None:
        """Roll back an unfinished transfer, and then call `note`.

        A file that the user has edited since is left alone. If any file is not restored, this
        raises, but only once, so that the folder is not blocked for good.
        """
        if journal := self.journal:
            undo = self._roll_back if journal.version > 1 else self._roll_back_version_1
            left = undo(journal)
            with suppress(OSError, RegistryError):
                note()
            (self.scratch / _JOURNAL).unlink()
            if left:
                saved = keep_replaced(self._state, journal.job_id, self._folder.root, self.backup)
                problem = f"what the job {journal.job_id} had half done is put back"
                where = f"in {saved}, or in git" if saved else "in git"
                problem += f", but for {some_of(left)}, which changed since or cannot be written"
                remove_tree(self.scratch)
                raise PatchError(f"{problem}. The earlier files are {where}")
        self.tidy()

    def tidy(self) -> None:
        """Remove what a transfer that has ended, or had not begun, has left behind."""
        with suppress(OSError):
            if done := _read_journal(self.scratch / _DONE):
                for step in done.steps:
                    with suppress(OSError):
                        self._folder.remove(f"{step.stem}.old")
                self.saved = keep_replaced(self._state, done.job_id, self._folder.root, self.backup)
                (self.scratch / _DONE).unlink()
            remove_tree(self.scratch)

    def _switch(self, journal: Journal, statuses: Mapping[str, os.stat_result]) -> None:
        folder = self._folder

        def move_aside(step: Step) -> None:
            folder.move(step.path, aside := f"{step.stem}.old")
            # Compare only now, when nobody can open the file by its name any more.
            if _signature(folder.status(aside)) != _signature(statuses.get(step.path)):
                raise PatchError(f"{step.path!r} changed as the patch was prepared; try again")

        for step in (step for step in journal.steps if not step.wanted):
            move_aside(step)
        for each in sorted(journal.removed_folders, reverse=True):
            folder.remove_folder(each)
        for each, version in sorted(journal.made_folders.items()):
            folder.make_folder(each, version.mode)
        for step in (step for step in journal.steps if step.wanted):
            if step.had_file:
                move_aside(step)
            folder.move(f"{step.stem}.new", step.path)

    def _roll_back(self, journal: Journal) -> list[str]:
        """Return the paths that could not be restored. Any number of tries give the same result."""
        folder, spellings, left = self._folder, Spellings(self._folder), set()
        paths, ours = {step.path for step in journal.steps}, []
        for step in journal.steps:
            with suppress(OSError):
                was_reached = not step.had_file or folder.status(f"{step.stem}.old")
                is_written = step.wanted and was_reached and not folder.status(f"{step.stem}.new")
                if is_written and file_at(step.path, folder, spellings, paths):
                    if same_content(self._version_at(step.path, journal), step.wanted):
                        ours.append(step.path)
                    else:
                        left.add(step.path)
        for path in (*ours, *(f"{step.stem}.new" for step in journal.steps)):
            try:
                folder.remove(path)
            except OSError:
                left.add(path)
        for each in sorted(journal.made_folders, reverse=True):
            with suppress(OSError):
                folder.remove_folder(each)
        for each, version in sorted(journal.removed_folders.items()):
            with suppress(OSError):
                folder.make_folder(each, version.mode)
        for step in journal.steps:
            try:
                if folder.status(aside := f"{step.stem}.old"):
                    folder.move(aside, step.path)
            except OSError:
                left.add(step.path)
                with suppress(OSError):
                    folder.remove(f"{step.stem}.old")
        return sorted(left)

    def _roll_back_version_1(self, journal: Journal) -> list[str]:
        """Like `_roll_back`. Version 1 had each old file in `old/`, and each new one in `new/`."""
        old, new = Folder(self.backup), Folder(self.scratch / "new")
        wanted: dict[str, Version | None] = {}
        contents, left = dict[Version, bytes](), []
        for path in journal.paths:
            with suppress(OSError):
                self._folder.remove(max(parents_of(path), default="") + _DRAFT_OF_VERSION_1)
            found, was = self._version_at(path, journal), self._version_at(path, journal, old)
            known = was, self._version_at(path, journal, new)
            if found and not any(same_content(found, each) for each in known):
                left.append(path)
            elif found != was:
                wanted[path] = was
                contents |= {was: old.read(path, was.mode)} if was else {}
        statuses = {path: status for path in wanted if (status := self._folder.status(path))}
        # This transfer gets a folder of its own, so that the old files stay until it is through.
        back = Transfer(self.scratch, self._folder.root)
        try:
            back.put_back(lambda: None)
            steps = back.lay_out(replace(journal, version=2), wanted, {})
            back.carry_out(steps, contents.__getitem__, statuses, lambda _: None)
        except (OSError, PatchError, RegistryError):
            left += wanted
        return left

    def _version_at(
        self, path: str, journal: Journal, folder: Folder | None = None
    ) -> Version | None:
        folder = folder or self._folder
        if (status := folder.status(path)) is None or stat.S_ISDIR(status.st_mode):
            return None
        if status.st_size > MAX_FILE_BYTES:
            return Version(status.st_mode)
        return version_of(folder.read(path, status.st_mode), status.st_mode, journal.object_format)

    def _version_of_folder(self, path: str) -> Version:
        status = self._folder.status(path)
        return Version(status.st_mode if status else 0o755)

    def _in_the_way(self, path: str, removed: Stage) -> Iterator[str]:
        """Yield the files at `path`, below it, or in place of a folder above it.

        The folders that have to make way for it are added to `removed`.
        """
        for each in (*parents_of(path), path):
            if not self._folder.is_folder(each):
                yield from [each.rstrip("/")] if self._folder.status(each) else []
                return
        removed[f"{path}/"] = self._version_of_folder(path)
        for name in self._folder.names_in(path):
            yield from self._in_the_way(f"{path}/{name}", removed)


def interrupted(state: Path) -> list[Journal]:
    """Return the journals of the transfers whose process died before it had changed every file."""
    folders = (folder for folder in state.glob("transfers/*") if not is_held(_lock_of(folder)))
    return [journal for each in folders if (journal := _read_journal(each / _JOURNAL))]


def tidy_completed(state: Path) -> None:
    """Finish the transfers whose process died after it had changed every file."""
    for journal in filter(None, map(_read_journal, state.glob(f"transfers/*/{_DONE}"))):
        with (transfer := Transfer(state, Path(journal.root))).lock():
            if not transfer.journal:
                transfer.tidy()


def _signature(status: os.stat_result | None) -> object:
    return status and (status.st_mode, status.st_size, status.st_mtime_ns)


def _lock_of(scratch: Path) -> Path:
    return scratch.parent.parent / "locks" / f"transfer-{scratch.name}"


def _read_journal(file: Path) -> Journal | None:
    with suppress(OSError, ValueError):
        return parse_stored(Journal, json.loads(file.read_bytes()))
    return None
