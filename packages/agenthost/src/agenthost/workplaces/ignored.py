"""Brings the user's ignored files, such as `.venv` and `target`, into an isolated copy.

A large folder shows through from the real one, below the copy, in one overlay. A small one is
copied instead. An overlay cannot rename a folder that has anything of a lower layer in it, so
`git mv src lib` would otherwise fail because of one generated file in `src`.
"""

import os
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from agenthost.patches.cache import key_of
from agenthost.patches.folder import Folder
from agenthost.patches.snapshots import with_whole_caches
from agenthost.sandbox.copying import Budget, copy_tree, remove, walk

# Python writes these again in a moment, and they are in every folder of its sources.
_LEFT_OUT = "__pycache__"
MAX_ENTRIES_OF_A_SMALL_FOLDER = 200
MAX_BYTES_OF_A_SMALL_FOLDER = 8 * 1024**2
MAX_COPIED_ENTRIES = 5000
MAX_COPIED_BYTES = 64 * 1024**2


class IgnoredFiles:
    """The `ignored` paths of the user's folder `root`, which its `copy` is to have too."""

    def __init__(self, root: Path, copy: Path, ignored: Sequence[str]) -> None:
        self._root, self._copy = root, copy
        self.layers = copy.with_name(f"{copy.name}.layers")
        self._ready = self.layers / "ready"
        """Its time is when the copy was complete. What changed later, the agent has written."""
        paths = map(Path, with_whole_caches(root, ignored))
        names = {path for path in paths if path.name != _LEFT_OUT}
        self._names = sorted(names, key=lambda name: (len(name.parts), name))

    @property
    def paths(self) -> list[Path]:
        return [self._root / name for name in self._names]

    def bring(self, secrets: Collection[Path], shown: Collection[Path], set_up: Path) -> list[Path]:
        """Copy the small ones, unless an earlier job has. Return those that must show through.

        A secret that is `shown` is never copied, since a session's next job may not show it.
        `set_up` is the layer with what a set-up line has installed, which a copy would cover.
        """
        is_new, below = not self._ready.exists(), []
        budget = Budget(MAX_COPIED_ENTRIES, MAX_COPIED_BYTES)
        small = Budget(MAX_ENTRIES_OF_A_SMALL_FOLDER, MAX_BYTES_OF_A_SMALL_FOLDER)
        around_shown = {each for path in shown for each in (path, *path.parents)}
        for name in self._names:
            if (real := self._root / name) in secrets or not os.path.lexists(real):
                continue
            if is_new:
                self._upgrade_from_version_1(name)
            if real in around_shown or not budget.spend_on(real, small):
                below.append(real)
            elif os.path.lexists(set_up / name):
                continue
            elif is_new:
                copy_tree(real, self._copy / name, secrets)
            elif not Folder(self._copy).status(str(name)):
                below.append(real)
        if is_new:
            self.mark_as_ready()
        return below

    def mark_as_ready(self, *, again: bool = False) -> None:
        if not again or self._ready.exists():
            self.layers.mkdir(mode=0o700, exist_ok=True)
            self._ready.touch()

    def was_written(self, path: str) -> bool:
        """Whether the agent has created or changed a file at or below this ignored path."""
        if not (self._ready.exists() and Folder(self._copy).status(path)):
            return False
        since = self._ready.stat().st_ctime_ns
        return any(
            # An empty file may be a mount point of ours, and a device is the mark of a deletion.
            status.st_ctime_ns > since and status.st_size and stat.S_ISREG(status.st_mode)
            for file, status in walk(self._copy / path)
            if file.parent.name != _LEFT_OUT
        )

    def _upgrade_from_version_1(self, name: Path) -> None:
        """Move what an agent wrote in an ignored folder into the copy, for a session of version 1.

        Such a session had a layer for each ignored folder, and only a mount point in the copy.
        """
        target, layer = self._copy / name, self.layers / key_of(self._root / name)
        status = Folder(self._copy).status(str(name))
        if status and stat.S_ISREG(status.st_mode) and not status.st_size:
            remove(target)
        elif status and layer.is_dir():
            with suppress(OSError):
                layer.rename(target)
