"""The folders that a session may use, and whether a path leads into them."""

import os
from pathlib import Path

from agenthost.errors import OutsideFolders
from agenthost.policy import MAX_PATH_LENGTH

_MOST_LINKS = 40

PathLike = str | os.PathLike[str]


def real_path(path: PathLike) -> Path:
    """Resolve a path's symlinks. Unlike `Path.resolve`, this does not raise at a loop of them."""
    return Path(os.path.realpath(path))


class Folders:
    """The folders of a session, with symlinks resolved. The first is its working folder."""

    def __init__(self, cwd: PathLike, *more: PathLike) -> None:
        self.roots = tuple(dict.fromkeys(real_path(root) for root in (cwd, *more)))
        self.cwd = self.roots[0]

    def __repr__(self) -> str:
        return f"Folders({', '.join(repr(str(root)) for root in self.roots)})"

    def confine(self, path: PathLike) -> Path:
        """Resolve a path's symlinks, and return the result if it is inside the folders.

        A relative path starts at the working folder, and the file need not exist. Raises
        `OutsideFolders` if the path leads elsewhere or is invalid.
        """
        if len(str(path)) > MAX_PATH_LENGTH:
            raise OutsideFolders(f"a path is longer than the limit of {MAX_PATH_LENGTH} characters")
        try:
            resolved = self._resolve(self.cwd / path)
        except (ValueError, OSError) as error:
            raise OutsideFolders(f"{str(path)!r} is not a valid path") from error
        if resolved is None:
            raise OutsideFolders(f"{path} leads through a loop of symlinks")
        if not any(map(resolved.is_relative_to, self.roots)):
            roots = ", ".join(map(str, self.roots))
            raise OutsideFolders(f"{path} is outside the session's folders ({roots})", resolved)
        return resolved

    def _resolve(self, path: Path) -> Path | None:
        resolved = real_path(path)
        # At a loop realpath gives up, and leaves the symlinks after it unresolved.
        return None if any(map(os.path.islink, (resolved, *resolved.parents))) else resolved

    def contains(self, path: PathLike) -> bool:
        """Whether `confine` would accept the path."""
        try:
            self.confine(path)
        except OutsideFolders:
            return False
        return True


class SandboxFolders(Folders):
    """A session's folders as seen from inside a sandbox, whose `/` is the descriptor `root`.

    Under isolation a copy is mounted over the working folder. Its symlinks may differ from the real
    folder's, so paths must be resolved in the sandbox's view.
    """

    def __init__(self, folders: Folders, root: int) -> None:
        self.roots, self.cwd, self._root = folders.roots, folders.cwd, root

    def _resolve(self, path: Path) -> Path | None:
        """Follow symlinks by hand, since the kernel would start an absolute one at our own `/`."""
        resolved, ahead, links = Path("/"), list(reversed(path.parts[1:])), 0
        while ahead:
            name = ahead.pop()
            step = resolved.parent if name == ".." else resolved / name
            try:
                target = os.readlink(f".{step}", dir_fd=self._root)
            except OSError:
                resolved = step
                continue
            if (links := links + 1) > _MOST_LINKS:
                return None
            resolved = Path("/") if target.startswith("/") else resolved
            ahead += reversed(target.split("/"))
        return resolved


class FarFolders(Folders):
    """Folders on another machine. Its symlinks cannot be seen, so paths are compared as text."""

    def __init__(self, *roots: Path) -> None:
        self.roots = tuple(dict.fromkeys(Path(os.path.normpath(root)) for root in roots))
        self.cwd = self.roots[0]

    def confine(self, path: PathLike) -> Path:
        named = Path(os.path.normpath(self.cwd / path))
        if not any(map(named.is_relative_to, self.roots)):
            raise OutsideFolders(f"{path} is outside the session's folders")
        return named


def outside_of(folder: Path, search_path: str) -> list[str]:
    """The entries of a list such as PATH, but for the absolute ones that lead into `folder`."""
    inside = f"{str(folder).rstrip('/')}/"
    return [
        entry
        for entry in search_path.split(os.pathsep)
        if not (entry.startswith("/") and f"{os.path.realpath(entry)}/".startswith(inside))
    ]
