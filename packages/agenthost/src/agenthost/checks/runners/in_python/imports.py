"""In a plain copy, makes Python import from the copy what it would import from the original.

An editable install leads to the original: by a path in a .pth file, by a finder of its own, or by a
symlink. There are too many kinds to know each. So we move the folders in which Python searches, and
then look at where each finder's answer really lies.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Below such a folder are other projects' packages, even if it lies in the original.
_INSTALLED = {"site-packages", "dist-packages", "__pypackages__", ".eggs"}
_search = PathFinder.find_spec
_move: _Move | None = None


def are_redirected() -> bool:
    return _move is not None


def redirect(hooks: str) -> None:
    """Redirect imports, if Contenox has left word in `hooks` that the project has moved."""
    global _move
    try:
        with open(os.path.join(hooks, "moved"), "rb") as file:
            original, copy = os.fsdecode(file.read()).split("\0")
    except FileNotFoundError:
        return
    _move = move = _Move(original, copy, hooks)
    # The old entries stay, because an install's metadata may be there, in files that git ignores.
    sys.path[:] = [new for old in sys.path for new in dict.fromkeys([move.folder(old), old])]
    for finder in sys.meta_path:
        if finder not in (BuiltinImporter, FrozenImporter) and hasattr(finder, "find_spec"):
            _watch(finder, move)


def _watch(finder: Any, move: _Move) -> None:
    find = finder.find_spec

    def find_spec(_: Any, fullname: str, path: Any = None, target: Any = None) -> Any:
        if finder is PathFinder:
            path = [move.folder(entry) for entry in (sys.path if path is None else path)]
        return move.spec(find(fullname, path, target))

    try:
        # It must be a bound method, as the old one was: pytest keeps it in a class of its own.
        finder.find_spec = find_spec.__get__(finder)
    except (AttributeError, TypeError):
        pass  # It is written in C, and no installer's.


class _Move:
    """Maps the project's own paths from the original to the copy."""

    def __init__(self, original: str, copy: str, hooks: str) -> None:
        self._original, self._copy = os.path.join(original, ""), os.path.join(copy, "")
        self._real: dict[str, str] = {}
        places = (copy, hooks, sys.prefix, sys.base_prefix)
        inside = (os.path.join(os.path.realpath(place), "") for place in places)
        self._kept = tuple(
            place
            for place in inside
            if place.startswith(self._original) and place != self._original
        )

    def folder(self, entry: Any) -> Any:
        """Return the folder to search in place of an entry of a search path."""
        if not isinstance(entry, str) or not os.path.isabs(entry):
            return entry
        return self._in_copy(self._resolved(entry)) or entry

    def spec(self, spec: Any) -> Any:
        """Return the copy's module in place of the original's, or None if the copy has none."""
        if spec is None or not spec.has_location or not spec.origin:
            return spec  # A namespace package has no code, and its folders are moved when searched.
        folder, name = os.path.split(spec.origin)
        is_link = os.path.islink(spec.origin)
        real = os.path.realpath(spec.origin) if is_link else f"{self._resolved(folder)}/{name}"
        if (moved := self._in_copy(real)) is None:
            return spec
        folder, name = os.path.split(moved)
        if name.startswith("__init__."):
            folder, name = os.path.split(folder)
        if name.partition(".")[0] == spec.name.rpartition(".")[2]:
            # The patch may have turned the module into a package, or the reverse.
            return _search(spec.name, [folder])
        from importlib.util import spec_from_file_location

        return spec_from_file_location(spec.name, moved) if os.path.exists(moved) else None

    def _resolved(self, folder: str) -> str:
        if folder not in self._real:
            self._real[folder] = os.path.realpath(folder)
        return self._real[folder]

    def _in_copy(self, real: str) -> str | None:
        if not f"{real}/".startswith(self._original) or f"{real}/".startswith(self._kept):
            return None
        rest = real[len(self._original) :]
        # setuptools' strict mode fills `build/__editable__.…` with links, which `spec` follows.
        if any(part in _INSTALLED or part.startswith("__editable__.") for part in rest.split("/")):
            return None
        return os.path.normpath(self._copy + rest)
