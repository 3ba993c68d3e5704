"""What a set-up line has left in a copy: dependencies, and builds of the project itself."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from agenthost.patches.git import PrivateGit, fields
from agenthost.patches.snapshots import is_cache, parents_of, with_whole_caches
from agenthost.sandbox.copying import walk

_DEPENDENCIES = re.compile(
    r"node_modules|vendor|deps|Pods|bower_components"
    r"|\.(venv|tox|nox|pixi|yarn|pnp\..*|pnpm-store|bundle|gradle|terraform)"
)
# Cargo's `target` has the tag. Cargo knows each file that a build read, so it is never stale.
_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_UNTRACKED = ("ls-files", "-z", "--others", "--directory", "--exclude-standard")


def leftovers(git: PrivateGit) -> list[str]:
    """Return the paths in the work tree that its index lacks. A folder ends with a slash."""
    status = git("status", "--porcelain", "-z", "-unormal", "--ignored=matching", "--no-renames")
    found = {entry[3:] for entry in fields(status) if entry[0] in "?!"}
    # `git status` does not list empty folders.
    folders = (path for path in fields(git(*_UNTRACKED)) if path.endswith("/"))
    found |= {path for path in folders if not any((git.work_tree / path).glob("*"))}
    outermost = [path for path in found if found.isdisjoint(parents_of(path.rstrip("/")))]
    return with_whole_caches(git.work_tree, outermost)


def holds_dependencies(path: str, *trees: Path) -> bool:
    """Whether a path holds what was downloaded, so that the next set-up can start from it.

    Anything else may be a build of the code as it was then. If the patch deletes a module, such a
    build would still have it, and the tests would pass.
    """
    markers = (tree / path / marker for tree in trees for marker in _MARKERS)
    return bool(_DEPENDENCIES.fullmatch(Path(path).name)) or any(map(os.path.exists, markers))


def paths_to_skip(git: PrivateGit) -> Iterator[str]:
    """Yield the leftovers that are to stay out of the patch.

    The agent may yet add source files to a new folder that is neither ignored nor a cache. So of
    such a folder, only the files that it has now are skipped.
    """
    tree = git.work_tree
    unignored = set(fields(git(*_UNTRACKED)))
    for path in leftovers(git):
        if path in unignored and path.endswith("/") and not is_cache(tree / path):
            files = (file for file, _ in walk(tree / path) if file.is_symlink() or file.is_file())
            yield from (str(file.relative_to(tree)) for file in files)
        else:
            yield path
