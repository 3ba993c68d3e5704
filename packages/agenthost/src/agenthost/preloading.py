"""Imports the rest of Contenox early, where an agent could change what a later import finds.

Much of agenthost is imported only when a job needs it, which may be after the agent's turn. If
Python searches one of the agent's folders, as it does for a script that lies in the project, the
agent's own `xml.py` would then run in our process, outside any sandbox. And if we are installed in
the project's `.venv`, the agent's `uv sync` could remove the files that we have yet to read.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

_HOME = Path(__file__).parent
# These run in a check's own process, and some of them hook into it as they are imported.
_IN_A_CHECK = ("in_python", "relays")
# What our modules import inside functions. A test keeps this list complete.
_LIBRARIES = (
    *("difflib", "importlib.metadata", "json5", "junitparser", "libacp.recording"),
    *("platformdirs", "psutil", "xml.etree.ElementTree"),
)


def preload_if_searched(folders: Iterable[Path]) -> None:
    """Call this before an agent can write in these folders. It usually has nothing to do."""
    roots = [os.path.realpath(folder) for folder in folders]
    for entry in map(str, (_HOME, *sys.path)):
        with suppress(FileNotFoundError):  # A relative entry, and the current folder is gone.
            if any(map(Path(os.path.realpath(entry)).is_relative_to, roots)):
                preload()


@cache
def preload() -> None:
    for file in _HOME.rglob("[!_]*.py"):
        if file.parent.name not in _IN_A_CHECK:
            import_module(".".join(file.relative_to(_HOME.parent).with_suffix("").parts))
    for library in _LIBRARIES:
        import_module(library)
