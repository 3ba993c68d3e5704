"""`View`, the description of what a sandbox may read and write."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

OUR_MOUNTS = Path("/dev/.contenox")
"""Where a sandbox mounts our own files. Its /dev is a fresh one, so we can add a folder there."""
TRUSTED = OUR_MOUNTS / "trusted"
"""The certificates that a sandbox's programs must trust, if our proxy filters a host's requests."""


@dataclass(frozen=True)
class View:
    """The exceptions to a read-only view of this machine. A path that is not there is left out.

    The user's options, the workplace and the program that is to run each have needs. `|` adds them.
    """

    writable: Sequence[Path] = ()
    """Git's hooks and config stay read-only in these, and so do the `protected` files."""
    protected: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    """These can be read even if they lie in a hidden folder."""
    read_only: Sequence[Path] = ()
    """These cannot be written even if they lie in a private folder."""
    hidden: Sequence[Path] = ()
    secrets: Sequence[Path] = ()
    """These are hidden too, but for those in `shown`, `own`, `state` or `writable`."""
    shown: Sequence[Path] = ()
    """What the user asked for with `--show`."""
    own: Sequence[Path] = ()
    """The program's own files, such as its settings, which are no secret from it."""
    covered: Sequence[Path] = ()
    """Folders that have nothing in them but what the rest of the view names."""
    blank: Sequence[Path] = ()
    """The same, but they can be written, privately."""
    private: Sequence[Path] = ()
    """Paths to show unless they are hidden. With an overlay, a folder can be written, privately."""
    replaced: Mapping[Path, bytes] = field(default_factory=dict, repr=False)
    """Files that are shown with this content in place of their own."""
    state: Mapping[Path, Sequence[str]] = field(default_factory=dict)
    """A program's state folders: private, and copied if there is no overlay. Each has the globs of
    files that must be writable even if the folder is too large to copy whole.
    """
    copy: tuple[Path, Path] | None = None
    """A folder, and the copy that is shown in its place."""
    under_copy: Sequence[Path] = ()
    """Paths of the real folder that show through in the copy."""
    not_under_copy: Sequence[Path] = ()
    """Secrets that do not. Unlike a hidden path, the copy may get a file of its own at each."""
    extras: Mapping[Path, Path] = field(default_factory=dict)
    """Places below `OUR_MOUNTS`, and what is shown there."""
    layers: Path | None = None
    """The folder that receives the private writes, if they are to outlast the sandbox."""
    earlier: Sequence[Path] = ()
    """The `layers` of earlier sandboxes, the latest first. This one starts from what they wrote."""

    def __or__(self, other: "View") -> "View":
        added = {}
        for name, ours in vars(self).items():
            theirs = getattr(other, name)
            if name in ("copy", "layers"):
                added[name] = ours or theirs
            else:
                added[name] = ours | theirs if isinstance(ours, dict) else (*ours, *theirs)
        return View(**added)
