"""Gives an isolated copy the files that git ignores, such as `.venv`, so that tests can run."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from agenthost.launch.sandbox.credentials import is_env_file
from agenthost.launch.sandbox.layers import MAX_COPIED_ENTRIES, MAX_COPIED_FILE_BYTES
from agenthost.patches.watch import Watch

# These are left out: there are many, each would need a mount, and their tools recreate them.
_SMALL_CACHES = {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


def bring_ignored(watch: Watch, copy: Path) -> list[Path]:
    """Copy the small ignored files into `copy`, shallowest first.

    Returns the folders, large files and `.env` files, for the sandbox to mount or hide.
    """
    names = [Path(name) for name in watch.start.ignored if Path(name).name not in _SMALL_CACHES]
    to_mount, copied = [], 0
    for name in sorted(set(names), key=lambda name: (len(name.parts), name)):
        real, target = watch.root / name, copy / name
        with suppress(OSError):
            is_small = real.is_symlink() or (
                real.is_file() and real.stat().st_size <= MAX_COPIED_FILE_BYTES
            )
            if is_env_file(real) or not is_small:
                to_mount.append(real)
            elif (copied := copied + 1) > MAX_COPIED_ENTRIES or os.path.lexists(target):
                continue
            # In a named session's copy, the agent may have replaced a parent folder with a symlink.
            # Writing through that could leave the copy.
            elif target.parent.resolve() == target.parent:
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(real, target, follow_symlinks=False)
    return to_mount
