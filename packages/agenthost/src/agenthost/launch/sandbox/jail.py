"""Turns a description of what a sandbox may see into bubblewrap's command line.

A `Jail` is one table from path to access, in which the nearest entry at or above a path decides. It
starts with `/` read-only, and each entry becomes a mount, parents first. The answers of `may_read`
and `may_write` come from the same table, so they agree with the mounts.

A private folder looks writable, but its writes go to a layer (see `layers.py`). That is an overlay
mount where the machine supports one. Otherwise the layer is filled with copies, or mirrors the
folder entry by entry, and is mounted in the folder's place.
"""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agenthost.errors import SandboxError
from agenthost.launch.sandbox.bubblewrap import NAMESPACES, can_overlay, find_bubblewrap
from agenthost.launch.sandbox.git_controls import git_controls
from agenthost.launch.sandbox.layers import Layers, make_mount_point
from agenthost.patches.watch import OUR_MOUNTS

MAX_TMP_ENTRIES = 200
# bubblewrap rereads the mount table for each mount, so its start-up time is quadratic in them.
MAX_MOUNTS = 700
_MOST_MIRRORED = 100

_Access = Literal["write", "private", "read", "hide"]
"""A `private` place can be written, but the writes do not reach the real one."""

_ROOT = Path("/")
_TMP = Path("/tmp")
_SOCKET_FOLDERS = (Path("/run"), Path("/var/run"))
# These must stay visible although /run is hidden. systemd links name resolution into it, and NixOS
# every program.
_SYSTEM_NEEDS = (Path("/etc/resolv.conf"), Path("/etc/hosts"), Path("/run/current-system"))
_OWN_FILESYSTEMS = {Path("/dev"): "--dev", Path("/proc"): "--proc"}


@dataclass
class View:
    """The exceptions to a read-only view of this machine. A path that is not there is left out."""

    writable: list[Path] = field(default_factory=list)
    """Git's hooks and config stay read-only in these, and so do the `protected` files."""
    protected: list[Path] = field(default_factory=list)
    readable: list[Path] = field(default_factory=list)
    """These can be read even if they lie in a hidden folder."""
    read_only: list[Path] = field(default_factory=list)
    """These cannot be written even if they lie in a private folder."""
    hidden: list[Path] = field(default_factory=list)
    private: list[Path] = field(default_factory=list)
    """Folders whose changes are thrown away. With no overlay, only new entries can be made."""
    state: dict[Path, Sequence[str]] = field(default_factory=dict)
    """An agent's state folders: private, and copied if there is no overlay. Each has the globs of
    files that must be writable even if the folder is too large to copy whole.
    """
    copy: tuple[Path, Path] | None = None
    """A folder, and the copy that is shown in its place."""
    under_copy: list[Path] = field(default_factory=list)
    """Ignored paths of the real folder to show in the copy: private with an overlay, else
    read-only.
    """
    extras: dict[Path, Path] = field(default_factory=dict)
    """Places below `OUR_MOUNTS`, and what is shown there."""
    offline: bool = False


