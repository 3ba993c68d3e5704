"""Keeps the files that an agent writes out of our own imports.

Much of Contenox is imported only when a job needs it, which may be after the agent's turn. If
Python searches one of the agent's folders, as it does for a script that lies in the project, the
agent's `xml.py` would then run in our process, outside any sandbox. So in that case we add a finder
that passes over those folders. It acts only for our code: the program's own imports stay as they
were.
"""

import os
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder
from inspect import CO_OPTIMIZED
from pathlib import Path
from types import FrameType

from agenthost.local.folders import real_path

# anyio does our I/O, and imports parts of it on first use.
_OUR_PACKAGES = ("agenthost", "agentregistry", "contenoxcli", "libacp", "anyio")

_agents_entries: set[Path] = set()
"""The entries of `sys.path` that an agent may have written to."""


def never_import_from(folders: Iterable[Path]) -> None:
    """Call this before an agent can write in these folders. It holds until the process ends."""
    roots = list(map(real_path, folders))
    for place in filter(None, map(_resolved, sys.path)):
        if any(map(place.is_relative_to, roots)) and not _is_installation(place):
            _agents_entries.add(place)
    if _agents_entries and _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)


def _resolved(entry: str) -> Path | None:
    try:
        return real_path(str(entry))
    except FileNotFoundError:  # The entry is relative, and the current folder has been removed.
        return None


def _is_installation(place: Path) -> bool:
    """Python and our libraries may be installed in the project, and we cannot do without them."""
    standard_library, our_home = Path(os.__file__).parent, Path(__file__).parents[2]
    return (
        place.name in ("site-packages", "dist-packages")
        or place.is_relative_to(real_path(standard_library))
        or place == real_path(our_home)
    )


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> ModuleSpec | None:
        if path is not None:  # A submodule, which is searched for only in its package.
            return None
        importer = _importer(sys._getframe(1))
        # The standard library has late imports too, as for the first TLS connection.
        if not (importer in _OUR_PACKAGES or {importer, name} <= sys.stdlib_module_names):
            return None
        others = [entry for entry in sys.path if _resolved(entry) not in _agents_entries]
        spec = PathFinder.find_spec(name, others)
        if spec is None and PathFinder.find_spec(name):
            # Libraries try optional imports, such as `lxml`, and the agent can use those names too.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec


def _importer(frame: FrameType | None) -> str:
    """The package of the function that began this chain of imports."""
    while frame:
        package: str = frame.f_globals.get("__name__", "").partition(".")[0]
        if frame.f_code.co_flags & CO_OPTIMIZED and package != "importlib":
            return package
        frame = frame.f_back
    return "__main__"
