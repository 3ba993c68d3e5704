"""Asks the user to approve a project file, where a front end has someone to ask."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from agenthost.errors import NotApproved
from agenthost.threads import in_thread

T = TypeVar("T")

Approver = Callable[[NotApproved], Awaitable[bool]]
"""Shows the user what the file says, and returns whether they approve it."""


async def with_approval(read: Callable[[], T], approver: Approver | None) -> T:
    """Call `read` in a thread. If it raises `NotApproved` and the user approves, call it again.

    What is approved is what was shown. If the file has changed meanwhile, the second call raises.
    """
    try:
        return await in_thread(read)
    except NotApproved as refusal:
        if not (approver and await approver(refusal)):
            raise
        from agenthost.jobs.project.approvals import approve

        await in_thread(partial(approve, refusal.root, refusal.fingerprint))
    return await in_thread(read)
