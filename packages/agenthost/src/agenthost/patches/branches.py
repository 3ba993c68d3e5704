"""Writes commits and a branch to the user's repository, as their own `git commit` would.

The files go through the user's attributes and filters, and the commits get the user's identity and
signature. But no hook runs, and the index, the work tree and the current branch are not touched.
"""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from agenthost.errors import PatchError
from agenthost.patches.git import SET_ENTRIES, GitFailed, as_fields, fields, start_git
from agenthost.patches.mixing import Entry, changes_to_index
from agenthost.patches.repository import Repository

# `git log` would send these to the terminal as they are.
_CONTROLS = re.compile("[\0-\b\v-\x1f\x7f-\x9f]")
_USERS_VARIABLES = ("GIT_CONFIG_", "GIT_AUTHOR_", "GIT_COMMITTER_")
_LEAVE_NO_TRACE = ("core.fsmonitor=", f"core.hooksPath={os.devnull}", "core.splitIndex=false")


class BranchWriter:
    """Adds objects and branches to `repository`. It keeps an index of its own in `scratch`."""

    def __init__(self, repository: Repository, scratch: Path) -> None:
        self._repository, self._index = repository, scratch / "index"

    def require_free(self, name: str) -> None:
        """Raise unless a branch of this name can be created."""
        checked = b""
        with suppress(GitFailed, ValueError):
            checked = self._git("check-ref-format", "--branch", name)
        if os.fsdecode(checked) != f"{name}\n":  # git would expand a name such as `@{-1}`.
            raise PatchError(f"git takes no branch of the name {name!r:.200}")
        if self.has_branch(name):
            raise PatchError(f"the branch {name!r:.200} exists already", hint=("other_branch",))

    def require_identity(self) -> None:
        try:
            self._git("var", "GIT_COMMITTER_IDENT")
        except GitFailed:
            advice = "set user.name and user.email with `git config`"
            raise PatchError(f"git does not know who you are; {advice}") from None

    def has_branch(self, name: str) -> bool:
        with suppress(GitFailed):
            return bool(self._git("show-ref", "--verify", f"refs/heads/{name}"))
        return False

    def store(self, content: bytes, path: str | None) -> str:
        """Store a file as git would for `path`, or with None as it is. Return its id."""
        how = "--no-filters" if path is None else f"--path={path}"
        return self._git("hash-object", "-w", how, "--stdin", given=content).decode().strip()

    def filters(self, paths: Collection[str], commit: str | None = None) -> dict[str, str]:
        """The filter, such as LFS or git-crypt, of each path that has one.

        That goes by the attributes in the user's folder, or by those of `commit`.
        """
        # Where the folder has no attributes git reads the index's, so without a commit, empty it.
        self._git("read-tree", commit or "--empty")
        command = ["check-attr", *(["--cached"] if commit else []), "-z", "--stdin", "filter"]
        found = fields(self._git(*command, given=as_fields(paths)))
        named = zip(found[::3], found[2::3], strict=True)
        return {path: name for path, name in named if name not in ("unspecified", "unset")}

    def tree(self, base: str | None, entries: Mapping[str, Entry | None]) -> str:
        """Return the tree of `base` with these files put in, or for None taken out."""
        id_length = 40 if self._repository.object_format == "sha1" else 64
        self._git("read-tree", base or "--empty")
        self._git(*SET_ENTRIES, given=changes_to_index(entries, id_length))
        return self._git("write-tree", "--missing-ok").decode().strip()

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        # Unlike `git commit`, `commit-tree` does not look at this setting itself.
        signs = self._git("config", "--type=bool", "--default=false", "commit.gpgSign") == b"true\n"
        options = [*(["-p", parent] if parent else []), *["--gpg-sign"] * signs]
        text = _CONTROLS.sub("", message).strip() + "\n"
        given = text.encode(errors="replace")
        return self._git("commit-tree", *options, tree, given=given).decode().strip()

    def create_branch(self, name: str, commit: str) -> None:
        # The empty old value makes git refuse a branch that has appeared meanwhile.
        self._git("update-ref", "-m", "contenox", f"refs/heads/{name}", commit, "")

    def _git(self, *args: str, given: bytes = b"") -> bytes:
        settings = {
            name: os.environ[name] for name in os.environ if name.startswith(_USERS_VARIABLES)
        }
        settings |= {"GIT_INDEX_FILE": str(self._index), "GIT_ALLOW_PROTOCOL": "none"}
        options = [word for setting in _LEAVE_NO_TRACE for word in ("-c", setting)]
        with start_git(self._repository.root, [*options, *args], settings, given) as outcome:
            return outcome()[0]
