"""The check that an agent has resolved the conflicts which `--from` has left in its copy."""

import stat
from collections.abc import Iterable
from functools import partial

from agenthost.checks.check import Attempt, Outcome
from agenthost.patches.folder import Folder
from agenthost.patches.git import on_disk
from agenthost.patches.merging import has_markers
from agenthost.state.changes import some_of
from agenthost.state.result import Failure
from agenthost.workplaces.review import Review


class ConflictCheck:
    """Fails an attempt that leaves our conflict markers. The tests may never read such a file."""

    name, instructions, reads_files = "the search for conflict markers", "", True

    async def __call__(self, attempt: Attempt) -> Outcome:
        marked = await still_marked(attempt.review)
        if not marked:
            return Outcome()
        return Outcome(markers_left(marked), f"Your work is not done. {about_conflicts(marked)}")


def about_conflicts(paths: Iterable[str]) -> str:
    """What the agent is told of the files that have conflict markers."""
    listed = "\n".join(f"- {path}" for path in paths)
    return (
        "An earlier patch has been merged into this folder. It conflicts with other changes in "
        f"these files. Resolve each conflict, and leave no conflict markers.\n{listed}"
    )


def markers_left(paths: list[str]) -> Failure:
    return Failure("apply_failed", f"conflict markers are left in {some_of(paths)}")


async def still_marked(review: Review | None) -> list[str]:
    """The changed files that have our conflict markers."""
    return await on_disk(partial(_marked_files, review)) if review else []


def _marked_files(review: Review) -> list[str]:
    folder = Folder(review.found.git.work_tree)
    return [
        file.path
        for file in review.found.files
        if (status := folder.status(file.path))
        and stat.S_ISREG(status.st_mode)
        and has_markers(folder.read(file.path, status.st_mode))
    ]
