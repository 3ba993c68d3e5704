"""Turns a description of what a sandbox may see into bubblewrap's command line.

The view becomes one table (`mount_table.py`), and each entry a mount, parents first. The answers of
`may_read` and `may_write` come from the same table, so they agree with the mounts.
`private_places.py` adds the entries whose writes are to be discarded.
"""

import os
import sys
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from pathlib import Path

from agenthost.errors import SandboxError
from agenthost.local.folders import real_path
from agenthost.sandbox.bubblewrap import NAMESPACES, find_bubblewrap
from agenthost.sandbox.copying import clear_way, make_mount_point
from agenthost.sandbox.git_controls import git_controls
from agenthost.sandbox.layers import Layers
from agenthost.sandbox.mount_table import ROOT, TMP, MountTable, existing, is_special
from agenthost.sandbox.overlays import mounting_command
from agenthost.sandbox.private_places import PrivatePlaces
from agenthost.sandbox.view import View

MAX_TMP_ENTRIES = 200
# bubblewrap rereads the mount table for each mount, so its start-up time is quadratic in them.
MAX_MOUNTS = 700

_SOCKET_FOLDERS = (Path("/run"), Path("/var/run"))
# These must stay visible although /run is hidden. systemd links name resolution into it, and NixOS
# every program.
_SYSTEM_NEEDS = (Path("/etc/resolv.conf"), Path("/etc/hosts"), Path("/run/current-system"))
_OWN_FILESYSTEMS = {Path("/dev"): "--dev", Path("/proc"): "--proc"}


