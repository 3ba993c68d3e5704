"""The program that a lifeline runs once its host has died: `tree TOKEN [PID]` or `folder PATH`.

It is run as a script, with the standard library alone, so that it starts at once.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module

_ATTEMPTS = 100
_PAUSE_SECONDS = 0.02


def end_tree(token: str, root: int | None) -> None:
    """With no host left to take an agent's last words, there is no reason to wait for them."""
    tree = import_module("descendants").Descendants(root, token)
    for _ in range(_ATTEMPTS):
        members = tree.search()
        for pid in [*members, *([-root] if root else [])]:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        if not members:
            return
        time.sleep(_PAUSE_SECONDS)


def remove_folder(folder: str) -> None:
    """Processes that are being killed at the same time may still add to it."""
    for _ in range(_ATTEMPTS):
        # Some tools leave read-only folders, whose content cannot be removed as it is.
        if subprocess.call(["sh", "-c", 'chmod -R u+rwX "$0"; rm -rf "$0"', folder]) == 0:
            return
        time.sleep(_PAUSE_SECONDS)


if __name__ == "__main__":
    _, kind, subject, *told = sys.argv
    if kind == "tree":
        end_tree(subject, int(told[0]) if told else None)
    elif kind == "module":
        os.execv(sys.executable, [sys.executable, "-P", "-m", subject, *told])
    else:
        remove_folder(subject)