class Jail:
    """The mounts of one sandbox. `temp` becomes /tmp, and `layers` receives the private writes."""

    def __init__(self, view: View, temp: Path, layers: Path) -> None:
        self._bwrap = find_bubblewrap(offline=view.offline)
        self._temp, self._offline = _real(temp), view.offline
        self.layers = Layers(_real(layers))
        self._table: dict[Path, _Access] = {_ROOT: "read", _TMP: "hide"}
        self._mounts: dict[Path, list[str | Path]] = {_TMP: ["--bind", self._temp]}
        """bubblewrap's options for an entry, without the destination, if its access does not imply
        them. An empty list means that the entry needs no mount.
        """
        try:
            for folder in (self._temp, self.layers.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lay_out(view)
        except OSError as error:
            raise SandboxError(f"cannot prepare the sandbox: {error}") from error

    @property
    def env(self) -> dict[str, str]:
        """Variables to add to the environment of a wrapped command."""
        return {"TMPDIR": str(self._temp)}

    def wrap(self, argv: Sequence[str], cwd: Path) -> list[str]:
        """The command line that runs `argv` inside."""
        line: list[str | Path] = [self._bwrap, *NAMESPACES, *["--unshare-net"] * self._offline]
        seals: list[str | Path] = []
        for path in sorted(self._table):
            if options := self._options_for(path):
                line += [*options, path]
                seals += ["--remount-ro", path] if options == ["--tmpfs"] else []
        return [*map(str, (*line, *seals, "--chdir", _real(cwd), "--")), *argv]

    def may_read(self, path: Path) -> bool:
        """Whether a process inside could read this path."""
        return self._access(_real(path)) != "hide"

    def may_write(self, path: Path) -> bool:
        """Whether a process inside could write at this path."""
        return self._access(_real(path)) in ("write", "private")

    def _access(self, path: Path) -> _Access:
        return self._table[self._entry_above(path)]

    def _entry_above(self, path: Path) -> Path:
        return next(place for place in (path, *path.parents) if place in self._table)

    def _options_for(self, path: Path) -> list[str | Path]:
        if path in self._mounts:
            return self._mounts[path]
        if self._table[path] == "hide":
            return ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull]
        # Another program may remove an entry of /tmp or of the home folder at any time.
        return ["--bind" if self._table[path] == "write" else "--ro-bind-try", path]

    def hides(self, path: Path) -> bool:
        """Whether this exact path is hidden. Unlike `may_read`, this follows no symlink."""
        return self._access(path) == "hide"

    def _set(self, path: Path, access: _Access, *options: str | Path) -> None:
        self._table[path], self._mounts[path] = access, list(options)

    def _lay_out(self, view: View) -> None:
        """Fill the table. The order matters, since each step looks at what the earlier ones set."""
        for path in _existing([*view.writable, self._temp]):
            self._table[path] = "write"
            self._mounts.pop(path, None)
        hidden = [*map(_real, view.hidden), *_existing(_SOCKET_FOLDERS)]
        programs = list(map(Path, [sys.prefix, sys.base_prefix, *os.get_exec_path()]))
        for path in _existing(view.read_only):
            self._table.setdefault(path, "read")
        self._add_private(view, hidden)
        if self._table[_TMP] == "hide":
            needed = [*view.writable, *view.readable, *view.protected, *view.private]
            self._show_tmp([*needed, *programs])
        for path, option in _OWN_FILESYSTEMS.items():
            self._set(path, "hide", option)
        for path in sorted(set(hidden)):
            self._hide(path, hidden)
        on_path = [path for path in programs if any(map(path.is_relative_to, _SOCKET_FOLDERS))]
        self._show([*view.readable, *_SYSTEM_NEEDS, *on_path], hidden)
        for place, source in view.extras.items():
            self._set(place, "read", "--ro-bind-try", source)
        for path in view.hidden:
            self._refuse_replaceable_link(path)
        for path in view.protected:
            self._protect(path)
        for folder in _existing(view.writable):
            for path in git_controls(folder) if self._access(folder) == "write" else ():
                self._protect(path)
                self._refuse_too_many()
        self._pin_parents()
        self._make_mount_points()
        self._refuse_too_many()

    def _add_private(self, view: View, hidden: Sequence[Path]) -> None:
        """Add the copy, the agent's state folders and the other private folders."""
        if view.copy:
            root, copy = view.copy
            self._set(root, "private", "--bind", copy)
            for path in view.under_copy:
                if make_mount_point(copy, path.relative_to(root), is_dir=path.is_dir()):
                    self._overlay_or_read(path)
        for folder, needed in view.state.items():
            if (
                (path := _real(folder)).exists()
                and path not in self._table
                and not self._overlay(path)
            ):
                original = None
                # Files that are too large to copy become links into a read-only mount of the real
                # folder. That would expose any hidden file in it, so such a folder gets no mount.
                if not any(path in secret.parents for secret in hidden):
                    original = OUR_MOUNTS / "original" / path.relative_to(_ROOT)
                    self._set(original, "read", "--ro-bind", path)
                self._set(
                    path, "private", "--bind", self.layers.fill(path, original, hidden, needed)
                )
                for secret in (secret for secret in hidden if path in secret.parents):
                    self._set(secret, "hide")
        for path in sorted(_existing(view.private)):
            is_taken = self._entry_above(path) not in (_ROOT, _TMP) and self._access(path) != "read"
            if path in (_ROOT, _TMP) or is_taken or any(map(path.is_relative_to, hidden)):
                continue
            has_secrets = any(secret.parent == path for secret in hidden)
            if has_secrets or not (
                self._overlay(path) or len(list(path.iterdir())) > _MOST_MIRRORED
            ):
                self._mirror(path, hidden, "private")

    def _overlay(self, path: Path) -> bool:
        """Make `path` private with an overlay, and return whether that was possible.

        It is not for a folder that has another file system mounted below it.
        """
        usable = path.is_dir() and os.access(path, os.R_OK | os.X_OK) and not _has_mounts(path)
        if not (usable and can_overlay(self._bwrap, path, self.layers.folder)):
            return False
        upper = self.layers.add(path)
        (work := upper.with_suffix(".work")).mkdir(exist_ok=True)
        self._set(path, "private", "--overlay-src", path, "--overlay", upper, work)
        return True

    def _overlay_or_read(self, path: Path) -> None:
        if not self._overlay(path):
            self._table[path] = "read"

    def _mirror(self, folder: Path, hidden: Sequence[Path], access: _Access) -> None:
        """Replace a folder with a layer that has each of its entries except the hidden ones."""
        for entry in self.layers.mirror(folder, hidden):
            if entry not in self._table and access == "private":
                self._overlay_or_read(entry)
            self._table.setdefault(entry, "read")
        bind = "--bind" if access == "private" else "--ro-bind"
        self._set(folder, access, bind, self.layers.over[folder])
        for path in (path for path in hidden if path.parent == folder):
            self._set(path, "hide")

    def _hide(self, path: Path, hidden: Sequence[Path]) -> None:
        """Hide a path: a folder under an empty tmpfs, a file by mirroring its folder or covering
        it.
        """
        folder, above = path.parent, self._entry_above(path.parent)
        if self._table.get(path) == "hide" or (self._access(path) == "hide" and folder != _TMP):
            return
        # A writable folder or the copy cannot be mirrored, since new files must land in it. A file
        # in one can only be covered by a mount.
        is_mounted_as_is = self._table[above] == "write" or self._is_copy(above) or folder == _ROOT
        shown = self._source_of(path)
        if folder == _TMP and self._table[_TMP] == "hide":
            self._set(path, "hide")
        elif shown.is_dir():
            self._set(path, "hide", "--tmpfs")
        elif is_mounted_as_is and shown.exists() and not shown.is_symlink():
            # git fails on a file that is covered by /dev/null. In the user's own folder that is
            # better than committing it as empty. In a copy, cover it with an empty file.
            (empty := self.layers.folder / "empty").touch()
            self._set(path, "hide", "--ro-bind", empty if self._is_copy(above) else os.devnull)
        elif not is_mounted_as_is and path.exists():
            self._mirror(folder, hidden, self._table[above])

    def _is_copy(self, entry: Path) -> bool:
        return self._table[entry] == "private" and entry not in self.layers.over

    def _source_of(self, path: Path) -> Path:
        """Return the real path whose content the sandbox shows at `path`, allowing for the copy."""
        entry = self._entry_above(path)
        copy = Path(self._mounts[entry][1]) if self._is_copy(entry) else entry
        return copy / path.relative_to(entry)

    def _show(self, paths: Sequence[Path], hidden: Sequence[Path]) -> None:
        """Make these paths readable where a hidden folder covers them, unless they are hidden by
        name.
        """
        for path in sorted(_existing(paths)):
            if self._access(path) == "hide" and path not in (*hidden, *_OWN_FILESYSTEMS):
                self._table[path] = "read"
        # Recreate the symlinks on the way that lie in a hidden folder. fnm, a manager of Node's
        # versions, puts on PATH a link in /run.
        for link in {part for path in paths for part in (path, *path.parents) if part.is_symlink()}:
            place = _real(link.parent) / link.name
            if self._mounts.get(self._entry_above(place)) == ["--tmpfs"]:
                self._set(place, "hide", "--symlink", _real(link))

    def _protect(self, path: Path) -> None:
        self._refuse_replaceable_link(path)
        if self._access(_real(path)) == "write":
            self._table[path.resolve(strict=True)] = "read"

    def _show_tmp(self, needed: Iterable[Path]) -> None:
        """Mount the needed and the recent entries of the real /tmp, read-only, in the sandbox's
        own.
        """
        names = set(_recent_tmp_entries())
        for path in needed:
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
        """Raise `SandboxError` if `path` goes through a symlink that the agent could replace.

        A mount protects a symlink's target, but not the link itself.
        """
        for link in filter(os.path.islink, (path.absolute(), *path.absolute().parents)):
            if self._access(_real(link.parent)) == "write":
                raise SandboxError(
                    f"cannot protect {path}: the agent could replace the symlink {link};"
                    f" use {_real(link)} in its place"
                )

    def _refuse_too_many(self) -> None:
        if len(self._table) > MAX_MOUNTS:
            raise SandboxError(
                f"the sandbox would be past its limit of {MAX_MOUNTS} mounts, of which each "
                "repository in a writable folder takes four, and in isolation each folder in your "
                "home takes one; work in a folder with fewer"
            )

    def _pin_parents(self) -> None:
        """Make a mount point of each writable folder above an entry.

        Otherwise the agent could rename `.git` and create a new one with its own hooks. A mount
        point cannot be renamed.
        """
        for parent in {parent for path in self._table for parent in path.parents}:
            if self._access(parent) == "write":
                self._table[parent] = "write"

    def _make_mount_points(self) -> None:
        """Create the mount points in read-only layers, where bubblewrap cannot create them."""
        for path in sorted(self._table)[1:]:
            above = self._entry_above(path.parent)
            if (
                (layer := self.layers.over.get(above))
                and self._table[above] == "read"
                and self._options_for(path)
            ):
                make_mount_point(layer, path.relative_to(above), is_dir=path.is_dir())


def _recent_tmp_entries() -> list[str]:
    """Return the newest names in /tmp, except the private folders of tmux, ssh, X and agents."""
    changed = {}
    for entry in _TMP.iterdir():
        is_private = entry.name.startswith((".", "ssh-", "contenox-"))
        if not is_private and not entry.name.endswith(f"-{os.getuid()}"):
            with suppress(OSError):
                changed[entry.name] = entry.lstat().st_mtime
    return sorted(changed, key=changed.__getitem__)[-MAX_TMP_ENTRIES:]


def _has_mounts(folder: Path) -> bool:
    # The kernel writes a space, a tab, a line end and a backslash as three octal digits.
    name = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % ord(found[0]), os.fsencode(folder))
    return b" " + name + b"/" in Path("/proc/self/mounts").read_bytes()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _existing(paths: Iterable[Path]) -> list[Path]:
    return [_real(path) for path in paths if os.path.exists(path)]  # noqa: PTH110
