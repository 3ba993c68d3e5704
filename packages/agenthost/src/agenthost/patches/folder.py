"""The user's folder, reached without following any symlink below its root.

A patch can turn a folder into a symlink that leads anywhere. If a later step used a full path
through it, that step would change a file outside the repository. So each call opens the parent
folders one at a time, refusing links, and then acts relative to the last of them.
"""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

_A_REAL_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
_ACL = "system.posix_acl_access"
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Folder:
    """Reads and changes the files below `root`, by relative paths, which may end in a slash."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def status(self, path: str) -> os.stat_result | None:
        """The `lstat` of a path. None if nothing is there, or if it lies behind a symlink."""
        try:
            with self._parent_of(path) as (parent, name):
                return os.stat(name, dir_fd=parent, follow_symlinks=False)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise

    def is_folder(self, path: str) -> bool:
        return (status := self.status(path)) is not None and stat.S_ISDIR(status.st_mode)

    def names_in(self, path: str) -> list[str]:
        with self._parent_of(f"{path.rstrip('/')}/.") as (folder, _):
            return os.listdir(folder)  # noqa: PTH208

    def read(self, path: str, mode: int) -> bytes:
        """A regular file's content, or a symlink's target. `mode` says which of them it is."""
        if stat.S_ISLNK(mode):
            with self._parent_of(path) as (parent, name):
                return os.fsencode(os.readlink(name, dir_fd=parent))
        with self._open(path) as file:
            return file.read()

    def create(self, path: str, content: bytes, mode: int, like: str | None) -> None:
        """Create a file or a symlink, where there is nothing yet.

        It gets the owner and the extended attributes of the file `like`, which it is to replace.
        """
        with self._parent_of(path) as (parent, name):
            if stat.S_ISLNK(mode):
                os.symlink(os.fsdecode(content), name, dir_fd=parent)
                return
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with os.fdopen(os.open(name, flags, 0o600, dir_fd=parent), "wb") as file:
                file.write(content)
                if like and (status := self.status(like)) and stat.S_ISREG(status.st_mode):
                    with self._open(like) as old:
                        _copy_attributes(old.fileno(), file.fileno())
                _set_mode(file.fileno(), mode)

    def rewrite(self, path: str, content: bytes) -> None:
        """Give a regular file another content. It stays the same file, also under an overlay."""
        flags = os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
        with (
            self._parent_of(path) as (parent, name),
            os.fdopen(os.open(name, flags, dir_fd=parent), "wb") as file,
        ):
            file.write(content)

    def make_folder(self, path: str, mode: int) -> None:
        with self._parent_of(path) as (parent, name):
            os.mkdir(name, 0o700, dir_fd=parent)
        with self._parent_of(f"{path.rstrip('/')}/.") as (folder, _):
            _set_mode(folder, mode | 0o700 | os.fstat(folder).st_mode & stat.S_ISGID)

    def remove_folder(self, path: str) -> None:
        with self._parent_of(path) as (parent, name):
            os.rmdir(name, dir_fd=parent)

    def remove(self, path: str) -> None:
        """Remove a file or a symlink, if it is there."""
        if self.status(path):
            with self._parent_of(path) as (parent, name):
                os.unlink(name, dir_fd=parent)

    def move(self, source: str, target: str) -> None:
        """Rename a file to a path at which there is nothing."""
        # A disk that ignores case may remember a name for a moment after its file was renamed.
        if self.status(target):
            folder, _, name = target.rpartition("/")
            if name.casefold() in map(str.casefold, self.names_in(folder)):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), self.root / target)
        with self._parent_of(source) as (old, old_name), self._parent_of(target) as (new, new_name):
            os.rename(old_name, new_name, src_dir_fd=old, dst_dir_fd=new)

    def _open(self, path: str) -> BinaryIO:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with self._parent_of(path) as (parent, name):
            return os.fdopen(os.open(name, flags, dir_fd=parent), "rb")

    @contextmanager
    def _parent_of(self, path: str) -> Iterator[tuple[int, str]]:
        *parents, name = path.strip("/").split("/")
        descriptor = os.open(self.root, _A_REAL_FOLDER & ~os.O_NOFOLLOW)
        try:
            for part in parents:
                descriptor, above = os.open(part, _A_REAL_FOLDER, dir_fd=descriptor), descriptor
                os.close(above)
            yield descriptor, name
        except OSError as error:
            error.filename = self.root / path
            raise
        finally:
            os.close(descriptor)


class Spellings:
    """Tells how a folder's paths are really spelled. It lists each subfolder only once.

    On a disk that ignores case, `readme.md` can be opened even after it was renamed `README.md`.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._names_in = cache(lambda path: set(folder.names_in(path)))

    def of(self, path: str) -> str | None:
        """Return the path under which the disk lists what `path` opens, if that opens anything."""
        if self._folder.status(path) is None:
            return None
        spelled = ""
        for name in path.rstrip("/").split("/"):
            if name not in (names := self._names_in(spelled)):
                name = next((each for each in names if each.casefold() == name.casefold()), name)
            spelled += f"{name}/"
        return spelled if path.endswith("/") else spelled[:-1]


def _copy_attributes(old: int, new: int) -> None:
    """Give a new file the owner, the ACL and the user's own attributes of the one that it replaces.

    If a file has an ACL, the group's part of its mode is only an upper limit. The same mode without
    the ACL would give the whole group that access.
    """
    with suppress(PermissionError):  # Only root may give a file away.
        os.fchown(new, os.fstat(old).st_uid, os.fstat(old).st_gid)
    if sys.platform == "linux":
        with suppress(OSError):  # A new file inherits its folder's default ACL.
            os.removexattr(new, _ACL)
        with suppress(OSError):
            for name in os.listxattr(old):
                if name == _ACL or name.startswith("user."):
                    os.setxattr(new, name, os.getxattr(old, name))


def _set_mode(descriptor: int, mode: int) -> None:
    with suppress(PermissionError):  # Some file systems have no modes.
        os.fchmod(descriptor, stat.S_IMODE(mode))
