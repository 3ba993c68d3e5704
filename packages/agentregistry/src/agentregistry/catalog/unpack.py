"""Unpacking an archive, so that nothing lands outside its folder.

No symlink exists until every file is written, so no write can follow one. The standard library
is not used to extract: it drops a zip's links and modes, and its tar filter has had escapes.
"""

import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from agentregistry.catalog.http import CatalogError

MAX_BYTES = 4 << 30
MAX_MEMBERS = 100_000
_MAX_LINK_BYTES = 4096
_TAR_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".tar")


def inside(root: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise CatalogError(f"the path {name!r} leads outside the agent's folder")
    return root / path


def unpack(download: IO[bytes], file_name: str, root: Path, command: str) -> None:
    """Fill the empty folder `root`. What is not named as an archive is `command` itself."""
    tree = _Tree(root.resolve())
    try:
        if file_name.lower().endswith(".zip"):
            _unzip(download, tree)
        elif file_name.lower().endswith(_TAR_SUFFIXES):
            _untar(download, tree)
        else:
            tree.add_file(command, download, 0, stat.S_IXUSR)
        tree.make_links()
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise CatalogError(f"{file_name} cannot be unpacked ({error})") from error


class _Tree:
    """The files being written, and the count of what they use."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._bytes = 0
        self._members = 0
        self._links: list[tuple[Path, str]] = []

    def add_folder(self, name: str) -> None:
        self._place(name).mkdir(exist_ok=True)

    def add_file(self, name: str, content: IO[bytes], size: int, mode: int) -> None:
        """`size` is what the archive claims; neither library reads past it."""
        self._bytes += size
        if self._bytes > MAX_BYTES:
            raise CatalogError(f"it unpacks to more than the limit of {MAX_BYTES >> 20} MiB")
        path = self._place(name)
        with path.open("wb") as file:
            while piece := content.read(1 << 20):
                file.write(piece)
        path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)

    def add_hard_link(self, name: str, original: str) -> None:
        self._place(name).hardlink_to(inside(self._root, original))

    def add_symlink(self, name: str, target: str) -> None:
        inside(self._root, os.path.normpath(PurePosixPath(name).parent / target))
        self._links.append((self._place(name), target))

    def make_links(self) -> None:
        # Each link's parents were made as real folders, so one link cannot sit under another.
        for path, target in self._links:
            path.symlink_to(target)
        for path, _ in self._links:
            if not path.exists():
                path.unlink()
            elif not path.resolve(strict=True).is_relative_to(self._root):
                raise CatalogError(f"the link {path.name!r} leads outside the agent's folder")

    def _place(self, name: str) -> Path:
        self._members += 1
        if self._members > MAX_MEMBERS:
            raise CatalogError(f"it holds more than the limit of {MAX_MEMBERS} files")
        path = inside(self._root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def _unzip(download: IO[bytes], tree: _Tree) -> None:
    with zipfile.ZipFile(download) as archive:
        for member in archive.infolist():
            mode = member.external_attr >> 16
            with archive.open(member) as content:
                if member.is_dir():
                    tree.add_folder(member.filename)
                elif stat.S_ISLNK(mode):
                    tree.add_symlink(member.filename, os.fsdecode(content.read(_MAX_LINK_BYTES)))
                else:
                    tree.add_file(member.filename, content, member.file_size, mode)


def _untar(download: IO[bytes], tree: _Tree) -> None:
    with tarfile.open(fileobj=download) as archive:
        for member in archive:
            if member.isdir():
                tree.add_folder(member.name)
            elif member.issym():
                tree.add_symlink(member.name, member.linkname)
            elif member.islnk():
                tree.add_hard_link(member.name, member.linkname)
            elif member.isfile() and (content := archive.extractfile(member)):
                tree.add_file(member.name, content, member.size, member.mode)
            else:
                raise CatalogError(f"{member.name!r} is not a file, a folder or a link")
