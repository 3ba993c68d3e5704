"""Saves the commits that an agent made in its copy: on its branch, on others, or in the stash."""

import shutil
import stat
from contextlib import suppress
from pathlib import Path

from agenthost.patches.folder import Folder
from agenthost.patches.git import GitFailed, PrivateGit, borrow_objects
from agenthost.patches.repository import Repository
from agentregistry.toolkit import remove_tree

_SAVED = ("HEAD", "packed-refs", "refs", "logs/refs/stash", "objects")


def save_commits(copy: Path, users: Repository, target: Path) -> tuple[str | None, list[str]]:
    """Return the copy's HEAD if the user lacks it, and the refs whose commits neither has.

    If there is any, `target` is left as a bare repository with them. It has none of the copy's
    settings or hooks, since the agent could write those.
    """
    files, head, names = Folder(copy), None, list[str]()
    if not files.is_folder(".git/objects") or files.names_in(".git/objects") == ["info"]:
        return None, []
    git = PrivateGit(target, users.root).create(users.object_format, b"")
    for name in _SAVED:
        _copy_plain_files(files, name, target)
    borrow_objects(target / "objects", [users.objects])
    with suppress(GitFailed):
        listed = git("for-each-ref", "--no-merged=HEAD", "--format=%(objectname) %(refname:short)")
        known = users.ref_ids()
        tips = (line.split(" ", 1) for line in listed.decode(errors="replace").splitlines())
        names = [name for id, name in tips if id not in known and not users.has_commit(id)]
        if not users.has_commit(id := git("rev-parse", "HEAD^{commit}").decode().strip()):
            head = id
    if not (head or names):
        remove_tree(target)
    return head, names


def _copy_plain_files(files: Folder, name: str, target: Path) -> None:
    if files.is_folder(path := f".git/{name}"):
        for each in files.names_in(path):
            _copy_plain_files(files, f"{name}/{each}", target)
    elif (status := files.status(path)) and stat.S_ISREG(status.st_mode):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(files.root / path, target / name)
