"""Text files read and written for an agent, inside its session's folders."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from agenthost.errors import FileRefused
from agenthost.local.folders import PathLike

MAX_TEXT_BYTES = 10 * 1024 * 1024

_TOO_LARGE = f"is larger than the limit of {MAX_TEXT_BYTES // 1024**2} MiB"
# O_PATH, where there is one, passes through folders that may be entered but not listed.
_FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def read_text(path: PathLike, line: int | None = None, limit: int | None = None) -> str:
    """Read a UTF-8 file, with its line endings unchanged.

    `path` should come from `Folders.confine`, as no symlink in it is followed. `line` is the first
    line to read, counted from 1, and `limit` the most lines to return. Raises `FileRefused` for
    more than 10 MiB or for anything but a regular UTF-8 file, and `OSError` if it cannot be opened.
    """
    return read_under(None, Path(path).absolute(), line, limit)


def write_text(path: PathLike, content: str) -> None:
    """Replace or create a file atomically, along with any missing folders above it.

    `path` should come from `Folders.confine`, as no symlink in it is followed. An existing file
    keeps its permissions. Raises `FileRefused` for more than 10 MiB or for a read-only or special
    file, and `OSError` if the write fails.
    """
    write_under(None, Path(path).absolute(), content)


def open_under(root: int | None, path: Path) -> BinaryIO:
    """Open a regular file for reading. `root` is a descriptor of a sandbox's `/`, or None."""
    with _parent_of(root, path, create=False) as folder:
        # Merely opening a device can have effects, so look first.
        _require_regular(path, os.stat(path.name, dir_fd=folder, follow_symlinks=False))
        descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    with ExitStack() as unless_regular:
        unless_regular.callback(os.close, descriptor)
        _require_regular(path, os.fstat(descriptor))
        unless_regular.pop_all()
    return os.fdopen(descriptor, "rb")


def read_under(
    root: int | None, path: Path, line: int | None = None, limit: int | None = None
) -> str:
    with open_under(root, path) as file:
        _skip_lines(file, (line or 1) - 1)
        content = file.read(MAX_TEXT_BYTES + 1) if limit is None else _take_lines(file, limit)
    if len(content) > MAX_TEXT_BYTES:
        raise FileRefused(f"{path} {_TOO_LARGE}; read a part of it, with line and limit")
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError as error:
        raise FileRefused(f"{path} is not UTF-8 text") from error


def write_under(root: int | None, path: Path, content: str) -> None:
    try:
        encoded = content.encode("utf-8")
    except UnicodeEncodeError as error:
        raise FileRefused(f"the text for {path} is not valid Unicode") from error
    if len(encoded) > MAX_TEXT_BYTES:
        raise FileRefused(f"the text for {path} {_TOO_LARGE}")
    with _parent_of(root, path, create=True) as folder:
        old = _replaceable(path, folder)
        draft = f".contenox-{os.urandom(8).hex()}"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(draft, flags, 0o600 if old else 0o666, dir_fd=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(encoded)
                file.flush()
                if old:
                    with suppress(OSError):  # Only root may give a file away.
                        os.fchown(descriptor, old.st_uid, old.st_gid)
                    os.fchmod(descriptor, old.st_mode & 0o777)
                os.fsync(descriptor)
            os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise


@contextmanager
def _parent_of(root: int | None, path: Path, *, create: bool) -> Iterator[int]:
    """Open the folder that holds `path`, one component at a time, without following symlinks.

    A confined path is already resolved. A symlink in it was therefore planted after the check, and
    could lead out of the session's folders.
    """
    folder = os.open(path.anchor, _FOLDER_FLAGS) if root is None else os.dup(root)
    try:
        for name in path.parts[1:-1]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            outer, folder = folder, os.open(name, _FOLDER_FLAGS, dir_fd=folder)
            os.close(outer)
        yield folder
    except OSError as error:
        # Calls relative to a descriptor would name only the last part.
        raise OSError(error.errno or errno.EIO, error.strerror, str(path)) from error
    finally:
        os.close(folder)


def _replaceable(path: Path, folder: int) -> os.stat_result | None:
    """The status of the file that a write would replace, or None if there is none.

    The write ends in a rename, which ignores that file's permissions, so they are checked here.
    """
    try:
        old = os.stat(path.name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    _require_regular(path, old)
    if not old.st_mode & 0o222 or not os.access(path.name, os.W_OK, dir_fd=folder):
        raise FileRefused(f"{path} is read-only")
    return old


def _require_regular(path: Path, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        what = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise FileRefused(f"{path} is {what}")


def _skip_lines(file: BinaryIO, count: int) -> None:
    while count > 0 and (piece := file.readline(MAX_TEXT_BYTES)):
        count -= piece.endswith(b"\n")


def _take_lines(file: BinaryIO, count: int) -> bytes:
    taken = bytearray()
    while count > 0 and (piece := file.readline(MAX_TEXT_BYTES + 1 - len(taken))):
        taken += piece
        count -= 1
    return bytes(taken)
