"""Keeps, for 30 days, each file of the user's that we overwrote or deleted and that git lacks.

They are plain files in the state folder, under `replaced/TIME-JOB/NAME-OF-THE-REPOSITORY`. No job
owns them, so neither pruning nor `job remove` takes them.
"""

import os
import stat
import time
from contextlib import suppress
from pathlib import Path

from agentregistry.toolkit import remove_tree

KEEP_SECONDS = 30 * 24 * 3600


def save_file(backup: Path, path: str, content: bytes, mode: int) -> None:
    """Write one file below `backup`.

    The files of a backup were all there at one moment, so none lies behind another's symlink.
    """
    (file := backup / path).parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISLNK(mode):
        file.symlink_to(os.fsdecode(content))
    else:
        file.write_bytes(content)
        file.chmod(stat.S_IMODE(mode) | 0o400)


def keep_replaced(state: Path, job_id: str, root: Path, backup: Path) -> Path | None:
    """Move the folder `backup` to its lasting place, and return that. None if it has no file."""
    if not backup.exists():
        return None
    name = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{job_id}-{os.urandom(2).hex()}"
    (state / "replaced").mkdir(mode=0o700, exist_ok=True)
    (state / "replaced" / name).mkdir()
    return backup.rename(state / "replaced" / name / (root.name or "root"))


def drop_expired(state: Path) -> None:
    for folder in state.glob("replaced/*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > KEEP_SECONDS:
                remove_tree(folder)
