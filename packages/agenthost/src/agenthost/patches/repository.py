"""The user's own repository, which is only ever read."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from agenthost.patches.git import (
    GitFailed,
    borrow_objects,
    fields,
    start_git,
    write_config,
)

# The settings that make git in a copy treat files as it does in the original. Remotes are left out,
# so that a push from the copy has nowhere to go.
_COPIED_SETTINGS = re.compile(
    r"(user|filter|lfs)\..*|submodule\..*active"
    r"|core\.(autocrlf|eol|safecrlf|filemode|symlinks|ignorecase|precomposeunicode|sparsecheckout.*)"
)
_COPIED_STATE = ("index", "info/sparse-checkout", "MERGE_HEAD", "MERGE_MSG", "CHERRY_PICK_HEAD")
_COPIED_FILES = ("shallow", "info/exclude", "info/attributes")


@dataclass(frozen=True)
class Repository:
    """A git work tree and its git folders. Find one with `at` or `around`."""

    root: Path
    git_folder: Path
    common_folder: Path
    """Where the objects, the config and the hooks are. A linked worktree shares them."""

    @classmethod
    def at(cls, root: Path) -> "Repository | None":
        with suppress(OSError, ValueError):
            git = root / ".git"
            if git.is_file():
                git = root / _first_line(git).removeprefix("gitdir: ")
            common = git / _first_line(git / "commondir") if (git / "commondir").exists() else git
            if (git / "HEAD").exists():
                return cls(root, git.resolve(), common.resolve())
        return None

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        return next(filter(None, map(cls.at, (folder, *folder.parents))), None)

    @property
    def objects(self) -> Path:
        return self.common_folder / "objects"

    @property
    def object_format(self) -> str:
        return self.setting("extensions.objectformat") or "sha1"

    def setting(self, key: str) -> str | None:
        return dict(self._settings).get(key)

    def tracked(self) -> set[str]:
        return set(fields(self._ask("ls-files", "-z", "--recurse-submodules")))

    def ignores(self, folder: Path) -> bool:
        with suppress(GitFailed):  # It exits 1 for no.
            return folder != self.root and bool(self._ask("check-ignore", "--", str(folder)))
        return False

    def ignore_rules(self) -> bytes:
        """Return the ignore rules from outside the work tree: the user's, then the repository's."""
        default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
        users = os.path.expanduser(self.setting("core.excludesfile") or default)  # noqa: PTH111
        rules = b""
        for file in (self.root / users, self.common_folder / "info/exclude"):
            with suppress(OSError):
                rules += file.read_bytes() + b"\n"
        return rules

    def clone_beside(self, files: Path, seen_at: Callable[[Path], Path]) -> list[Path]:
        """Give the copy in `files` a `.git` of its own, with this one's history, refs and index.

        It borrows the objects. `git clone --shared` would too, but not from a shallow repository,
        and it would leave this one as a remote to push to.

        Returns the borrowed object stores, those of submodules included. `seen_at` maps each to the
        path at which the copy's git will find it, which differs in a sandbox.
        """
        git = files / ".git"
        for name in ("refs/heads", "refs/tags", "info"):
            (git / name).mkdir(parents=True)
        borrow_objects(git / "objects", [seen_at(self.objects)])
        settings = [pair for pair in self._settings if _COPIED_SETTINGS.fullmatch(pair[0])]
        write_config(git, self.object_format, settings)
        kinds = ("refs/heads", "refs/tags", "refs/remotes")
        refs = self._ask("for-each-ref", "--format=%(objectname) %(refname)", *kinds)
        (git / "packed-refs").write_bytes(refs)
        try:
            (git / "HEAD").write_bytes(b"ref: " + self._ask("symbolic-ref", "HEAD"))
        except GitFailed:
            (git / "HEAD").write_bytes(self._ask("rev-parse", "HEAD"))
        shared_indexes = [file.name for file in self.git_folder.glob("sharedindex.*")]
        own = (*_COPIED_STATE, *shared_indexes)
        for folder, names in ((self.common_folder, _COPIED_FILES), (self.git_folder, own)):
            for name in names:
                with suppress(FileNotFoundError):
                    shutil.copyfile(folder / name, git / name)
        borrowed = [self.objects]
        for name, submodule in self._submodules(files):
            borrowed += submodule.clone_beside(files / name, seen_at)
        return borrowed

    def _submodules(self, files: Path) -> Iterator[tuple[str, "Repository"]]:
        """Yield the submodules that are checked out, and give every one a folder in the copy."""
        entries = self._ask("ls-files", "-z", "--stage")
        for path in set(re.findall(rb"\x00160000 [^\t]*\t([^\0]*)", b"\0" + entries)):
            name = os.fsdecode(path)
            if (files / name).resolve() == files / name and (self.root / name).is_dir():
                (files / name).mkdir(parents=True, exist_ok=True)
                if submodule := Repository.at(self.root / name):
                    yield name, submodule

    @cached_property
    def _settings(self) -> list[tuple[str, str]]:
        entries = (entry.partition("\n") for entry in fields(self._ask("config", "-z", "--list")))
        return [(key, value if has_value else "true") for key, has_value, value in entries]

    def _ask(self, *args: str) -> bytes:
        """Run git on the user's repository. The command must not read a file's content, since that
        would run the repository's filters.
        """
        settings = {name: os.environ[name] for name in os.environ if name.startswith("GIT_CONFIG_")}
        settings |= {"GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0"}
        with start_git(self.root, ["-c", "core.fsmonitor=", *args], settings) as outcome:
            return outcome()[0]


def home_of(folder: Path) -> Path:
    """The root of the repository that a folder is in, or else the folder."""
    repository = Repository.around(folder)
    return repository.root if repository else folder


def _first_line(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).rstrip("\r\n")
