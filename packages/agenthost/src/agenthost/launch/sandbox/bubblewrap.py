"""Finding bubblewrap, and trying out what it can do on this machine."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from agenthost.errors import SandboxError

PROBE_SECONDS = 20
NAMESPACES = (
    *("--unshare-pid", "--die-with-parent"),  # When the first process ends, so do all others.
    "--unshare-ipc",
    "--new-session",  # With no controlling terminal, TIOCSTI cannot type into the user's shell.
    *("--cap-drop", "ALL"),  # Or root could mount everything writable again.
)
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_IN_DOCKER = " ".join(f"--security-opt {name}=unconfined" for name in ("seccomp", "systempaths"))
_overlay_works: dict[tuple[str, int, int], bool] = {}


def find_bubblewrap(*, offline: bool = False) -> str:
    """Return the path of a working bwrap, or raise `SandboxError` with advice on how to get one.

    With `offline`, it must also be able to create a network namespace.
    """
    program = shutil.which("bwrap")
    if program is None:
        raise SandboxError(
            "the sandbox needs bubblewrap, which runs on Linux, and there is no bwrap on PATH;"
            " install it with `apt install bubblewrap`, `dnf install bubblewrap` or from"
            " conda-forge"
        )
    return _working(os.path.realpath(program), offline)


def can_overlay(program: str, folder: Path, layers: Path) -> bool:
    """Whether an overlay mount can send the writes to `folder` into `layers`.

    That needs bubblewrap 0.11 and depends on both file systems, so we try it, once per pair.
    """
    key = program, folder.stat().st_dev, layers.stat().st_dev
    if key not in _overlay_works:
        upper, work = layers / "trial", layers / "trial-work"
        upper.mkdir(exist_ok=True)
        work.mkdir(exist_ok=True)
        overlay = ["--overlay-src", folder, "--overlay", upper, work, folder]
        _overlay_works[key] = _try(program, *map(str, overlay)) is None
    return _overlay_works[key]


@functools.cache
def _working(program: str, offline: bool) -> str:
    if (problem := _try(program, *["--unshare-net"] * offline)) is not None:
        raise SandboxError(f"bubblewrap cannot run here: {problem}. {_fix_for(problem)}")
    return program


def _try(program: str, *options: str) -> str | None:
    """Run an empty command under bwrap with these options. Return the error text, or None."""
    mounts = ("--ro-bind", "/", "/", *options, "--dev", "/dev", "--proc", "/proc")
    try:
        trial = subprocess.run(
            [program, *NAMESPACES, *mounts, "--", "/bin/sh", "-c", ":"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (trial.stderr.strip() or str(trial.returncode)).rstrip(".") if trial.returncode else None


def _fix_for(problem: str) -> str:
    if "mount proc" in problem:
        return f"Parts of /proc are masked, as in Docker: start the container with `{_IN_DOCKER}`."
    restricted = _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1"
    if restricted or re.search("uid map|RTM_NEWADDR", problem):
        return (
            "AppArmor restricts user namespaces, as on Ubuntu 24.04: give bwrap a profile, or run "
            "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
        )
    return (
        "It needs user namespaces: see `sysctl user.max_user_namespaces` or, in Docker, start the "
        f"container with `{_IN_DOCKER}`."
    )
