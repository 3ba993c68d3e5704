"""Finds the files that make git run programs: hooks and config.

The sandbox keeps these read-only even in a writable folder. Otherwise an agent could plant a hook,
which would run outside the sandbox on the user's next git command.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agenthost.errors import PatchError
from agenthost.patches.repository import Repository


def git_folders(folder: Path) -> list[Path]:
    """Return the git folders that `git add` writes. They may lie outside the working folder."""
    repository = Repository.around(folder)
    return [repository.git_folder, repository.common_folder] if repository else []


def git_controls(folder: Path) -> Iterator[Path]:
    """Yield the paths to keep read-only when `folder` is writable.

    It is either a git folder, or a folder with repositories around it or one level below it.
    """
    if (folder / "HEAD").is_file() and (folder / "objects").is_dir():
        yield from _in_store(folder)
    elif around := Repository.around(folder):
        yield from _named_in_settings(around)
    for git in (folder / ".git", *folder.glob("*/.git")):
        if not os.path.exists(git) or git.parent.is_symlink():  # noqa: PTH110
            continue
        # In a worktree or submodule, `.git` is a file that points to the hooks and config.
        yield from [git] if git.is_file() else _in_store(git)
        if git.parent != folder and (repository := Repository.at(git.parent)):
            yield from _named_in_settings(repository)


def _in_store(store: Path) -> Iterator[Path]:
    hooks, config = store / "hooks", store / "config"
    if hooks.is_symlink() or config.is_symlink() or not os.access(store, os.W_OK):
        yield store
        yield from filter(os.path.exists, (hooks, config))
        return
    # Only an existing path can be mounted read-only, so create those that the agent could add.
    hooks.mkdir(exist_ok=True)
    if not config.exists():
        config.touch()
    yield from (hooks, config)
    settings = os.fsdecode(config.read_bytes())
    for tree in (store, *(head.parent for head in store.glob("worktrees/*/HEAD"))):
        if "worktreeconfig" in settings.lower() and not (tree / "config.worktree").exists():
            (tree / "config.worktree").touch()
        yield from filter(Path.exists, (tree / "config.worktree", tree / "commondir"))
    if work_tree := re.search(r"(?m)^\s*worktree = (.+)$", settings):
        yield from filter(Path.is_file, [(store / work_tree[1]).resolve() / ".git"])
    for submodule in _stores_below(store / "modules"):
        yield from _in_store(submodule)


def _stores_below(folder: Path) -> Iterator[Path]:
    """The submodule `vendor/lib` has its store in `modules/vendor/lib`."""
    for parent, folders, files in os.walk(folder):
        if "HEAD" in files:
            folders.clear()
            yield Path(parent)


def _named_in_settings(repository: Repository) -> Iterator[Path]:
    """Yield the hooks folder and included config that git's settings name, wherever they are."""
    with suppress(PatchError):
        if chosen := repository.setting("core.hookspath"):
            hooks = repository.root / os.path.expanduser(chosen)  # noqa: PTH111
            with suppress(OSError):
                if hooks.is_relative_to(repository.root):
                    hooks.mkdir(parents=True, exist_ok=True)
            # husky's hooks in `.husky/_` run the scripts in `.husky`.
            yield from filter(Path.exists, [hooks.parent if hooks.name == "_" else hooks])
        if included := repository.setting("include.path"):
            yield from filter(Path.exists, [(repository.common_folder / included).resolve()])
