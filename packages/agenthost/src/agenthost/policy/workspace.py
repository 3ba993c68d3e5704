"""The folders of a session, as rules see them.

Paths are strings that end with a slash here. That makes "is inside" a test of a prefix, which is
quick enough to judge each file of a large patch.
"""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

MAX_PATH_LENGTH = 4096

PathLike = str | os.PathLike[str]

_MOST_LINKS = 40


def as_named(path: PathLike) -> str:
    """Normalize an absolute path without following symlinks, and end it with a slash."""
    return f"/{os.path.normpath(path).strip('/')}/".replace("//", "/")


def as_resolved(path: PathLike) -> str:
    return as_named(os.path.realpath(path))


def is_temporary(path: PathLike) -> bool:
    """Whether a path leads to a temporary file.

    A repository, a home folder or our own state may lie in `/tmp` too, as often in CI. What is in
    one of those is not temporary.
    """
    roots = {as_resolved(root) for root in (tempfile.gettempdir(), "/tmp", "/var/tmp")}
    home = as_resolved(Path.home())
    for folder in map(as_named, (real := Path(as_resolved(path)), *real.parents)):
        if folder == home or any(
            os.path.lexists(folder + name) for name in (".git", "contenox.db")
        ):
            return False
        if folder in roots:
            return folder != as_named(real)
    return False


class Workspace:
    """The session's folders, resolved anew for each judgement because symlinks can change."""

    def __init__(self, cwd: PathLike, added: Iterable[PathLike] = ()) -> None:
        self.cwd = Path(cwd).absolute()
        self.named, self.resolved = as_named(self.cwd), as_resolved(self.cwd)
        self._roots = (self.resolved, *map(as_resolved, added))

    def contains(self, path: PathLike) -> bool:
        return as_resolved(path).startswith(self._roots)

    def spellings(self, path: str, *, trust_own_links: bool) -> set[str]:
        """The absolute forms of a path in a rule: as written, and with symlinks followed.

        The agent and the repository's authors can create symlinks in the session's folders. Without
        `trust_own_links` those are not followed, so that a link from `src` to `/etc` cannot
        redirect a rule that allows `src/**`.
        """
        if not path:
            return {self.named, self.resolved}
        written = {as_named(os.path.join(cwd, path)) for cwd in (self.named, self.resolved)}  # noqa: PTH118
        untrusted = () if trust_own_links else self._roots
        return written | {self._follow_links(each, untrusted) for each in written}

    def _follow_links(self, path: str, untrusted: tuple[str, ...]) -> str:
        reached = self.resolved if path.startswith(self.resolved) else "/"
        ahead, links = path.removeprefix(reached).split("/")[::-1], 0
        while ahead and links <= _MOST_LINKS:
            name = ahead.pop()
            if name in ("", ".", ".."):
                reached = as_named(reached + name) if name else reached
            elif reached.startswith(untrusted) or not (target := _link_target(reached + name)):
                reached += name + "/"
            else:
                reached, links = "/" if target.startswith("/") else reached, links + 1
                ahead += target.split("/")[::-1]
        return path if ahead else reached


def _link_target(path: str) -> str | None:
    try:
        return os.readlink(path)  # noqa: PTH115
    except (OSError, ValueError):
        return None
