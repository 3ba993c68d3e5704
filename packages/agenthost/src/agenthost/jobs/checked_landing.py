"""Applies a patch, after running its checks again if the folder has changed.

The checks have judged the patch on the folder as it was when the job began. If the user or another
job has changed the folder since, applying it gives files that nothing has checked.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import anyio

from agenthost.errors import Hint, HostError
from agenthost.history.record import Record
from agenthost.jobs.apply import land_record
from agenthost.jobs.control import Control
from agenthost.jobs.folder_changes import Onto, has_changed_since
from agenthost.jobs.options import Options
from agenthost.patches.cache import key_of
from agenthost.patches.git import on_disk
from agenthost.state.changes import some_of
from agenthost.state.events import Event, Notice, Waiting
from agenthost.state.result import Failure
from agentregistry import RegistryError
from agentregistry.toolkit import exclusive

MAX_RECHECKS = 3


@dataclass(frozen=True)
class Recheck:
    """How the checks have ended when they ran again, and on which files of the folder."""

    failure: Failure | None
    folder_tree: str


async def land_if_it_passes(
    record: Record,
    control: Control,
    tell: Callable[[Event], None],
    *,
    unseen: bool = True,
    beside: Sequence[Record] = (),
) -> Failure | None:
    """Apply a job's patch, or return why it is not applied. `control` has the time limit.

    `unseen` says that nobody has read the patch, so that a change which needed an approval is
    refused. The checks of the jobs `beside`, whose patches have just landed, must still pass too.
    """
    root = record.facts.terms.root
    judges = _with_distinct_checks(job for job in (record, *beside) if job.facts.terms.root == root)
    try:
        with ExitStack() as stack:
            if judges and record.changes and record.changes.files:
                # Without the lock, two jobs could each find the folder unchanged, and both land.
                lock = record.state_folder / "locks" / f"checked-landing-{key_of(root)}"
                tell(Waiting("another job's patch to be applied"))
                await on_disk(lambda: stack.enter_context(exclusive(lock)))
                if failure := await _check_until_still(record, judges, control, tell):
                    refusal = "the patch is not applied: on the folder as it is now"
                    return refusal_for(failure, refusal, hint=("verify_job", record.id))
            tell(Waiting("the patch to be applied"))
            with anyio.CancelScope(shield=True):
                await on_disk(partial(land_record, record, unseen=unseen))
    except (HostError, RegistryError) as error:
        return Failure("apply_failed", str(error), hint=error.hint)
    return None


def _with_distinct_checks(jobs: Iterable[Record]) -> list[Record]:
    """One job for each set of checks, so that checks which several jobs share run only once."""
    by_checks = {(job.facts.terms.checks, job.facts.cwd): job for job in jobs}
    return [job for job in by_checks.values() if job.facts.terms.checks]


async def _check_until_still(
    record: Record, judges: Sequence[Record], control: Control, tell: Callable[[Event], None]
) -> Failure | None:
    """Run the checks of `judges` on the patch, for as long as the folder keeps changing.

    If the user edits a file during one round of checks, that round is outdated too.
    """
    checked, rounds = None, 0
    while await on_disk(partial(has_changed_since, record, checked)):
        if (rounds := rounds + 1) > MAX_RECHECKS:
            return Failure("verify_failed", "files keep changing while the checks run")
        tell(Notice("the folder has changed meanwhile, so the checks run again"))
        trees = []
        for judge in judges:
            if (found := await check_again(record, control, tell, checks_of=judge)).failure:
                return found.failure
            trees.append(found.folder_tree)
        checked = trees[0]
    return None


async def check_again(
    record: Record,
    job: Control,
    tell: Callable[[Event], None],
    *,
    checks_of: Record | None = None,
    onto: Onto | None = None,
) -> Recheck:
    """Run a job's checks on its patch over the folder as it is now, or on a commit of it."""
    from agenthost.jobs.verify import Verifier  # Most patches land without it.

    checks, control = (checks_of or record).facts.terms.checks, Control(job.timeout)
    # This run keeps its failure to itself, but must end within the job's own time.
    control.deadline = max(job.deadline, time.monotonic())
    # One run is enough, unless it takes another to tell which failures are old.
    once = not (checks and "old-failures" in checks.accept)
    options = Options(copy=record.facts.terms.kind != "isolated", verify_once=once)
    verifier = Verifier(options, control, tell, checks_of)
    async with control.running():
        await verifier.judge(record, onto=onto)
    if verifier.rewritten:
        control.fail(Failure("verify_failed", f"the checks rewrite {some_of(verifier.rewritten)}"))
    return Recheck(control.failure, verifier.folder_tree)


def refusal_for(failure: Failure, refusal: str, hint: Hint) -> Failure:
    """Turn the failure of checks that ran again into that of the landing which needed them."""
    if failure.kind == "timeout":
        return failure
    if failure.kind == "usage":  # The checks could not be run, and the message says why.
        return replace(failure, kind="apply_failed")
    return Failure("apply_failed", f"{refusal}, {failure.message}", hint=hint)
