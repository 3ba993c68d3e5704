"""Explains errors that come from the state of the machine, and not from a bug.

Almost any line can meet a deleted working folder or a full disk. Code that can say something better
catches the error itself. All the rest arrives here, from `main` and from `run_one_job`.
"""

import errno
import os
from contextlib import ExitStack
from pathlib import Path

# An event loop takes three, and a fourth while it imports a module.
_DESCRIPTORS_FOR_A_LOOP = 4
_ADVICE = {
    errno.EMFILE: "raise `ulimit -n`",
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "free some space",
    errno.EACCES: "check its permissions, and those of the folders above it",
}


def trouble_in(error: BaseException) -> str | None:
    """Return a message for the user, or None if the error is a bug and needs its traceback."""
    if isinstance(error, BaseExceptionGroup):
        return trouble_in(error.exceptions[0])
    # pathlib has no error of its own for this.
    if isinstance(error, RuntimeError) and "home directory" in str(error):
        return "there is no home folder; set HOME"
    if not isinstance(error, OSError):
        return None
    cause = error.strerror or str(error)
    if cause.startswith("No usable temporary directory"):
        return "there is no temporary folder that can be written to; set TMPDIR to one"
    if error.errno == errno.ENOENT and _working_folder_is_gone():
        return "the current folder has been deleted; change to another"
    if error.filename and error.errno != errno.EMFILE:
        cause = f"cannot use {error.filename}: {cause}"
    advice = _ADVICE.get(error.errno or 0)
    return f"{cause}; {advice}" if advice else cause


def check_room_for_a_loop() -> None:
    """Raise `OSError` now if too few file descriptors are free to create an event loop.

    A half-created loop would print a traceback of its own when it is collected.
    """
    with ExitStack() as opened:
        for _ in range(_DESCRIPTORS_FOR_A_LOOP):
            opened.callback(os.close, os.dup(2))


def _working_folder_is_gone() -> bool:
    try:
        Path.cwd()
    except FileNotFoundError:
        return True
    return False
