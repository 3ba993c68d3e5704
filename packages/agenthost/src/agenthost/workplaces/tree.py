"""`Tree`: one state of the project's files, laid out so that checks can run on it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from agenthost.sandbox.site import Site


@dataclass(frozen=True)
class Tree:
    """Where the files are, and where a command sees them."""

    original: Path
    """The user's own folder."""
    files: Path
    """Where the files really are. With no copy, that is `original`."""
    seen_at: Path
    """Where a command sees them. A sandbox shows an isolated copy at `original`."""

    @classmethod
    def in_place(cls, folder: Path) -> Self:
        return cls(folder, folder, folder)

    @property
    def is_disposable(self) -> bool:
        return self.files != self.original


@dataclass(frozen=True)
class Checkout:
    """A tree, and the way to run a command in it."""

    tree: Tree
    site: Callable[[Site], Site]
    """Moves a site that was planned for the user's folder to the tree. It blocks."""
