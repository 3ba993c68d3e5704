"""The lock that lets only one program at a time renew a login."""

import fcntl
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path

# claude takes over a lock folder of this age, since its owner must have been killed. So do we.
STALE_SECONDS = 60.0


def try_lock(state_folder: Path, agents_lock: str | None) -> ExitStack | None:
    """Take the lock for the logins in `state_folder`, and return what releases it when closed.

    Returns None if it is taken. Jobs exclude each other with `flock`, which ends when its holder is
    killed. The user's own agent knows nothing of that, so we also create the folder that it uses as
    its lock, `agents_lock`, if it has one.
    """
    with ExitStack() as held:
        try:
            descriptor = os.open(state_folder, os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        except OSError:
            pass  # Some network file systems cannot lock a folder. Renewing matters more.
        if agents_lock:
            folder = state_folder / agents_lock
            with suppress(OSError):
                if time.time() - folder.stat().st_mtime > STALE_SECONDS:
                    folder.rmdir()
            try:
                folder.mkdir()
                held.callback(_remove, folder)
            except FileExistsError:
                return None
            except OSError:
                pass  # In a read-only state folder, the user's agent cannot lock either.
        return held.pop_all()


def _remove(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
