"""`job commit`: puts a job's patch on a new branch, if it passes there."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from agenthost.errors import HostError, PatchDenied
from agenthost.history.record import Record
from agenthost.history.tasks import tasks_of
from agenthost.jobs.checked_landing import check_again, refusal_for
from agenthost.jobs.control import Control
from agenthost.jobs.folder_changes import Onto, differs_as_a_commit
from agenthost.patches.git import on_disk
from agenthost.secrets import Secrets
from agenthost.state.events import Event, Notice, Waiting
from agenthost.state.result import Failure
from agenthost.workplaces.committing import Committer, Draft
from agentregistry import RegistryError

_SUBJECT_CHARACTERS, _MESSAGE_CHARACTERS = 72, 4000


async def commit_if_it_passes(
    record: Record,
    control: Control,
    tell: Callable[[Event], None],
    *,
    branch: str | None = None,
    force: bool = False,
    task: str | None = None,
) -> Failure | None:
    """Make the branch and note it in the record, or return why not. `control` has the time limit.

    With `force`, no check runs. `task` is the job's prompt, for a record that lacks it.
    """
    try:
        tell(Waiting("the patch to be committed"))
        with TemporaryDirectory() as scratch:
            patch, name = record.require_patch(), branch or f"contenox/{record.id}"
            committer = await on_disk(partial(Committer, patch, record.state_folder, Path(scratch)))
            if await on_disk(partial(committer.is_committed_to, branch)):
                return None
            await on_disk(partial(committer.writer.require_free, name))
            await on_disk(committer.writer.require_identity)
            drafts = await on_disk(partial(committer.drafts, force=force))
            onto = Onto(committer.parent, drafts[-1].tree)
            needs_check = await on_disk(partial(_needs_check, record, onto.tree))
            if needs_check and not force:
                tell(Notice("a commit lacks your uncommitted work, so the checks run again"))
                if failure := (await check_again(record, control, tell, onto=onto)).failure:
                    refusal = "the patch is not committed: without your uncommitted work"
                    return refusal_for(failure, refusal, hint=("commit_anyway", record.id))
            with anyio.CancelScope(shield=True):
                await on_disk(partial(_write, record, committer, drafts, name, task))
                saved = replace(patch.changes, branch=name, is_unchecked=needs_check and force)
                await on_disk(partial(record.save_changes, saved))
    except (HostError, RegistryError) as error:
        kind = "denied" if isinstance(error, PatchDenied) else "apply_failed"
        return Failure(kind, str(error), hint=error.hint)
    return None


def _needs_check(record: Record, tree: str) -> bool:
    """Whether the patch has passed its checks, but on other files than the commit's `tree` has.

    That happens if the user had uncommitted work, which a commit lacks. A job that commits its own
    patch has passed, although it has no result yet. A person may also commit a patch that has
    failed, and then there is nothing to confirm.
    """
    is_running = record.facts.terms.checks and record.result is None and record.is_live
    return bool(is_running or record.has_passed) and differs_as_a_commit(record, tree)


def _write(
    record: Record, committer: Committer, drafts: Sequence[Draft], name: str, task: str | None
) -> None:
    tip, mask = committer.parent, Secrets.of_declared(record.facts.agent).mask_keys
    message = _message_of(tasks_of(record) or [task or f"Apply the job {record.id}"])
    for draft in drafts:
        tip = committer.writer.commit(draft.tree, tip, mask(draft.message or message))
    assert tip is not None
    committer.writer.create_branch(name, tip)


def _message_of(tasks: Sequence[str]) -> str:
    """The tasks as a commit message. A first line that is too long is repeated in the body."""
    text = "\n\n".join(task.strip() for task in tasks)
    subject, _, body = text.partition("\n")
    if len(subject) > _SUBJECT_CHARACTERS:
        subject, body = subject[: _SUBJECT_CHARACTERS - 1].rsplit(" ", 1)[0] + "…", text
    more = "…" if len(body) > _MESSAGE_CHARACTERS else ""
    return f"{subject}\n\n{body.strip()[:_MESSAGE_CHARACTERS]}{more}"