class Mounts:
    """The mounts of one sandbox. It keeps its /tmp, and by default its layers, in `scratch`."""

    def __init__(self, view: View, scratch: Path, *, offline: bool = False) -> None:
        self._bwrap = find_bubblewrap(offline=offline)
        self._temp, self._offline = real_path(scratch / "tmp"), offline
        self.layers = Layers(real_path(view.layers or scratch / "layers"), view.earlier)
        self._table = MountTable()
        self._table.set(TMP, "hide", "--bind", self._temp)
        self._private = PrivatePlaces(view, self._table, self.layers, self._bwrap)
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
            if options := self._table.options_for(path):
                line += [*options, path]
                seals += ["--remount-ro", path] if options == ["--tmpfs"] else []
        # A program may start in a folder of which nothing is shown. It then finds that empty.
        above = self._table.entry_above(cwd := real_path(cwd))
        if self._table[above] == "blank" and cwd != above:
            clear_way(self.layers.over[above], cwd.relative_to(above), is_dir=True)
        elif self._table[above] == "hide":
            line += ["--dir", cwd]
        line += [*seals, "--chdir", cwd, "--"]
        return [
            *mounting_command(self._bwrap, self._private.to_mount_first),
            *map(str, line),
            *argv,
        ]

    def may_read(self, path: Path) -> bool:
        """Whether a process inside could read this path."""
        return self._table.access(real_path(path)) != "hide"

    def may_write(self, path: Path) -> bool:
        """Whether a process inside could write at this path."""
        return self._table.access(real_path(path)) in ("write", "private", "blank")

    def withholds(self, path: Path) -> bool:
        """Whether the user has something at this path that a process inside cannot see."""
        access = self._table.access(real_path(path))
        is_covered = path in self._private.secrets or access in ("hide", "blank")
        has_shown_parts = any(path in entry.parents for entry in self._table)
        return is_covered and os.path.lexists(path) and not has_shown_parts

    def hides(self, path: Path) -> bool:
        """Whether this exact path is hidden. Unlike `may_read`, this follows no symlink."""
        return self._table.access(path) == "hide"

    def _lay_out(self, view: View) -> None:
        """Fill the table. The order matters, since each step looks at what the earlier ones set."""
        hidden = {*map(real_path, view.hidden), *existing(_SOCKET_FOLDERS)}
        programs = list(map(Path, [sys.prefix, sys.base_prefix, *os.get_exec_path()]))
        self._private.add_empty(view)
        for path in existing([*view.writable, self._temp]):
            self._table[path] = "write"
            self._table.options.pop(path, None)
        for path in existing(view.read_only):
            self._table.setdefault(path, "read")
        self._private.add_layered(view, hidden)
        needed = [*view.writable, *view.readable, *view.protected, *view.private, *view.blank]
        if self._table[TMP] == "hide":
            self._show_tmp([*needed, *programs])
        for path, option in _OWN_FILESYSTEMS.items():
            self._table.set(path, "hide", option)
        on_path = [path for path in programs if any(map(path.is_relative_to, _SOCKET_FOLDERS))]
        # What is shown may have a secret in it, and what is hidden may have a path to show in it.
        self._show(readable := [*view.readable, *_SYSTEM_NEEDS, *on_path], hidden)
        for path in sorted(hidden):
            self._hide(path, hidden)
        self._show(readable, hidden)
        parents = [file.parent for file in view.replaced]
        self._recreate_links([*needed, *readable, *view.state, *parents])
        for file, content in view.replaced.items():
            self._private.replace(real_path(file.parent) / file.name, content)
        for place, source in view.extras.items():
            self._table.set(place, "read", "--ro-bind-try", source)
        for path in view.hidden:
            self._refuse_replaceable_link(path)
        for path in view.protected:
            self._protect(path)
        for folder in existing(view.writable):
            for path in git_controls(folder) if self._table.access(folder) == "write" else ():
                self._protect(path)
                self._refuse_too_many()
        self._pin_parents()
        self._make_mount_points()
        self._refuse_too_many()

    def _hide(self, path: Path, hidden: Set[Path]) -> None:
        """Hide a path in the way that suits the mount that it lies in."""
        above = self._table.entry_above(path.parent)
        if path.parent == TMP and self._table[TMP] == "hide":
            self._table.set(path, "hide")
        elif self._table.access(path) in ("hide", "blank"):
            return
        elif path in self._table or self._table[above] == "write" or path.parent == ROOT:
            self._table.cover(path, path, os.devnull)
        elif self._table[above] == "private":
            self._private.hide(path, above)
        elif path.is_dir():
            self._table.set(path, "hide", "--tmpfs")
        elif path.exists():
            self._mirror(path.parent, hidden)

    def _mirror(self, folder: Path, hidden: Set[Path]) -> None:
        """Replace a folder with a layer that has each of its entries except the hidden ones."""
        for entry in self.layers.mirror(folder, hidden):
            self._table.setdefault(entry, "read")
        self._table.set(folder, "read", "--ro-bind", self.layers.over[folder])
        for path in (path for path in hidden if path.parent == folder):
            self._table.set(path, "hide")

    def _show(self, paths: Sequence[Path], hidden: Set[Path]) -> None:
        """Make these paths readable where a folder covers them, unless they are hidden by name."""
        for path in sorted(existing(paths)):
            is_settled = path in hidden or path in self._table or is_special(path)
            if self._table.access(path) in ("hide", "blank") and not is_settled:
                self._table[path] = "read"

    def _recreate_links(self, paths: Sequence[Path]) -> None:
        """Recreate the symlinks on the way to these paths, where a folder covers them.

        For example, fnm, a manager of Node's versions, puts on PATH a link in /run.
        """
        parts = {part for path in paths for part in (path.absolute(), *path.absolute().parents)}
        for link in filter(os.path.islink, parts):
            above = self._table.entry_above(place := real_path(link.parent) / link.name)
            if self._table.options.get(above) == ["--tmpfs"]:
                self._table.set(place, "hide", "--symlink", real_path(link))
            elif self._table[above] == "blank":
                twin = clear_way(self.layers.over[above], place.relative_to(above))
                twin.symlink_to(real_path(link))

    def _protect(self, path: Path) -> None:
        self._refuse_replaceable_link(path)
        if self._table.access(real_path(path)) == "write":
            self._table[path.resolve(strict=True)] = "read"

    def _show_tmp(self, needed: Iterable[Path]) -> None:
        """Show the needed and the recent entries of the real /tmp, read-only, in the sandbox's."""
        names = set(_recent_tmp_entries())
        for path in needed:
            for spelling in (path.absolute(), real_path(path)):
                if TMP in spelling.parents:
                    names.add(spelling.parts[2])
        for name in names - {".."}:
            entry = TMP / name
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
            if self._table.access(real_path(link.parent)) == "write":
                raise SandboxError(
                    f"cannot protect {path}: the agent could replace the symlink {link};"
                    f" use {real_path(link)} in its place"
                )

    def _refuse_too_many(self) -> None:
        if len(self._table) > MAX_MOUNTS:
            raise SandboxError(
                f"the sandbox would be past its limit of {MAX_MOUNTS} mounts, of which each "
                "repository in a writable folder takes four; work in a folder with fewer"
            )

    def _pin_parents(self) -> None:
        """Make a mount point of each writable folder above an entry.

        Otherwise the agent could rename `.git` and create a new one with its own hooks. A mount
        point cannot be renamed.
        """
        for parent in {parent for path in self._table for parent in path.parents}:
            if self._table.access(parent) == "write":
                self._table[parent] = "write"

    def _make_mount_points(self) -> None:
        """Create the mount points that lie in layers.

        bubblewrap cannot create one in a read-only layer. And in a session's blank layer, it would
        follow any symlink that the agent has left on the way.
        """
        for path in filter(self._table.options_for, sorted(self._table)[1:]):
            above = self._table.entry_above(path.parent)
            if (layer := self.layers.over.get(above)) and self._table[above] in ("read", "blank"):
                if self._table[above] == "blank":
                    clear_way(layer, path.relative_to(above), is_dir=path.is_dir())
                make_mount_point(layer, path.relative_to(above), is_dir=path.is_dir())


def _recent_tmp_entries() -> list[str]:
    """Return the newest names in /tmp, except the private folders of tmux, ssh, X and agents."""
    changed = {}
    for entry in TMP.iterdir():
        is_private = entry.name.startswith((".", "ssh-", "contenox-"))
        if not is_private and not entry.name.endswith(f"-{os.getuid()}"):
            with suppress(OSError):
                changed[entry.name] = entry.lstat().st_mtime
    return sorted(changed, key=changed.__getitem__)[-MAX_TMP_ENTRIES:]
