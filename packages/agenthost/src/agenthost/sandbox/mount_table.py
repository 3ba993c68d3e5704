"""`MountTable`: for each path of a sandbox, what a process may do there, and how it is mounted."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from agenthost.local.folders import real_path

Access = Literal["write", "private", "blank", "read", "hide"]
"""A `private` place can be written, but the writes do not reach the real one. So can a `blank` one,
which also shows nothing of the real one.
"""

ROOT = Path("/")
TMP = Path("/tmp")


class MountTable(dict[Path, Access]):
    """The nearest entry at or above a path decides. It starts with `/` read-only."""

    def __init__(self) -> None:
        super().__init__({ROOT: "read"})
        self.options: dict[Path, list[str | Path]] = {}
        """bubblewrap's options for an entry, without the destination, if its access does not imply
        them. An empty list means that the entry needs no mount.
        """

    def set(self, path: Path, access: Access, *options: str | Path) -> None:
        self[path], self.options[path] = access, list(options)

    def access(self, path: Path) -> Access:
        return self[self.entry_above(path)]

    def entry_above(self, path: Path) -> Path:
        return next(place for place in (path, *path.parents) if place in self)

    def options_for(self, path: Path) -> list[str | Path]:
        if path in self.options:
            return self.options[path]
        # Another program may remove an entry of /tmp or of the home folder at any time.
        return ["--bind" if self[path] == "write" else "--ro-bind-try", path]

    def cover(self, path: Path, content: Path, empty_file: str | Path) -> None:
        """Mount over `path`, at which the sandbox would see the file or folder `content`."""
        if real_path(content) != content or not content.exists() or content.is_char_device():
            return
        self.set(path, "hide", *(["--tmpfs"] if content.is_dir() else ["--ro-bind", empty_file]))


def is_special(path: Path) -> bool:
    return path.parts[1:2] in (("dev",), ("proc",), ("sys",))


def existing(paths: Iterable[Path]) -> list[Path]:
    return [real_path(path) for path in paths if os.path.exists(path)]  # noqa: PTH110
