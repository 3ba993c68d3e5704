"""Makes a snapshot out of two others, with some files from each. Nothing is checked out."""

import os
from collections.abc import Mapping
from dataclasses import replace

from agenthost.patches.git import SET_ENTRIES, PrivateGit, fields, index_info
from agenthost.patches.snapshots import Snapshot

Entry = tuple[str, str]
"""git's mode and id of a file."""


def differing(git: PrivateGit, first: str, second: str) -> dict[str, tuple[Entry | None, ...]]:
    """For each path that differs between two trees, its entry in each. A rename is two paths."""
    if first == second:
        return {}
    output, found = fields(git("diff-tree", "-r", "-z", "--raw", first, second)), {}
    for facts, path in zip(output[::2], output[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = facts[1:].split()
        entries = (old_mode, old_id), (new_mode, new_id)
        found[path] = tuple(entry if int(entry[0], 8) else None for entry in entries)
    return found


def store(git: PrivateGit, content: bytes) -> str:
    """Add a file's content to the store, and return its id."""
    return git("hash-object", "-w", "--no-filters", "--stdin", given=content).decode().strip()


def changes_to_index(entries: Mapping[str, Entry | None], id_length: int) -> bytes:
    """The input of `SET_ENTRIES` that puts these files in, and takes out those that map to None."""
    absent = "0", "0" * id_length
    return index_info((*(entry or absent), path) for path, entry in entries.items())


def with_entries(git: PrivateGit, base: Snapshot, entries: Mapping[str, Entry | None]) -> Snapshot:
    """Return `base` with these files put in, and with those that map to None taken out."""
    if not entries:
        return base
    index = git.folder / f"index.{os.urandom(4).hex()}"
    try:
        git("read-tree", base.tree, index=index)
        git(*SET_ENTRIES, given=changes_to_index(entries, len(base.tree)), index=index)
        tree = git("write-tree", index=index).decode().strip()
    finally:
        index.unlink(missing_ok=True)
    modes = {path: mode for path, mode in base.modes.items() if path not in entries}
    return replace(base, tree=tree, modes=modes)
