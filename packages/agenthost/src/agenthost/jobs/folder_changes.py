"""Tells whether the folder or commit that gets a patch differs from what its checks ran on."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agenthost.history.record import Record
from agenthost.jobs.project import NAME
from agenthost.patches.commits import snapshot_at
from agenthost.patches.differences import compare
from agenthost.patches.git import GitFailed
from agenthost.patches.mixing import with_entries
from agenthost.patches.repository import Repository
from agenthost.patches.snapshots import Snapshot
from agenthost.workplaces.opening import folder_as_it_is

_LOGS = (".log", ".out", ".err", ".jsonl", ".ndjson")


class Onto(NamedTuple):
    """A commit that is about to be made. A repository's first one has no parent."""

    parent: str | None
    tree: str


def has_changed_since(record: Record, tree: str | None = None) -> bool:
    """Whether a job's folder differs from `tree`, by default the one that the job began with.

    An untracked log that has only grown does not count. It may hold this very job's output.
    """
    saved, repository = record.require_patch().changes, Repository.at(record.facts.terms.root)
    # git fails if the cache has lost the earlier tree. The folder then counts as changed.
    with folder_as_it_is(record.facts.terms, record.state_folder) as now, suppress(GitFailed):
        if now.start.tree == saved.end.tree:
            return False
        if (tree := tree or saved.start_tree) is None:
            return True
        files = compare(now.git, Snapshot(tree), Snapshot(now.start.tree)).files
        tracked = repository.tracked() if repository and files else set()
        return any(
            file.status != "modified"
            or file.lines_removed
            or file.path in tracked
            or Path(file.path).suffix not in _LOGS
            for file in files
        )
    return True


def differs_as_a_commit(record: Record, tree: str) -> bool:
    """Whether a checkout of this tree differs from the files that the job ended with.

    An uncommitted project file does not count. It named the checks, and is no input of theirs.
    """
    end = record.require_patch().changes.end.tree
    with folder_as_it_is(record.facts.terms, record.state_folder) as now:
        if (committed := snapshot_at(now.git, now.start, tree)).tree == end:
            return False
        if not (listed := now.git("ls-tree", now.start.tree, NAME).decode().split()):
            return True
        return with_entries(now.git, committed, {NAME: (listed[0], listed[2])}).tree != end
