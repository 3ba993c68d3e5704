"""Running an agent and its terminals under bubblewrap.

A jail is one table from path to access, in which the nearest entry above a path decides. The
mounts and the answers of `may_read` and `may_write` both come from it. It is fixed before the agent
starts, so that nothing the agent does can widen the sandbox of a later terminal.
"""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from agenthost.errors import SandboxError

MAX_TMP_ENTRIES = 200
PROBE_SECONDS = 20

_Access = Literal["write", "read", "hide"]

_ROOT = Path("/")
_TMP = Path("/tmp")
_SOCKET_FOLDERS = (Path("/run"), Path("/var/run"))
# These may lead into /run: name resolution on systemd, and every program on NixOS.
_SYSTEM_NEEDS = (Path("/etc/resolv.conf"), Path("/etc/hosts"), Path("/run/current-system"))
_OWN_FILESYSTEMS = {Path("/dev"): "--dev", Path("/proc"): "--proc"}
_ISOLATION = (
    *("--unshare-pid", "--die-with-parent"),  # When the first process goes, so do all.
    "--unshare-ipc",
    "--new-session",  # With no controlling terminal, TIOCSTI cannot type into the user's shell.
    *("--cap-drop", "ALL"),  # Or root could mount everything writable again.
)


class Jail:
    """A read-only view of this machine, with exceptions.

    `writable` paths and `temp` can be changed, except for git's hooks and config and the
    `protected` files. `hidden` folders look empty, except for the `readable` and `writable` paths
    in them. A `readable` or `writable` path that does not exist yet is left out.
    """

    def __init__(
        self,
        writable: Sequence[Path],
        readable: Sequence[Path],
        protected: Sequence[Path],
        hidden: Sequence[Path],
        temp: Path,
    ) -> None:
        self._bwrap = _find_bubblewrap()
        self._temp = _real(temp)
        self._table: dict[Path, _Access] = {_ROOT: "read", _TMP: "hide"}
        try:
            self._temp.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lay_out(writable, readable, protected, hidden)
        except OSError as error:
            raise SandboxError(f"cannot prepare the sandbox: {error}") from error

    @property
    def env(self) -> dict[str, str]:
        """Variables to add to the environment of a wrapped command."""
        return {"TMPDIR": str(self._temp)}

    def wrap(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str] | None = None
    ) -> list[str]:
        """The command line that runs `argv` inside.

        Variables that the agent chose belong in `env`: set on bubblewrap itself, one such as
        LD_PRELOAD would act outside the sandbox.
        """
        line = [self._bwrap, *_ISOLATION]
        seals = []
        for path, access in sorted(self._table.items()):
            if access != "hide":
                # Another program may remove its entry in /tmp at any time.
                readonly = "--ro-bind-try" if path.parent == _TMP else "--ro-bind"
                line += ["--bind" if access == "write" else readonly, str(path), str(path)]
            elif path == _TMP:
                line += ["--bind", str(self._temp), str(path)]
            elif path in _OWN_FILESYSTEMS:
                line += [_OWN_FILESYSTEMS[path], str(path)]
            elif path.is_dir():
                line += ["--tmpfs", str(path)]
                seals += ["--remount-ro", str(path)]
            else:
                line += ["--ro-bind", os.devnull, str(path)]
        for name, value in (env or {}).items():
            line += ["--setenv", name, value]
        return [*line, *seals, "--chdir", str(_real(cwd)), "--", *argv]

    def may_read(self, path: Path) -> bool:
        """Whether a process inside could read this file of ours."""
        return self._access(_real(path)) != "hide"

    def may_write(self, path: Path) -> bool:
        """Whether a process inside could write this file of ours."""
        return self._access(_real(path)) == "write"

    def _access(self, path: Path) -> _Access:
        return next(self._table[place] for place in (path, *path.parents) if place in self._table)

    def _lay_out(
        self,
        writable: Sequence[Path],
        readable: Sequence[Path],
        protected: Sequence[Path],
        hidden: Sequence[Path],
    ) -> None:
        for path in _existing([*writable, self._temp]):
            self._table[path] = "write"
        for path in hidden:
            if not path.exists():  # Or it would come into view when it is made.
                path.mkdir(mode=0o700, parents=True)
        secret = _existing([*hidden, *_SOCKET_FOLDERS, *_OWN_FILESYSTEMS])
        for path in secret:
            self._table[path] = "hide"
        if self._table[_TMP] == "hide":
            self._show_tmp([*writable, *readable, *protected])
        for path in sorted(_existing([*readable, *_SYSTEM_NEEDS])):
            if self._access(path) == "hide" and path not in secret:
                self._table[path] = "read"
        for path in hidden:
            self._refuse_replaceable_link(path)
        for path in protected:
            self._protect(path)
        for folder in filter(self.may_write, _existing(writable)):
            for path in _git_controls(folder):
                self._protect(path)
        self._pin_parents()

    def _protect(self, path: Path) -> None:
        self._refuse_replaceable_link(path)
        if self.may_write(path):
            self._table[path.resolve(strict=True)] = "read"

    def _show_tmp(self, needed: Iterable[Path]) -> None:
        """/tmp is the private folder, so what lives in the real one is put back, read-only."""
        programs = map(Path, [sys.prefix, sys.base_prefix, *os.get_exec_path()])
        names = set(_recent_tmp_entries())
        for path in (*needed, *programs):
            for spelling in (path.absolute(), _real(path)):
                if _TMP in spelling.parents:
                    names.add(spelling.parts[2])
        for name in names - {".."}:
            entry = _TMP / name
            with suppress(OSError):
                if entry.is_symlink():
                    (self._temp / name).symlink_to(entry.readlink())
                elif entry.is_dir() or entry.is_file():
                    self._table.setdefault(entry, "read")

    def _refuse_replaceable_link(self, path: Path) -> None:
        """A mount guards the target of a symlink; nothing can guard the link."""
        for link in filter(os.path.islink, (path.absolute(), *path.absolute().parents)):
            if self.may_write(link.parent):
                raise SandboxError(
                    f"cannot protect {path}: the agent could replace the symlink {link};"
                    f" use {_real(link)} in its place"
                )

    def _pin_parents(self) -> None:
        """A mount point cannot be renamed, so make one of each folder that leads to an entry."""
        for parent in {parent for path in self._table for parent in path.parents}:
            if self._access(parent) == "write":
                self._table[parent] = "write"


