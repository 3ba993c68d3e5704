"""The places of a sandbox that look writable, but whose writes go to a layer (`layers.py`).

That takes an overlay mount (`overlays.py`). Where there can be none, what must be writable is
copied if it is small enough, and the rest is read-only.
"""

import logging
import os
from collections.abc import Sequence, Set
from pathlib import Path

from agenthost.local.folders import real_path
from agenthost.sandbox.copying import Budget, clear_way, copy_tree, make_mount_point
from agenthost.sandbox.credentials import USUAL_PROJECT_SECRETS
from agenthost.sandbox.layers import Layers
from agenthost.sandbox.mount_table import ROOT, TMP, Access, MountTable, existing, is_special
from agenthost.sandbox.overlays import Overlay, mount_options, mounter_for
from agenthost.sandbox.view import OUR_MOUNTS, View

MAX_ENTRIES_WITHOUT_OVERLAY = 50_000
MAX_BYTES_WITHOUT_OVERLAY = 1024**3

log = logging.getLogger("agenthost")


class PrivatePlaces:
    """Enters the private and blank places of a `view` in a sandbox's `table`."""

    def __init__(self, view: View, table: MountTable, layers: Layers, bwrap: str) -> None:
        self._table, self._layers, self._bwrap, self._copy = table, layers, bwrap, view.copy
        self._overlays: dict[Path, Overlay] = {}
        self.secrets = set(view.not_under_copy)
        self.to_mount_first: list[Overlay] = []
        """The overlays that we mount ourselves, before bubblewrap starts."""

    def add_empty(self, view: View) -> None:
        """Add the covered and the blank folders, unless they are part of the folder to copy."""
        for path in existing(view.covered):
            self._table.set(path, "hide", "--tmpfs")
        for path in sorted(existing(view.blank)):
            is_copied = view.copy and path.is_relative_to(view.copy[0])
            if path not in (ROOT, TMP) and not is_copied and self._table.access(path) != "blank":
                self._mount_layer(path, self._layers.add(path), "blank")

    def add_layered(self, view: View, hidden: set[Path]) -> None:
        """Add the copy, the state folders and the other private paths."""
        if view.copy:
            hidden.update(self._add_copy(*view.copy, view.under_copy, hidden))
        for folder, globs in view.state.items():
            self._add_state(real_path(folder), globs, hidden)
        for path in sorted(set(existing(view.private))):
            self._add_private(path, hidden)

    def hide(self, path: Path, place: Path) -> None:
        """Hide a path below the private `place`."""
        name, layers = path.relative_to(place), list[Path]()
        if overlay := self._overlays.get(place):
            overlay.hide(name)
            layers = [overlay.upper, *overlay.earlier]
        elif self._copy and place == self._copy[0]:
            layers = [self._copy[1]]
        self._table.set(path, "hide")
        # git fails on a file that is covered by /dev/null. In the user's own folder that is better
        # than committing it as empty, but in a copy it is not.
        (empty := self._layers.folder / "empty").touch()
        for layer in reversed(layers):
            self._table.cover(path, layer / name, empty)

    def replace(self, file: Path, content: bytes) -> None:
        """Show a file with another content than its own."""
        above = self._table.entry_above(file.parent)
        if self._table[above] == "blank":
            clear_way(self._layers.over[above], file.relative_to(above)).write_bytes(content)
        elif overlay := self._overlays.get(above):
            overlay.replace(file.relative_to(above), content)
        elif self._table.access(real_path(file)) == "read":
            (stand_in := self._layers.scratch(file)).write_bytes(content)
            self._table.set(real_path(file), "read", "--ro-bind", stand_in)

    def _add_copy(
        self, root: Path, copy: Path, ignored: Sequence[Path], hidden: Set[Path]
    ) -> list[Path]:
        """Show the copy at `root`, with the `ignored` paths of the real folder in it.

        One overlay serves the whole folder. With one for each ignored folder, those would be mount
        points, which cannot be moved or removed. Returns the secrets that are still to be hidden.
        """
        names = [path.relative_to(root) for path in ignored]
        if names and (overlay := self._overlay(root, copy, root)):
            overlay.show_only(names, never=USUAL_PROJECT_SECRETS)
            for secret in self.secrets:
                overlay.hide(secret.relative_to(root))
            return []
        self._mount_layer(root, copy, "private", may_stack=not names)
        budget = Budget(MAX_ENTRIES_WITHOUT_OVERLAY, MAX_BYTES_WITHOUT_OVERLAY)
        for path, name in zip(ignored, names, strict=True):
            if not make_mount_point(copy, name if path.is_dir() else name.parent, is_dir=True):
                continue
            if self._overlay(path, copy / name, path):
                continue
            if budget.spend_on(path):
                if not (done := self._layers.scratch(path).with_suffix(".copied")).exists():
                    copy_tree(path, copy / name, {*hidden, *self.secrets})
                    done.touch()
            elif make_mount_point(copy, name, is_dir=path.is_dir()):
                self._table[path] = "read"
                log.warning(
                    "%s is read-only: it is too large to copy, and there is no overlay", path
                )
        return [secret for secret in self.secrets if self._table.entry_above(secret) != root]

    def _add_state(self, path: Path, needed: Sequence[str], hidden: Set[Path]) -> None:
        if not path.exists() or path in self._table or self._overlay(path, None, path):
            return
        secrets, original = [secret for secret in hidden if path in secret.parents], None
        # Files that are too large to copy become links into a read-only mount of the real folder.
        # That would expose any hidden file in it, so such a folder gets no mount.
        if not secrets:
            original = OUR_MOUNTS / "original" / path.relative_to(ROOT)
            self._table.set(original, "read", "--ro-bind", path)
        self._table.set(
            path, "private", "--bind", self._layers.fill(path, original, hidden, needed)
        )
        for secret in secrets:
            self._table.set(secret, "hide")

    def _add_private(self, path: Path, hidden: Set[Path]) -> None:
        is_taken = path in self._table or self._table.access(path) in ("write", "private")
        if is_taken or is_special(path) or not hidden.isdisjoint((path, *path.parents)):
            return
        can_be_written = os.access(path, os.W_OK) and self._overlay(path, None, path)
        if not can_be_written and self._table.access(path) != "read":
            self._table[path] = "read"

    def _mount_layer(
        self, place: Path, layer: Path, access: Access, *, may_stack: bool = True
    ) -> None:
        """Show a layer at `place`, with nothing of the real folder, but over any earlier layers."""
        if not (may_stack and self._layers.earlier(place) and self._overlay(place, layer, None)):
            self._layers.copy_earlier(place, layer)
            self._table.options[place] = ["--bind", layer]
        self._table[place] = access

    def _overlay(self, place: Path, upper: Path | None, real: Path | None) -> Overlay | None:
        """Make `place` private with an overlay, if that is possible."""
        earlier = self._layers.earlier(place)
        if not (mounter := mounter_for(self._bwrap, real or earlier[0], self._layers.folder)):
            return None
        if upper is None:  # The root of an overlay has the mode of its upper layer.
            (upper := self._layers.add(place)).chmod(place.stat().st_mode | 0o700)
        overlay = self._overlays[place] = Overlay(upper, earlier, real, self._layers.scratch(place))
        overlay.prepare()
        self.to_mount_first += [overlay] * (mounter == "ours")
        self._table.set(place, "private", *mount_options(overlay, mounter))
        return overlay
