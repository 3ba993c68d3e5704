"""Recovers the whole files of a patch that was stored as text alone, as in a record of version 1.

Such a patch names each earlier version by its id. That is in the folder itself unless the user has
edited the file, and otherwise perhaps in a store of git's. If it is gone, git would place each
change by searching for its context, which can find the wrong function. We refuse instead.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from agenthost.errors import PatchError
from agenthost.patches.folder import Folder
from agenthost.patches.git import GitFailed, PrivateGit, borrow_objects
from agenthost.patches.snapshots import Snapshot, our_umask
from agenthost.patches.versions import save_versions
from agenthost.state.changes import FileChange, some_of


def recover_versions(
    text: Path,
    files: Sequence[FileChange],
    object_format: str,
    root: Path,
    stores: Iterable[Path],
    scratch: Path,
) -> Path:
    """Write the versions of the patch in the file `text` to an archive, and return its path."""
    git, folder = PrivateGit(scratch / "git", root).create(object_format, b""), Folder(root)
    borrow_objects(git.folder / "objects", filter(Path.is_dir, stores))
    paths = [path for file in files if file.kept for path in file.paths]
    present = [path for path in paths if folder.status(path) and not folder.is_folder(path)]
    renames = {file.old_path: file.path for file in files if file.old_path}
    index, ancestor = git.folder / "index", git.folder / "ancestor"
    # Either side will do, since the text leads from each to the other.
    for direction in ([], ["--reverse"]):
        with suppress(GitFailed):
            index.unlink(missing_ok=True)
            git.for_paths("update-index", "--add", paths=present)
            git("apply", f"--build-fake-ancestor={ancestor}", *direction, text)
            ancestor.replace(index)
            trees = [git.write_tree()]
            git("apply", "--cached", *direction, text)
            trees.insert(0 if direction else 1, git.write_tree())
            snapshots = [Snapshot(tree, umask=our_umask(git)) for tree in trees]
            save_versions(scratch / "versions.zip", git, object_format, snapshots, renames)
            return scratch / "versions.zip"
    problem = f"the patch does not fit what is now in {some_of(paths)}"
    by_hand = "`git apply` can still place it by its context; check the result"
    raise PatchError(f"{problem}, and the files that it was made from are gone. {by_hand}")
