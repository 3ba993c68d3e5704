"""Lets a copy's git read the objects of the user's repository, and those of Git LFS.

The copy never gets a way to write them. It names each store as an alternate or links to it, and a
sandbox shows the store read-only, perhaps at another path.
"""

import codecs
import errno
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agenthost.local.folders import real_path
from agenthost.patches.git import borrow_objects
from agenthost.threads import check_cancelled

SeenAt = Callable[[Path], Path]
"""Maps a store to the path at which the copy's git will find it, which differs in a sandbox."""

MAX_COPIED_BYTES = 1024**3
_FOLDERS = (*(f"{number:02x}" for number in range(256)), "pack")


def with_alternates(objects: Path) -> list[Path]:
    """Return an object store, and every store that it borrows from, directly or not."""
    stores = [objects.resolve()]
    for store in stores:
        for lender in _alternates_of(store):
            if lender not in stores and lender.is_dir():
                stores.append(lender)
    return stores


def borrow(git: Path, stores: list[Path], seen_at: SeenAt) -> None:
    """Make `stores` the alternates of the git folder `git`."""
    lenders = []
    for number, store in enumerate(stores):
        if _alternates_of(store):
            # git would follow this store's own alternates, whose paths lead nowhere in a sandbox,
            # and print an error at every command. So it gets links to the objects alone.
            (links := git / "borrowed" / str(number)).mkdir(parents=True)
            for name in _FOLDERS:
                (links / name).symlink_to(seen_at(store) / name)
            lenders.append(Path("..", links.relative_to(git)))
        else:
            lenders.append(seen_at(store))
    borrow_objects(git / "objects", lenders)


def preserve(stores: list[Path], target: Path) -> list[Path]:
    """Gather the objects of `stores` in a new store, from which `git gc` removes nothing.

    Returns the stores to borrow in their place. The files are hard links, as in a local clone, so
    `target` must lie outside all that the agent can write. Files on another disk are copied. A
    store that is too large for that is returned as it is.
    """
    (target / "pack").mkdir(parents=True)
    too_large = [store for store in stores if not _gather(store, target)]
    return [target, *too_large]


def _gather(store: Path, target: Path) -> bool:
    """Link or copy a store's objects into `target`. Returns false if it is too large to copy."""
    # Loose objects come first, since a `git gc` that runs meanwhile moves them into packs.
    may_copy = None
    for folder in (name for name in _FOLDERS if (store / name).is_dir()):
        check_cancelled()
        (target / folder).mkdir(exist_ok=True)
        for file in (store / folder).iterdir():
            try:
                os.link(file, target / folder / file.name)
            except OSError as error:
                if error.errno in (errno.EEXIST, errno.ENOENT) or file.is_dir():
                    continue
                if may_copy is None:
                    may_copy = _size_of(store) <= MAX_COPIED_BYTES
                if not may_copy:
                    return False
                with suppress(FileNotFoundError):
                    shutil.copyfile(file, target / folder / file.name)
    return True


def _size_of(store: Path) -> int:
    size = 0
    for file in store.glob("*/*"):
        with suppress(OSError):
            size += file.stat().st_size
    return size


def borrow_large_files(git: Path, stores: list[Path], seen_at: SeenAt) -> list[Path]:
    """Link the files in stores of Git LFS into that of `git`. Returns the stores that have any.

    Each file gets a link of its own, so that the copy can still add files to its store.
    """
    found = {
        file.relative_to(store): store
        for store in map(Path.resolve, stores)
        for file in store.glob("??/??/*")
    }
    seen = {store: seen_at(store) for store in dict.fromkeys(found.values())}
    for name, store in found.items():
        (link := git / "lfs/objects" / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(seen[store] / name)
    return list(seen)


def _alternates_of(store: Path) -> list[Path]:
    """Read `info/alternates`. A line is a path, which may be relative, or quoted as in C."""
    lenders = []
    with suppress(OSError):
        for line in (store / "info/alternates").read_bytes().split(b"\n"):
            if line.startswith(b'"') and line.endswith(b'"'):
                with suppress(UnicodeError):
                    line = codecs.decode(line[1:-1], "unicode_escape").encode("latin-1")
            if line and not line.startswith(b"#"):
                lenders.append(real_path(store / os.fsdecode(line)))
    return lenders
