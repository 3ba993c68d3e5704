"""The user's own repository, which is only ever read."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from agenthost.errors import PatchError
from agenthost.patches import filters, stores
from agenthost.patches.git import GitFailed, fields, start_git, write_config

# The settings that make git in a copy treat files as it does in the original. Remotes are left out,
# so that a push from the copy has nowhere to go.
_COPIED_SETTINGS = re.compile(
    r"(user|filter\.lfs|lfs\.extension)\..*|submodule\..*active"
    r"|core\.(autocrlf|eol|safecrlf|filemode|symlinks|ignorecase|precomposeunicode|sparsecheckout.*)"
)
# These override the user's global settings, which may rely on something that a copy lacks.
_OWN_SETTINGS = {
    "commit.gpgSign": "false",
    "tag.gpgSign": "false",
    "lfs.storage": "lfs",
    "lfs.skipDownloadErrors": "true",  # A file that the user has not fetched stays a pointer.
}
# An entry of `ls-files -z --stage --debug`, for a regular file with no conflict.
_INDEX_ENTRY = re.compile(
    rb"(?m)^100... (\w+) 0\t([^\0]*)\0.*\n +mtime: (\d+):(\d+)\n.*\n.*\n +size: (\d+)"
)
_URL_SECRETS = re.compile(r"(?i)^(https?://)(?:[^/]*@)?([^?#]*).*|^(\w+://[^/:@]*):[^/]*(@.*)")
SUBMODULE = 0o160000
"""The mode of a submodule in a commit."""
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

    def has_unignored_files(self, path: Path) -> bool:
        """Whether any file at or below a path is tracked, or is there and not ignored."""
        which = "--cached", "--others", "--exclude-standard"
        with suppress(PatchError, OSError):
            return bool(self._ask("--literal-pathspecs", "ls-files", *which, "--", str(path)))
        return False

    def head(self) -> str | None:
        """The id of the commit that is checked out, or None if there is none yet."""
        with suppress(PatchError, OSError):
            return self._ask("rev-parse", "--verify", "HEAD").decode().strip()
        return None

    def committed(self, commit: str) -> dict[str, tuple[int, str]]:
        """The mode and id of each file and submodule in a commit."""
        with suppress(GitFailed):  # There may be no commit yet.
            listed = (
                each.split("\t", 1) for each in fields(self._ask("ls-tree", "-r", "-z", commit))
            )
            return {path: (int(facts[:6], 8), facts.split()[2]) for facts, path in listed}
        return {}

    def blob(self, id: str) -> bytes | None:
        with suppress(GitFailed):
            return self._ask("cat-file", "blob", id)
        return None

    def checked_out(self, id: str, path: str | None) -> bytes:
        """A blob as git would write it at `path`. This runs the repository's filters."""
        return self._ask("cat-file", *(["--filters", f"--path={path}"] if path else ["blob"]), id)

    def changed_since(self, commit: str) -> list[str]:
        """The tracked files that differ from a commit. This runs the repository's filters."""
        how = "--name-only", "--no-renames", "--no-ext-diff", "--ignore-submodules=all"
        return fields(self._ask("diff", "-z", *how, commit, "--"))

    def merge_base(self, revision: str) -> str:
        return self._ask("merge-base", "--end-of-options", "HEAD", revision).decode().strip()

    def ref_ids(self) -> set[str]:
        return set(self._ask("for-each-ref", "--format=%(objectname)").decode().split())

    def has_commit(self, id: str) -> bool:
        with suppress(GitFailed):
            return self._ask("cat-file", "-t", id) == b"commit\n"
        return False

    def ignores(self, folder: Path) -> bool:
        with suppress(PatchError):  # It exits 1 for no.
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

    def clone_beside(
        self, files: Path, seen_at: stores.SeenAt, keep_in: Path | None = None
    ) -> list[Path]:
        """Give the copy in `files` a `.git` of its own, with this one's history, refs and index.

        It borrows the objects. `git clone --shared` would too, but not from a shallow repository,
        and it would leave this one as a remote to push to. A copy that must outlast the user's
        `git gc` needs `keep_in`, a folder outside the copy in which the objects are preserved.

        Returns every store that the copy's git reads, those of submodules and Git LFS included.
        """
        git = files / ".git"
        for name in ("refs/heads", "refs/tags", "info"):
            (git / name).mkdir(parents=True)
        borrowed = self._lend_objects(git, seen_at, keep_in)
        write_config(git, self.object_format, self._settings_for_a_copy())
        if filtering := filters.filters_in(dict(self._settings)):
            filters.write_script(git, self._unchanged_files_of(filtering), self.object_format)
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
        for number, (name, submodule) in enumerate(self._submodules(files)):
            borrowed += submodule.clone_beside(
                files / name, seen_at, keep_in and keep_in / str(number)
            )
        return list(dict.fromkeys(borrowed))

    def _lend_objects(self, git: Path, seen_at: stores.SeenAt, keep_in: Path | None) -> list[Path]:
        lent = stores.with_alternates(self.objects)
        # Git LFS also looks for its files beside each alternate.
        own = self.common_folder / (self.setting("lfs.storage") or "lfs")
        large = [own / "objects", *(store.parent / "lfs/objects" for store in lent[1:])]
        read = stores.preserve(lent, keep_in.resolve() / "objects") if keep_in else lent
        stores.borrow(git, read, seen_at)
        # The user's own stores are always listed: a check runs in a fresh copy that reads them.
        return read + lent + stores.borrow_large_files(git, large, seen_at)

    def _settings_for_a_copy(self) -> Iterator[tuple[str, str]]:
        settings = dict(self._settings)
        yield from (pair for pair in self._settings if _COPIED_SETTINGS.fullmatch(pair[0]))
        yield from _OWN_SETTINGS.items()
        yield from filters.wrapped(settings, self.root)
        # A partial clone lacks objects. git takes that for damage, unless a remote promises them.
        promising = [
            found[1]
            for key, value in settings.items()
            if (found := re.fullmatch(r"remote\.(.+)\.promisor", key)) and value == "true"
        ]
        promising += filter(None, [settings.get("extensions.partialclone")])
        for number, remote in enumerate(dict.fromkeys(promising)):
            url = os.fsdecode(self._ask("ls-remote", "--get-url", "--", remote)).rstrip("\n")
            url = _URL_SECRETS.sub(r"\1\2\3\4", url) if ":" in url else str(self.root / url)
            yield f"remote.promisor-{number}.url", url
            yield f"remote.promisor-{number}.pushUrl", os.devnull
            yield f"remote.promisor-{number}.promisor", "true"
            if chosen := settings.get(f"remote.{remote}.partialclonefilter"):
                yield f"remote.promisor-{number}.partialCloneFilter", chosen

    def _unchanged_files_of(self, filter_names: list[str]) -> Iterator[tuple[Path, str]]:
        """Yield each file of these filters that is as the index has it, and its id there.

        Only its time and size can tell, since to compare the content git would run the filter.
        """
        escaped = (re.sub(r"[^\w-]", r"\\\g<0>", name) for name in filter_names)
        pathspecs = [f":(attr:filter={name})" for name in escaped]
        listed = b""
        with suppress(GitFailed):  # A pathspec cannot hold every name.
            listed = self._ask("ls-files", "-z", "--stage", "--debug", "--", *pathspecs)
        for id, name, seconds, nanoseconds, size in _INDEX_ENTRY.findall(listed):
            with suppress(OSError):
                status = (file := self.root / os.fsdecode(name)).lstat()
                noted = int(seconds) * 10**9 + int(nanoseconds), int(size)
                if noted == (status.st_mtime_ns, status.st_size % 2**32):
                    yield file, id.decode()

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
        """Run git on the user's repository, and return its stdout.

        A command that reads the content of the work tree's files runs the repository's filters,
        which an agent may have planted. So a job must never use such a command.
        """
        settings = {name: os.environ[name] for name in os.environ if name.startswith("GIT_CONFIG_")}
        settings |= {"GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0"}
        with start_git(self.root, ["-c", "core.fsmonitor=", *args], settings) as outcome:
            return outcome()[0]


def home_of(folder: Path) -> Path:
    """The root of the repository that a folder is in, or else the folder."""
    repository = Repository.around(folder)
    return repository.root if repository else folder


def repository_of(folder: Path) -> Repository | None:
    """The repository that a folder belongs to. A folder that git ignores belongs to none."""
    repository = Repository.around(folder)
    return repository if repository and not repository.ignores(folder) else None


def root_of(folder: Path) -> Path:
    """The root for a job's patch: that of the folder's repository, or else the folder itself."""
    return repository.root if (repository := repository_of(folder)) else folder


def _first_line(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).rstrip("\r\n")
