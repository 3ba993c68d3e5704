"""Overlay mounts, which let a sandbox write to a folder while the real one stays as it is.

bubblewrap can mount an overlay only from version 0.11, which most distributions lack, and it then
syncs the whole disk when the sandbox ends. So we mount them ourselves: an outer bubblewrap makes a
namespace in which `mounter.py` may mount, and that execs the sandbox's own bubblewrap, which drops
every capability. Where a security module forbids this, we use bubblewrap's own overlays.
"""

import json
import os
import re
import stat
import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agenthost.sandbox.bubblewrap import trial_of
from agentregistry.toolkit import remove_tree

Mounter = Literal["ours", "bubblewrap"]
MOUNTERS: tuple[Mounter, ...] = ("ours", "bubblewrap")

_working: dict[tuple[str, int, int], Mounter | None] = {}


@dataclass(frozen=True)
class Overlay:
    """A stack of folders that a sandbox sees as one. Call `prepare` before each mount.

    From the top down: `upper` takes the writes, `earlier` have what earlier sandboxes wrote, the
    mask hides or replaces single entries, and `real` is the user's folder, if that is shown.
    """

    upper: Path
    earlier: Sequence[Path]
    real: Path | None
    scratch: Path
    """A folder for the mount's own use, on the same file system as `upper`."""

    @property
    def lowers(self) -> list[Path]:
        return [*self.earlier, self.scratch / "mask", *filter(None, [self.real])]

    def prepare(self) -> None:
        remove_tree(self.scratch)
        for name in ("mask", "work", "merged"):
            (self.scratch / name).mkdir(parents=True)

    def hide(self, name: Path) -> None:
        """Leave an entry of the real folder out, also if the user creates or saves it later."""
        if entry := self._in_mask(name):
            remove_tree(entry)
            with suppress(FileExistsError):
                make_whiteout(entry)

    def replace(self, name: Path, content: bytes) -> None:
        if (entry := self._in_mask(name)) and not entry.exists():
            entry.write_bytes(content)

    def show_only(self, names: Collection[Path], never: Iterable[str] = ()) -> None:
        """Hide all of the real folder but these paths, and what is below them.

        An entry that the user adds later, beside one of them, shows through, unless it has one of
        the names in `never`.
        """
        assert self.real is not None
        folders, shown = {parent for name in names for parent in name.parents}, set(names)
        for folder in sorted(folders):
            for name in map(folder.joinpath, {*os.listdir(self.real / folder), *never}):  # noqa: PTH208
                if name not in shown and name not in folders:
                    self.hide(name)

    def _in_mask(self, name: Path) -> Path | None:
        """Create an entry's parents in the mask. Return None if the entry cannot be seen anyway."""
        mask = self.scratch / "mask"
        if self.real is None or not (self.real / name.parent).is_dir():
            return None
        for parent in reversed(name.parents[:-1]):
            if not (mask / parent).exists():
                # A merged folder has the mode that it has in the highest layer.
                (mask / parent).mkdir()
                (mask / parent).chmod((self.real / parent).stat().st_mode | 0o700)
            elif not (mask / parent).is_dir():
                return None
        return mask / name


def make_whiteout(path: Path) -> None:
    """Create the special file by which a layer says that an entry of the lower ones is deleted."""
    os.mknod(path, stat.S_IFCHR, 0)


def mount_options(overlay: Overlay, mounter: Mounter) -> list[str | Path]:
    """Return bubblewrap's options that show the overlay, without the destination."""
    if mounter == "ours":
        return ["--bind", overlay.scratch / "merged"]
    sources = (part for lower in reversed(overlay.lowers) for part in ("--overlay-src", lower))
    return [*sources, "--overlay", overlay.upper, overlay.scratch / "work"]


def mounting_command(bwrap: str, overlays: Sequence[Overlay]) -> list[str]:
    """Return the words to put before bubblewrap's command line, so that we mount these first."""
    if not overlays:
        return []
    plan = [[o.scratch / "merged", o.scratch / "work", o.upper, *o.lowers] for o in overlays]
    python = [os.path.realpath(sys.executable), "-I", "-S", "-B"]
    script = [str(Path(__file__).with_name("mounter.py")), json.dumps(plan, default=os.fspath)]
    outer = ["--dev-bind", "/", "/", "--die-with-parent", "--cap-add", "ALL", "--chdir", "/"]
    return [bwrap, *outer, "--", *python, *script]


def mounter_for(bwrap: str, real: Path, layers: Path) -> Mounter | None:
    """Return who can mount an overlay of `real` whose upper layer is in `layers`, if anyone.

    That needs Linux 5.11, and depends on both file systems, so we try it, once for each pair.
    """
    is_usable = real.is_dir() and os.access(real, os.R_OK | os.X_OK)
    if not is_usable or layers.is_relative_to(real) or _has_mounts(real):
        return None
    if (key := (bwrap, real.stat().st_dev, layers.stat().st_dev)) not in _working:
        trial = Overlay(layers / "trial/upper", (), real, layers / "trial")
        _working[key] = next((each for each in MOUNTERS if _mounts(bwrap, trial, each)), None)
        remove_tree(trial.scratch)
    return _working[key]


def _mounts(bwrap: str, overlay: Overlay, mounter: Mounter) -> bool:
    try:
        overlay.prepare()
        overlay.upper.mkdir()
        overlay.hide(Path("anything"))
        # On a file system without extended attributes, the mount works, but `rm -r` then fails.
        os.setxattr(overlay.upper, "user.contenox", b"")
    except OSError:
        return False
    before = mounting_command(bwrap, [overlay] * (mounter == "ours"))
    options = map(str, [*mount_options(overlay, mounter), overlay.upper])
    return trial_of(bwrap, *options, before=before) is None


def _has_mounts(folder: Path) -> bool:
    """Whether anything is mounted below a folder. The kernel allows no overlay of such a folder."""
    # The kernel writes a space, a tab, a line end and a backslash as three octal digits.
    name = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % ord(found[0]), os.fsencode(folder))
    return b" " + name + b"/" in Path("/proc/self/mounts").read_bytes()
