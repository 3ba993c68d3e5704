"""Mounts overlays and then execs a command: `mounter.py OVERLAYS COMMAND...`.

OVERLAYS is a JSON list. Each item lists a mount point, a work folder, the upper layer, and then the
lower layers from the top down. `overlays.py` starts this script in a mount namespace of its own,
with the capability to mount. It may import only the standard library, and `inside.py`.
"""

import ctypes
import json
import os
import sys
from importlib import import_module

_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL = 47, 4
_libc = ctypes.CDLL(None, use_errno=True)


def mount_overlay(point: str, *folders: str) -> None:
    # The options are one string, in which a path's comma or colon would be syntax. So we open each
    # folder, and name its descriptor.
    descriptors = [os.open(folder, os.O_PATH) for folder in folders]
    work, upper, *lowers = (f"/proc/self/fd/{descriptor}" for descriptor in descriptors)
    # Without `volatile`, the unmount would wait until the whole disk is synced.
    options = f"userxattr,volatile,workdir={work},upperdir={upper},lowerdir={':'.join(lowers)}"
    if _libc.mount(b"overlay", os.fsencode(point), b"overlay", ctypes.c_ulong(0), options.encode()):
        sys.exit(f"cannot mount an overlay of {folders[-1]}: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    _, overlays, *command = sys.argv
    for overlay in json.loads(overlays):
        mount_overlay(*overlay)
    # bubblewrap refuses to start if an ordinary user gives it capabilities.
    _libc.prctl(_PR_CAP_AMBIENT, *map(ctypes.c_ulong, (_PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)))
    sys.path.append(os.path.dirname(__file__))  # noqa: PTH120
    import_module("inside").become(command)
