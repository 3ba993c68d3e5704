"""Creates or reopens the workplace that some terms call for."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from agenthost.errors import PatchError
from agenthost.patches.baseline import Baseline
from agenthost.patches.cache import SnapshotCache
from agenthost.patches.repository import Repository
from agenthost.workplaces.terms import Terms
from agenthost.workplaces.workplace import Workplace
from agentregistry.toolkit import writing_in
from libacp.toolkit import temporary_folder

if TYPE_CHECKING:
    from agenthost.workplaces.copy import Copy


def class_for(terms: Terms) -> type[Workplace]:
    """Each kind is imported when a job needs it, since the last brings in the whole sandbox."""
    if terms.in_place:
        return Workplace
    if terms.kind != "isolated":
        from agenthost.workplaces.copy import Copy

        return Copy
    from agenthost.workplaces.isolated import Isolated

    return Isolated


def can_compare(terms: Terms) -> bool:
    """Whether a job's changes can be found. In place, that takes a repository's ignore rules."""
    return not terms.in_place or Repository.at(terms.root) is not None


def create_workplace(
    folder: Path, terms: Terms, cache: SnapshotCache | None, outputs: Collection[Path]
) -> Workplace:
    with writing_in(folder.parent):
        return class_for(terms).create(folder, terms, cache, outputs)


def create_copy(
    folder: Path, terms: Terms, cache: SnapshotCache | None, outputs: Collection[Path]
) -> "Copy":
    """`create_workplace`, for terms that call for a copy, whether plain or isolated."""
    assert not terms.in_place
    return cast("Copy", create_workplace(folder, terms, cache, outputs))


def open_workplace(folder: Path, terms: Terms, outputs: Collection[Path] = ()) -> Workplace:
    """Reopen a workplace that an earlier job, or one that died, has left in `folder`."""
    return class_for(terms)(terms, Baseline.open(folder), outputs)


@contextmanager
def folder_as_it_is(terms: Terms, state: Path) -> Iterator[Baseline]:
    """Take the snapshot that a new workplace would start from, for the length of the block."""
    cache, skip = SnapshotCache.of(state, terms.root), class_for(terms).never_copied
    # The cache lends its index as a hard link, so the snapshot must be on the same disk.
    with cache.in_use(), temporary_folder(parent=state) as folder:
        yield Baseline.take(folder, terms.root, cache, [state.resolve()], skip=skip)


def copy_in(folder: Path) -> Path | None:
    """Return the files of the copy whose state is in `folder`, if there still is one."""
    with suppress(PatchError):
        return Baseline.open(folder).git.copy
    return None
