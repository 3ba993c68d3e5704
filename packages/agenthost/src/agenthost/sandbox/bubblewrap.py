"""Finding bubblewrap, and trying out what it can do on this machine."""

import functools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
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
_APPARMOR_PROFILE = "/etc/apparmor.d/contenox-bwrap"
_IN_DOCKER = " ".join(f"--security-opt {name}=unconfined" for name in ("seccomp", "systempaths"))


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


@functools.cache
def _working(program: str, offline: bool) -> str:
    if (problem := trial_of(program, *["--unshare-net"] * offline)) is not None:
        raise SandboxError(f"bubblewrap cannot run here: {problem}. {_fix_for(program, problem)}")
    return program


def trial_of(program: str, *options: str, before: Sequence[str] = ()) -> str | None:
    """Run an empty command under bwrap with these options. Return the error text, or None."""
    mounts = ("--ro-bind", "/", "/", *options, "--dev", "/dev", "--proc", "/proc")
    try:
        trial = subprocess.run(
            [*before, program, *NAMESPACES, *mounts, "--", "/bin/sh", "-c", ":"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (trial.stderr.strip() or str(trial.returncode)).rstrip(".") if trial.returncode else None


def _fix_for(program: str, problem: str) -> str:
    if "mount proc" in problem:
        return f"Parts of /proc are masked, as in Docker: start the container with `{_IN_DOCKER}`."
    restricted = _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1"
    if restricted or re.search("uid map|RTM_NEWADDR", problem):
        profile = (
            f"abi <abi/4.0>, profile contenox-bwrap {program} flags=(unconfined) {{ userns, }}"
        )
        return (
            "AppArmor restricts user namespaces, as on Ubuntu 24.04. Allow them for bwrap alone:\n"
            f"  echo {shlex.quote(profile)} | sudo tee {_APPARMOR_PROFILE}\n"
            f"  sudo apparmor_parser -r {_APPARMOR_PROFILE}\n"
            "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0` allows them for all."
        )
    return (
        "It needs user namespaces: see `sysctl user.max_user_namespaces` or, in Docker, start the "
        f"container with `{_IN_DOCKER}`."
    )
