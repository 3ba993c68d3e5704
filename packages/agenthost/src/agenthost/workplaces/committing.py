"""Turns a saved patch into commits on top of the commit that its job started from.

The patch is against the folder as it was, which may have had uncommitted work. That work must stay
out of the commits. So the patch is merged into the committed versions of its files.
"""

import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from agenthost.errors import PatchDenied, PatchError
from agenthost.patches.branches import BranchWriter
from agenthost.patches.folder import Folder
from agenthost.patches.git import GitFailed, PrivateGit, borrow_objects
from agenthost.patches.merging import Merger, same_content
from agenthost.patches.mixing import Entry, differing
from agenthost.patches.repository import SUBMODULE, Repository
from agenthost.patches.snapshots import parents_of
from agenthost.patches.versions import Version, new_versions, open_versions
from agenthost.state.changes import some_of
from agenthost.workplaces.saved_patch import COMMITS, LANDED, SavedPatch, lacking

MAX_KEPT_COMMITS = 100


@dataclass(frozen=True)
class Draft:
    """A commit that is yet to be made. With no `message`, it gets the task as its message."""

    tree: str
    message: str | None = None


class Committer:
    """Drafts the commits of one patch. It adds their files to the repository, but no ref."""

    def __init__(self, patch: SavedPatch, state: Path, scratch: Path) -> None:
        if (repository := Repository.at(patch.root)) is None:
            raise PatchError(f"{patch.root} is no git repository, so it can have no branch")
        self._patch, self._repository = patch, repository
        self._state, self._scratch = state, scratch
        self.writer = BranchWriter(repository, scratch)
        # A record of version 1 does not say which commit its job started from.
        self.parent = patch.head or repository.head()
        if self.parent and not repository.has_commit(self.parent):
            raise PatchError(f"the commit {self.parent:.12}, on which the job started, is gone")
        self._committed = repository.committed(self.parent) if self.parent else {}

    def is_committed_to(self, branch: str | None) -> bool:
        """Whether the patch is already on this branch, or with None on any that still exists."""
        earlier = self._patch.changes.branch
        return earlier is not None and branch in (None, earlier) and self.writer.has_branch(earlier)

    def drafts(self, *, force: bool) -> list[Draft]:
        """The agent's own commits if they can be kept, and then one with whatever they lack."""
        saved = self._patch.changes
        if saved.denial:
            raise PatchDenied(f"the patch is not committed: {saved.denial}")
        if saved.left_out and not (saved.is_in_place or force):
            problem = f"the patch is not committed, as {lacking(self._patch)}"
            raise PatchError(problem, hint=("commit_anyway", self._patch.job_id))
        final, uncommitted = self._merge_into_parent()
        tree = self.writer.tree(self.parent, final)
        if tree == self.writer.tree(self.parent, {}):
            raise PatchError(
                f"the job {self._patch.job_id} has changed nothing that can be committed"
            )
        own: list[Draft] = []
        with suppress(GitFailed):  # The agent's objects may be missing, or damaged on purpose.
            own = self._agents_commits({p: final[p] for p in final if p not in uncommitted})
        return own if own and own[-1].tree == tree else [*own, Draft(tree)]

    def _merge_into_parent(self) -> tuple[dict[str, Entry | None], set[str]]:
        """Return each path's new entry, and the paths in which the user had uncommitted work."""
        patch, work = self._patch, self._scratch / "work"
        work.mkdir()
        if (file := patch.versions_file(self._state, patch.root, self._scratch)) is None:
            return {}, set()
        with (
            open_versions(file) as versions,
            new_versions(self._scratch / LANDED, patch.changes.object_format) as results,
        ):
            before, *_, after = versions.index.stages
            paths = {path for path in (*before, *after) if not path.endswith("/")}
            self._require_the_right_attributes(paths)
            if moved := sorted(versions.index.renames.keys() - self._committed.keys()):
                self._refuse(f"the patch builds on uncommitted work in {some_of(moved)}")
            self._check_out(paths, Folder(work))
            merger = Merger(work, versions, results, self._scratch)
            try:
                wanted = merger.merge(before, after, versions.index.renames)
            except PatchError:
                self._refuse(f"the patch builds on uncommitted work in {some_of(merger.conflicts)}")
            uncommitted = {p for p in paths if not same_content(before.get(p), merger.found(p))}
            entries = {
                path: self._entry(path, new, merger) if new else None
                for path, new in wanted.items()
            }
        return entries, uncommitted

    def _refuse(self, problem: str) -> NoReturn:
        raise PatchError(problem, hint=("apply_instead", self._patch.job_id)) from None

    def _require_the_right_attributes(self, paths: set[str]) -> None:
        """Refuse if the folder's `.gitattributes` may differ from the commit's for these paths.

        git goes by the folder's to store a file. With the wrong ones, it could skip encrypting it.
        """
        saved = self._patch.changes
        in_folder = paths if saved.applied else set(saved.applied_paths)
        if own := sorted(path for path in in_folder if Path(path).name == ".gitattributes"):
            self._refuse(f"the patch has changed {some_of(own)}, which says how files are stored")
        expected = self.writer.filters(paths, self.parent) if self.parent else {}
        if lost := sorted(dict(expected.items() - self.writer.filters(paths).items())):
            self._refuse(f"your folder no longer gives {some_of(lost)} its filter")

    def _check_out(self, paths: set[str], folder: Folder) -> None:
        """Write the parent's versions of these files to `folder`, to merge the patch into."""
        submodules = {f"{p}/" for p, (mode, _) in self._committed.items() if mode == SUBMODULE}
        if inside := sorted(p for p in paths if not submodules.isdisjoint(parents_of(p))):
            self._refuse(f"{some_of(inside)} is in a submodule, which needs a commit of its own")
        for path in paths & self._committed.keys():
            mode, id = self._committed[path]
            if mode != SUBMODULE:
                (folder.root / path).parent.mkdir(parents=True, exist_ok=True)
                content = self._repository.checked_out(id, None if stat.S_ISLNK(mode) else path)
                folder.create(path, content, mode, None)

    def _entry(self, path: str, new: Version, merger: Merger) -> Entry:
        """Store a merged file in the repository as `git add` would, and return its mode and id."""
        if stat.S_ISLNK(new.mode):
            return "120000", self.writer.store(merger.content(new), None)
        mode, id = self._committed.get(path, (0, ""))
        old = merger.found(path)
        # git leaves the line ends alone in a file that was committed with CRLF.
        is_raw = bool(old and old.id == id and b"\r\n" in merger.content(old))
        is_raw = is_raw and not self.writer.filters([path])
        if self._repository.setting("core.filemode") != "false":
            mode = new.mode
        stored = self.writer.store(merger.content(new), None if is_raw else path)
        return "100755" if stat.S_ISREG(mode) and mode & 0o100 else "100644", stored

    def _agents_commits(self, final: Mapping[str, Entry | None]) -> list[Draft]:
        """Redo the agent's commits, if they are a plain line that touches only the paths `final`.

        Nobody reviews what they add and a later one removes, and it could be the user's uncommitted
        work, or a secret. So each of their lines must be in the parent or in the final files.
        """
        tip, saved = self._patch.changes.head, self._patch.changes
        if not (tip and self.parent) or tip == self.parent:
            return []
        git = PrivateGit(self._scratch / "git", self._patch.root).create(saved.object_format, b"")
        stores = self._patch.folder / COMMITS / "objects", self._repository.objects
        borrow_objects(git.folder / "objects", filter(Path.exists, stores))
        listed = git("rev-list", "--parents", f"-{MAX_KEPT_COMMITS + 1}", tip, f"^{self.parent}")
        drafts, entries, last = [], dict[str, Entry | None](), self.parent
        filtered = self.writer.filters(final)
        for commit, *parents in map(str.split, reversed(listed.decode().splitlines())):
            changed = differing(git, last, commit)
            if parents != [last] or not changed.keys() <= final.keys():
                return []
            for path, (_, entry) in changed.items():
                if path not in filtered and entry and self._has_own_lines(git, path, entry, final):
                    return []
                # The copy had no key or store for a filter, so only the final content is sure.
                if path in filtered:
                    entries[path] = final[path]
                else:
                    entries[path] = entry and self._copied(git, entry)
            _, _, body = git("cat-file", "commit", commit).partition(b"\n\n")
            message = body.decode(errors="replace").strip() or None
            drafts.append(Draft(self.writer.tree(self.parent, entries), message))
            last = commit
        return drafts

    def _has_own_lines(
        self, git: PrivateGit, path: str, entry: Entry, final: Mapping[str, Entry | None]
    ) -> bool:
        """Whether a version of a file has a line that neither the parent nor the final one has."""
        ids = [each[1] for each in (self._committed.get(path), final[path]) if each]
        if entry[1] in ids:
            return False
        known = {line for id in ids for line in git("cat-file", "blob", id).splitlines()}
        return not known.issuperset(git("cat-file", "blob", entry[1]).splitlines())

    def _copied(self, git: PrivateGit, entry: Entry) -> Entry:
        return entry[0], self.writer.store(git("cat-file", "blob", entry[1]), None)
