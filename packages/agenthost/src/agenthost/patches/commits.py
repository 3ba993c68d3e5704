"""The user's folder as it would be at one of its commits, for comparing the folder with that."""

import stat
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.patches.git import GitFailed, PrivateGit
from agenthost.patches.mixing import Entry, store, with_entries
from agenthost.patches.repository import SUBMODULE, Repository
from agenthost.patches.snapshots import MAX_FILE_BYTES, Snapshot, parents_of


def start_of(root: Path, base: str | None) -> str | None:
    """Return the commit at which the branch left `base`, or with None its last one."""
    repository = _repository_at(root)
    return repository.head() if base is None else _fork_point(repository, base)


def snapshot_at(git: PrivateGit, now: Snapshot, commit: str | None) -> Snapshot:
    """Return the folder's snapshot `now` as it would be after a checkout of a commit or a tree.

    A commit's own tree will not do. git stores some files in another form than it checks them out,
    with other line ends or as pointers to LFS, and has a submodule as a mere id. So only the files
    that git takes for changed are replaced, each by what a checkout would write.
    """
    repository = _repository_at(git.root)
    committed = repository.committed(commit) if commit else {}
    submodules = {f"{path}/" for path, (mode, _) in committed.items() if mode == SUBMODULE}
    entries: dict[str, Entry | None] = {
        path: None
        for path in git.paths_in(now.tree)
        if path not in committed and submodules.isdisjoint(parents_of(path))
    }
    for path in repository.changed_since(commit) if commit else ():
        mode, id = committed.get(path, (SUBMODULE, ""))
        if mode != SUBMODULE and path not in now.left_out:
            content = repository.checked_out(id, None if stat.S_ISLNK(mode) else path)
            fits = len(content) <= MAX_FILE_BYTES
            entries[path] = (f"{mode:o}", store(git, content)) if fits else None
    return with_entries(git, now, entries)


def _repository_at(root: Path) -> Repository:
    if (repository := Repository.at(root)) is None:
        raise BadRequest(f"{root} is no git repository, so nothing says what has changed in it")
    return repository


def _fork_point(repository: Repository, base: str) -> str:
    try:
        return repository.merge_base(base)
    except GitFailed as error:
        problem = f"cannot find where this branch left {base!r:.200}"
        cause = error.stderr.removeprefix("fatal: ") or "they have no commit in common"
        raise BadRequest(f"{problem}: {cause}. In a shallow clone, fetch more of both") from None