def _git_controls(folder: Path) -> Iterator[Path]:
    """What makes git run programs, for the repositories in a folder or one level below it."""
    for git in (folder / ".git", *folder.glob("*/.git")):
        if not os.path.exists(git) or git.parent.is_symlink():  # noqa: PTH110
            continue
        if git.is_file():  # It says where the hooks and config of a work tree are.
            yield git
            continue
        submodules = [head.parent for head in git.glob("modules/*/HEAD")]
        for store in (git, *submodules):
            hooks, config = store / "hooks", store / "config"
            if hooks.is_symlink() or config.is_symlink() or not os.access(store, os.W_OK):
                yield store
                yield from filter(os.path.exists, (hooks, config))
                continue
            hooks.mkdir(exist_ok=True)
            if not config.exists():
                config.touch()
            yield from (hooks, config, *store.glob("config.worktree"))


def _recent_tmp_entries() -> list[str]:
    """Leaves out where tmux, ssh and X keep sockets, and agents their `NAME-UID` scratch files."""
    changed = {}
    for entry in _TMP.iterdir():
        if not entry.name.startswith((".", "ssh-")) and not entry.name.endswith(f"-{os.getuid()}"):
            with suppress(OSError):
                changed[entry.name] = entry.lstat().st_mtime
    return sorted(changed, key=changed.__getitem__)[-MAX_TMP_ENTRIES:]


def _find_bubblewrap() -> str:
    program = shutil.which("bwrap")
    if program is None:
        raise SandboxError(
            "the sandbox needs bubblewrap, which runs on Linux, and there is no bwrap on PATH;"
            " install it with `apt install bubblewrap`, `dnf install bubblewrap` or from"
            " conda-forge"
        )
    return _probe(os.path.realpath(program))


@functools.cache
def _probe(program: str) -> str:
    mounts = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
    try:
        trial = subprocess.run(
            [program, *_ISOLATION, *mounts, "--", "/bin/sh", "-c", ":"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"bubblewrap cannot run here: {error}") from error
    if trial.returncode != 0:
        raise SandboxError(
            f"bubblewrap cannot run here: {trial.stderr.strip() or trial.returncode}; it needs"
            " user namespaces, which a container or an AppArmor profile may have to allow"
        )
    return program


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _existing(paths: Iterable[Path]) -> list[Path]:
    return [_real(path) for path in paths if os.path.exists(path)]  # noqa: PTH110
