"""Copies ignored files and folders into a sandbox's tree, within a budget."""

import os
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agenthost.sandbox.overlays import make_whiteout
from agenthost.threads import check_cancelled
from agentregistry.toolkit import remove_tree


@dataclass
class Budget:
    """How much may still be copied."""

    entries: int
    size: int

    def spend_on(self, path: Path, at_most: "Budget | None" = None) -> bool:
        """Take what a copy of `path` needs, or else take nothing and return False."""
        most, entries, size = at_most or self, 0, 0
        for _, status in walk(path):
            entries, size = entries + 1, size + status.st_size * stat.S_ISREG(status.st_mode)
            if entries > min(self.entries, most.entries) or size > min(self.size, most.size):
                return False
        self.entries, self.size = self.entries - entries, self.size - size
        return True


def walk(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield a path and all that can be read below it, parents first. No symlink is followed."""
    waiting = [top]
    while waiting:
        check_cancelled()
        with suppress(OSError):
            yield (path := waiting.pop()), (status := path.lstat())
            if stat.S_ISDIR(status.st_mode):
                waiting += path.iterdir()


def copy_tree(source: Path, target: Path, without: Collection[Path] = ()) -> None:
    """Copy a file, symlink or folder with its times, but keep what `target` has already.

    An agent may have put symlinks in `target`. Nothing is written through one.
    """
    if target.parent.resolve() != target.parent:
        return
    with suppress(OSError):
        target.parent.mkdir(parents=True, exist_ok=True)
    entered = {source.parent}
    for path, status in walk(source):
        copy = target / path.relative_to(source)
        if path in without or path.parent not in entered:
            continue
        with suppress(FileNotFoundError, PermissionError, FileExistsError, NotADirectoryError):
            if stat.S_ISDIR(status.st_mode) and not copy.is_symlink():
                copy.mkdir(status.st_mode & 0o777 | 0o700, exist_ok=True)
                entered.add(path)
            elif os.path.lexists(copy):
                continue
            elif stat.S_ISCHR(status.st_mode):
                make_whiteout(copy)
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                shutil.copy2(path, copy, follow_symlinks=False)


def remove(path: Path) -> None:
    """Remove whatever is at `path`, without following it if it is a symlink."""
    remove_tree(path)
    path.unlink(missing_ok=True)


def make_mount_point(folder: Path, name: Path, *, is_dir: bool) -> bool:
    """Create the file or folder `name` below `folder`, and return whether that worked.

    It fails if the path goes through a symlink, which could lead anywhere.
    """
    with suppress(OSError):
        if (point := folder / name).resolve() == point:
            (point if is_dir else point.parent).mkdir(parents=True, exist_ok=True)
            if not point.exists():
                point.touch()
            return point.is_dir() == is_dir
    return False


def clear_way(layer: Path, name: Path, *, is_dir: bool = False) -> Path:
    """Make room for an entry in a layer, whatever an agent has left there, and return its path.

    Its parents become real folders. So does the entry if it `is_dir`; otherwise it is removed.
    """
    for folder in (*reversed(name.parents[:-1]), *[name] * is_dir):
        if (path := layer / folder).is_symlink() or not path.is_dir():
            remove(path)
            path.mkdir()
        path.chmod(path.stat().st_mode | 0o700)
    if not is_dir:
        remove(layer / name)
    return layer / name
