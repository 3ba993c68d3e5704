"""Splits a patch into its tests and the rest, to run each on the other side of the patch."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agenthost.checks.findings import Patch
from agenthost.checks.rust_tests import with_tests_of
from agenthost.patches.differences import compare
from agenthost.patches.git import PrivateGit
from agenthost.patches.mixing import Entry, differing, store, with_entries
from agenthost.patches.snapshots import Snapshot
from agenthost.state.roles import Roles
from agenthost.workplaces.review import Review


@dataclass(frozen=True)
class Split:
    """A patch, and the snapshots that mix its sides. Each is None if it would show nothing."""

    patch: Patch
    old_tests: Snapshot | None
    """The patched code, with the start's tests and harness."""
    new_tests: Snapshot | None
    """The start's code, with the patched tests and harness."""
    old_settings: Snapshot | None
    """The patched code, with the start's tests, harness and manifests."""


def split_patch(review: Review, roles: Roles) -> Split:
    """Make the snapshots for the runs of the old and the new tests. This blocks.

    Both have the patched manifests, since the code or a new test may need a new dependency.
    """
    git, start, end = review.found.git, review.found.before, review.found.after
    sides = differing(git, start.tree, end.tree)
    sides = {path: sides[path] for path in sides if path not in review.by_checks}
    old: dict[str, Entry | None] = {}
    new: dict[str, Entry | None] = {}
    for path, (before, after) in sides.items():
        if roles.is_test_or_harness(path):
            old[path], new[path] = before, after
        elif path.endswith(".rs") and before and after:
            restored = _with_rust_tests(git, before, after)
            if restored != after:
                old[path], new[path] = restored, _with_rust_tests(git, after, before)
    manifests = {path: sides[path][1] for path in sides if roles.of(path) == "dependencies"}
    old_tests = with_entries(git, end, old)
    new_tests = with_entries(git, start, new | manifests) if any(new.values()) else end
    rewrites_tests = any(
        # A binary file has no count of lines.
        file.lines_removed or (file.status in ("modified", "deleted") and not file.lines_added)
        for file in (compare(git, old_tests, end).files if old else ())
    )
    patch = Patch(
        is_empty=not any(f.kept and f.path not in review.by_checks for f in review.found.files),
        touches_tests=bool(old),
        edited_tests=[path for path, entry in old.items() if entry],
        rewrites_tests=rewrites_tests,
        adds_harness=any(roles.of(path) == "harness" for path in old),
        edited_others=[p for p in sides if p not in old and _is_edited(git, p, *sides[p])],
        edits_manifests=bool(manifests),
    )
    old_manifests = {path: sides[path][0] for path in manifests}
    return Split(
        patch,
        old_tests if old else None,
        new_tests if new_tests.tree != end.tree else None,
        with_entries(git, old_tests, old_manifests) if manifests else None,
    )


def _with_rust_tests(git: PrivateGit, donor: Entry, source: Entry) -> Entry:
    mixed = with_tests_of(_content(git, donor), content := _content(git, source))
    return source if mixed == content else (source[0], store(git, mixed))


def _is_edited(git: PrivateGit, path: str, before: Entry | None, after: Entry | None) -> bool:
    if before and after and f"/{path}".endswith("/package.json"):
        return bool(_scripts(git, before) != _scripts(git, after))
    return before is not None


def _scripts(git: PrivateGit, manifest: Entry) -> Any:
    with suppress(ValueError, RecursionError, AttributeError):
        return json.loads(_content(git, manifest)).get("scripts")
    return None


def _content(git: PrivateGit, entry: Entry) -> bytes:
    return git("cat-file", "blob", entry[1])
