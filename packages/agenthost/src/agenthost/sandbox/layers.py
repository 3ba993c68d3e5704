"""Layers: folders of ours that receive what the agent writes to a private place in the sandbox.

Under an overlay mount (`overlays.py`), a layer starts empty. Without one, it is first filled with
copies. A named session keeps its layers between jobs, so a layer may already hold what the agent
put there, and we never follow a symlink in one.
"""

import os
import shutil
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from agenthost.patches.cache import key_of
from agenthost.sandbox.copying import copy_tree, make_mount_point, remove

MAX_COPIED_ENTRIES = 2000
MAX_LINKED_ENTRIES = 20_000
MAX_COPIED_FILE_BYTES = 8 * 1024**2
MAX_COPIED_BYTES = 64 * 1024**2
# These are linked whole. A mix of copies and links to another path would confuse their tools.
_NEVER_COPIED = {".git", ".venv", "node_modules", "venv"}


class Layers:
    """The layers of one sandbox, each a subfolder of `folder`."""

    def __init__(self, folder: Path, earlier: Sequence[Path] = ()) -> None:
        self.folder, self._earlier = folder, earlier
        self.over: dict[Path, Path] = {}
        """For each place, the folder that catches its writes."""
        self._bytes_left = MAX_COPIED_BYTES

    def add(self, place: Path) -> Path:
        layer = self.over[place] = self.folder / key_of(place)
        layer.mkdir(mode=0o700, parents=True, exist_ok=True)
        return layer

    def earlier(self, place: Path) -> list[Path]:
        """Return the layers in which earlier sandboxes wrote to `place`, the latest first."""
        return [layer for folder in self._earlier if (layer := folder / key_of(place)).is_dir()]

    def scratch(self, place: Path) -> Path:
        return self.folder / f"{key_of(place)}.mount"

    def copy_earlier(self, place: Path, layer: Path) -> None:
        """With no overlay to stack them, copy the earlier layers of `place` into `layer`, once."""
        done = self.folder / f"{key_of(place)}.filled"
        if (earlier := self.earlier(place)) and not done.exists():
            for each in earlier:
                copy_tree(each, layer)
            done.touch()

    def mirror(self, place: Path, without: Collection[Path]) -> list[Path]:
        """Make a layer that stands in for a folder, without the entries in `without`.

        Small files and symlinks are copied. The other entries are returned, for the caller to
        mount.

        This is how a single file is hidden in a read-only folder. A mount over the file itself
        would be lost when the user saves it, since editors write a new file and rename that.
        """
        layer, to_mount = self.add(place), []
        for entry in sorted(place.iterdir()):
            target = layer / entry.name
            if entry in without:
                with suppress(OSError):
                    target.unlink()
            elif not self._copy(entry, target) and (entry.is_dir() or entry.is_file()):
                # In an earlier job, the agent may have put something else under this name.
                if target.is_symlink() or target.is_dir() != entry.is_dir():
                    remove(target)
                to_mount.append(entry)
        return to_mount

    def fill(
        self, place: Path, original: Path | None, without: Collection[Path], needed: Sequence[str]
    ) -> Path:
        """Make a layer with copies of a folder's files, breadth first, and return it.

        Once the limits are reached, a file becomes a symlink into `original`, where the sandbox
        shows the real folder read-only. The top two levels of folders, and those on the way to a
        `needed` glob, are created regardless, so that the agent can write in them.
        """
        layer, folders, count = self.add(place), deque([Path()]), 0
        while folders:
            with suppress(OSError):
                for entry in (place / (folder := folders.popleft())).iterdir():
                    name, count = folder / entry.name, count + 1
                    target, has_room = layer / name, count < MAX_COPIED_ENTRIES
                    if entry in without:
                        continue
                    is_on_top = not folder.parts
                    is_wanted = has_room or len(name.parts) <= 2 or _leads_to(name, needed)
                    if is_wanted and _may_be_entered(entry):
                        if make_mount_point(layer, name, is_dir=True):
                            folders.append(name)
                    elif (has_room or is_on_top) and self._copy(entry, target, any_size=is_on_top):
                        continue
                    elif original and count < MAX_LINKED_ENTRIES and not os.path.lexists(target):
                        target.symlink_to(original / name)
        return layer

    def _copy(self, source: Path, target: Path, *, any_size: bool = False) -> bool:
        """Copy a file or symlink if it fits the limits. Return whether the layer now has it."""
        with suppress(OSError):
            size = source.lstat().st_size
            fits = any_size or size <= min(MAX_COPIED_FILE_BYTES, self._bytes_left)
            if source.is_symlink() or (source.is_file() and fits):
                if not source.is_symlink() and _is_older(target, source):
                    target.unlink()
                if not os.path.lexists(target):
                    self._bytes_left -= 0 if any_size else size
                    shutil.copy2(source, target, follow_symlinks=False)
                return True
        return False


def _may_be_entered(entry: Path) -> bool:
    return entry.is_dir() and not entry.is_symlink() and entry.name not in _NEVER_COPIED


def _is_older(copy: Path, source: Path) -> bool:
    return os.path.lexists(copy) and copy.lstat().st_mtime_ns < source.lstat().st_mtime_ns


def _leads_to(folder: Path, globs: Sequence[str]) -> bool:
    parts = folder.parts
    return any(all(map(fnmatchcase, parts, glob.split("/"))) for glob in globs)
