"""Writes a snapshot out as a copy of the user's folder, in which git works as it does there."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agenthost.local.folders import real_path
from agenthost.patches.folder import Folder
from agenthost.patches.git import PrivateGit, fields
from agenthost.patches.mixing import differing
from agenthost.patches.repository import Repository
from agenthost.patches.snapshots import Snapshot, Stamp, stamp_of
from agentregistry import state_folder


def check_out(
    git: PrivateGit, snapshot: Snapshot, seen_at: Callable[[Path], Path]
) -> tuple[Snapshot, list[Path]]:
    """Write a snapshot's files to `git`'s work tree, and give that a `.git`.

    The files that the snapshot left out are taken from the original. Returns the snapshot with
    their new stamps, and the object stores that the copy borrows. `seen_at` is as in
    `Repository.clone_beside`.
    """
    git.work_tree.mkdir(parents=True)
    (git.folder / "index").unlink(missing_ok=True)
    umask = -1 if snapshot.umask is None else snapshot.umask
    git("read-tree", "--reset", "-u", snapshot.tree, umask=umask)
    restore_modes(git, snapshot)
    copied = {}
    for path in snapshot.left_out:
        with suppress(FileNotFoundError, PermissionError, FileExistsError, NotADirectoryError):
            if (target := git.work_tree / path).resolve() == target and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(git.root / path, target)
                copied[path] = stamp_of(target.stat())
    repository = Repository.at(git.root)
    # A named session's copy may last for weeks, and must survive the user's `git gc`. We know it by
    # two signs: it is in the state folder, and its objects are not a link to a cache's.
    lasts = git.folder.is_relative_to(state_folder()) and not (git.folder / "objects").is_symlink()
    keep_in = git.folder / "preserved" if lasts else None
    borrowed = repository.clone_beside(git.work_tree, seen_at, keep_in) if repository else []
    return replace(snapshot, left_out=copied), borrowed


def restore_modes(git: PrivateGit, snapshot: Snapshot) -> None:
    """Give a copy's files the modes that git does not store."""
    for path, mode in snapshot.modes.items():
        if (status := Folder(git.work_tree).status(path)) and not stat.S_ISLNK(status.st_mode):
            (git.work_tree / path).chmod(mode | 0o700 * path.endswith("/"))


def keep_times(git: PrivateGit, start: str, tree: str, taken_at: int) -> None:
    """Give a checkout of `tree` the times of the user's files, wherever its content is theirs.

    Build tools go by these times, and would otherwise rebuild everything. A file stays new if it
    differs from the tree `start`, or if the user has changed it since that was `taken_at`.
    """
    patched = differing(git, start, tree)
    real, copy = f"{git.root}/", f"{git.work_tree}/"
    for path in set(fields(git("ls-files", "-z"))).difference(patched):
        with suppress(OSError):
            status = os.lstat(real + path)
            # A symlink may have been retargeted, and its time is how a later change is noticed.
            if status.st_ctime_ns < taken_at and not stat.S_ISLNK(status.st_mode):
                times = status.st_atime_ns, status.st_mtime_ns
                os.utime(copy + path, ns=times, follow_symlinks=False)


def exclude_in(copy: Path, paths: Iterable[str]) -> None:
    """Make the agent's own git ignore these paths, so that `git add --all` does not take them."""
    folder, rules = Folder(copy), ".git/info/exclude"
    lines = "".join("\n/" + re.sub(r"[\\*?[ ]", r"\\\g<0>", p).replace("\n", "?") for p in paths)
    with suppress(OSError):  # A plain folder's copy has no `.git`.
        status = folder.status(rules)
        earlier = folder.read(rules, stat.S_IFREG) if status else b""
        folder.remove(rules)
        folder.create(rules, earlier + os.fsencode(lines) + b"\n", stat.S_IFREG | 0o644, None)


def retarget_links(git: PrivateGit) -> dict[str, Stamp]:
    """Point absolute symlinks into the original at the copy, and return their stamps.

    An agent's edits through such a link would otherwise reach the user's files. The new link is
    left out of snapshots, so that it does not appear in the patch.
    """
    turned = {}
    listing = b"\0" + git("ls-files", "-z", "--stage")
    for path in map(os.fsdecode, re.findall(rb"\x00120000 [^\t]*\t([^\0]*)", listing)):
        target = (link := git.work_tree / path).readlink()
        if target.is_absolute() and (real := real_path(target)).is_relative_to(git.root):
            link.unlink()
            link.symlink_to(git.work_tree / real.relative_to(git.root))
            turned[path] = stamp_of(link.lstat())
    return turned
