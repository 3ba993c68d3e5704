"""The program that a lifeline runs once its host has died.

`tree TOKEN [PID]` ends a process tree. `starting-with PREFIX` removes a temporary file or folder,
the end of whose name may not have been chosen when the lifeline began. `module NAME ARGS…` runs a
module, for work that needs our packages.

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
# Some tools leave read-only folders, whose content cannot be removed as it is.
_REMOVE = 'for each in "$0"*; do [ -h "$each" ] || chmod -R u+rwX "$each"; rm -rf "$each"; done'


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


def remove(prefix: str) -> None:
    """Processes that are being killed at the same time may still add to a folder."""
    for _ in range(_ATTEMPTS):
        if subprocess.call(["sh", "-c", _REMOVE, prefix]) == 0:
            return
        time.sleep(_PAUSE_SECONDS)


if __name__ == "__main__":
    _, kind, subject, *told = sys.argv
    if kind == "tree":
        end_tree(subject, int(told[0]) if told else None)
    elif kind == "module":
        os.execv(sys.executable, [sys.executable, "-P", "-m", subject, *told])
    elif kind == "starting-with":
        remove(subject)
