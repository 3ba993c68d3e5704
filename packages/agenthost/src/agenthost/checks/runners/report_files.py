"""Reads the files that a check has left. Its code is not trusted, so they may be anything."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

FILE_BYTES = 64 * 2**20
TOTAL_BYTES = 256 * 2**20


def files_below(folder: Path) -> list[Path]:
    """List the files in and below a folder, by name, without following a symlink on the way."""
    found: list[Path] = []
    left = [folder] if os.path.realpath(folder) == str(folder) else []
    while left:
        try:
            with os.scandir(left.pop()) as entries:
                for entry in entries:
                    (left if entry.is_dir(follow_symlinks=False) else found).append(Path(entry))
        except OSError:
            continue
    return sorted(found)


def contents_of(paths: Iterable[Path]) -> Iterator[bytes | None]:
    """Yield each file's content, or None if it is no regular file or is over one of the limits."""
    left = TOTAL_BYTES
    for path in paths:
        content = _read(path, min(left, FILE_BYTES))
        left -= len(content or b"")
        yield content


def _read(path: Path, limit: int) -> bytes | None:
    try:
        if not stat.S_ISREG((status := path.lstat()).st_mode) or status.st_size > limit:
            return None
        # A process that has outlived the check could have replaced the file since.
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return file.read(status.st_size)
    except OSError:
        return None
