"""A declared ACP agent made live.

result = await run("claude", "Fix the failing test", allow="edit")

For more than one turn, or more than one session, use `connect`.
"""

from typing import TYPE_CHECKING

from agenthost.errors import (
    AgentError,
    AgentFailed,
    BadRequest,
    CannotContinue,
    HostError,
    LoginRequired,
    PatchDenied,
    PatchError,
    PolicyError,
    SandboxError,
)
from agenthost.guard.questions import Ask, Question
from agenthost.harness.connect import connect
from agenthost.harness.harness import Elicit, Harness
from agenthost.policy import Action, Policy, Rule, Verdict
from agenthost.session.connection import Connection
from agenthost.session.driver import Prompt
from agenthost.session.named import named_session
from agenthost.session.session import Session
from agenthost.session.stream import Updates
from agenthost.state.changes import Changes, FileChange, Verification
from agenthost.state.events import (
    Blocked,
    Decided,
    Event,
    JobStarted,
    SessionOpened,
    Updated,
    Verified,
    WentUnasked,
)
from agenthost.state.result import Failure, Result
from agenthost.state.turn import Permission, Tokens, ToolCall, Turn
from agenthost.state.verdicts import CheckResult, TestChanges
from libacp.toolkit import claim_exports, exported_on_demand

__all__ = [
    "Action",
    "AgentError",
    "AgentFailed",
    "Ask",
    "BadRequest",
    "BatchResult",
    "Blocked",
    "CannotContinue",
    "Cell",
    "Changes",
    "CheckResult",
    "Connection",
    "Decided",
    "Elicit",
    "Event",
    "Failure",
    "FileChange",
    "Harness",
    "HostError",
    "JobStarted",
    "LoginRequired",
    "PatchDenied",
    "PatchError",
    "Permission",
    "Policy",
    "PolicyError",
    "Prompt",
    "Question",
    "Result",
    "Rule",
    "SandboxError",
    "SavedJob",
    "ScriptedHarness",
    "Session",
    "SessionOpened",
    "Task",
    "TestChanges",
    "Tokens",
    "ToolCall",
    "Turn",
    "Updated",
    "Updates",
    "Verdict",
    "Verification",
    "Verified",
    "WentUnasked",
    "batch",
    "batch_sync",
    "connect",
    "find_job",
    "list_jobs",
    "named_session",
    "run",
    "run_sync",
    "verify",
    "verify_sync",
]

if TYPE_CHECKING:
    from agenthost.batches.cells import BatchResult, Cell
    from agenthost.batches.run import batch, batch_sync
    from agenthost.batches.tasks import Task
    from agenthost.harness.scripted import ScriptedHarness
    from agenthost.jobs.run import run, run_sync
    from agenthost.jobs.saved_job import SavedJob, find_job, list_jobs
    from agenthost.jobs.verify import verify, verify_sync
else:
    # A program needs few of these, and start-up is mostly imports.
    __getattr__ = exported_on_demand(
        __name__,
        BatchResult="batches.cells",
        Cell="batches.cells",
        SavedJob="jobs.saved_job",
        ScriptedHarness="harness.scripted",
        Task="batches.tasks",
        batch="batches.run",
        batch_sync="batches.run",
        find_job="jobs.saved_job",
        list_jobs="jobs.saved_job",
        run="jobs.run",
        run_sync="jobs.run",
        verify="jobs.verify",
        verify_sync="jobs.verify",
    )


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


claim_exports(__name__)
