"""A job's result. Scripts depend on the keys of its JSON, so those must stay."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from typing import Any

from agenthost.errors import AgentError, AgentFailed, CannotContinue, Hint, HostError, LoginRequired
from agenthost.secrets import Secrets
from agenthost.state.changes import Changes, Verification
from agenthost.state.turn import Permission, Tokens, ToolCall, Turn
from agenthost.state.verdicts import CheckResult, Evidence, TestChanges, Word
from agentregistry import RegistryError
from libacp import encode
from libacp import schema as s

_STOPPED = {
    "max_tokens": "it ran out of tokens",
    "max_turn_requests": "it made as many model requests as one turn may",
    "refusal": "it refused to go on",
    "cancelled": "it cancelled the turn itself",
}


@dataclass(frozen=True)
class Failure:
    """Why a job failed.

    `kind`, such as `timeout` or `verify_failed`, determines the exit code of `contenox run`, and
    `message` is for a person. `agent_exit_code` is set if the agent's process exited, and `stderr`
    has its last lines where they may explain the failure. `hint` is as in `HostError`.
    """

    kind: str
    message: str
    agent_exit_code: int | None = None
    stderr: str = ""
    hint: Hint = ()
    code: int | None = None
    """With `data`, the fields of the JSON-RPC error, if the agent answered with one."""
    data: Any = None


CANCELLED = Failure("interrupted", "the job was cancelled")


@dataclass(frozen=True)
class Result:
    """The outcome of a job. Test `ok` first: a failed job has an `error`, and whatever had arrived.

    `text` is the agent's reply: its `messages` with blank lines between them. `permissions` has
    each decision on a request, and `unasked` the tool calls that ran without permission. All of
    these span every turn, including retries.

    `value` is the parsed reply of a job with a `schema`. `changes` is None if the folder was not
    compared. `job_id` can be given to `find_job`, and is None if the job has no record.

    `verdict` is `verified`, `passed`, `unchanged`, `tests_changed`, `weakened` or `failed`, or None
    if no `verify` line has judged the work. `checks` has the evidence of each line, and `reasons`
    say why the verdict is no better. `verify` is the first check that failed, or else the last.
    """

    agent: str
    session_id: str | None = None
    stop_reason: str | None = None
    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    permissions: Sequence[Permission] = ()
    unasked: Sequence[ToolCall] = ()
    usage: s.UsageUpdate | None = None
    error: Failure | None = None
    messages: Sequence[str] = ()
    tokens: Tokens | None = None
    model: str | None = None
    job_id: str | None = None
    cwd: Path | None = None
    seconds: float | None = None
    value: Any = None
    changes: Changes | None = None
    verify: Verification | None = None
    blocked_hosts: Sequence[str] = ()
    verdict: Word | None = None
    checks: Sequence[CheckResult] = ()
    reasons: Sequence[str] = ()

    @property
    def tests(self) -> TestChanges | None:
        """What the patch did to the tests of all the checks. None if no runner reported any."""
        found = [check.tests for check in self.checks if check.tests]
        return TestChanges.joined(found) if found else None

    @property
    def ok(self) -> bool:
        """Whether the job succeeded."""
        return self.error is None

    def as_json(self) -> dict[str, Any]:
        """What `contenox run --json` prints."""
        usage, error, tests = self.usage, self.error, self.tests
        return {
            "agent": self.agent,
            "session_id": self.session_id,
            "stop_reason": self.stop_reason,
            "text": self.text,
            "tool_calls": [call.as_json() for call in self.tool_calls],
            "permissions": [permission.as_json() for permission in self.permissions],
            "unasked": [call.as_json() for call in self.unasked],
            "usage": usage
            and {"used": usage.used, "size": usage.size, "cost": usage.cost and encode(usage.cost)},
            "messages": list(self.messages),
            "tokens": self.tokens and asdict(self.tokens),
            "model": self.model,
            "job_id": self.job_id,
            "cwd": self.cwd and str(self.cwd),
            "seconds": self.seconds,
            "value": self.value,
            "changes": self.changes and self.changes.as_json(),
            "verify": self.verify and asdict(self.verify),
            "verdict": self.verdict,
            "reasons": list(self.reasons),
            "checks": [check.as_json() for check in self.checks],
            "tests": tests and tests.as_json(),
            "blocked_hosts": list(self.blocked_hosts),
            "error": error
            and {
                key: getattr(error, key)
                for key in ("kind", "message", "agent_exit_code", "stderr", "code", "data")
            },
        }


def result_of(agent: str, turns: Sequence[Turn], *, with_text: bool = True) -> Result:
    """Combine a job's turns into a result. There are several after a retry, or in a chat."""
    messages = [text for turn in turns for text in turn.messages] if with_text else []
    messages[:-1] = [text.rstrip("\r\n") for text in messages[:-1]]
    counts = [astuple(turn.tokens) for turn in turns if turn.tokens]
    return Result(
        agent,
        stop_reason=turns[-1].stop_reason,
        text="\n\n".join(messages),
        # A call that one turn leaves running is in the next turn too.
        tool_calls=list(dict.fromkeys(call for turn in turns for call in turn.tool_calls)),
        permissions=[permission for turn in turns for permission in turn.permissions],
        unasked=[call for turn in turns for call in turn.unasked],
        usage=next((turn.usage for turn in reversed(turns) if turn.usage), None),
        messages=messages,
        tokens=Tokens(*map(sum, zip(*counts, strict=True))) if counts else None,
    )


def with_evidence(result: Result, evidence: Evidence) -> Result:
    return replace(result, **vars(evidence))


def failure_of(error: HostError | RegistryError) -> Failure:
    if isinstance(error, AgentFailed):
        return Failure("agent_failed", str(error), error.exit_code, error.stderr, error.hint)
    if isinstance(error, AgentError):
        kind = "login_required" if isinstance(error, LoginRequired) else "agent_error"
        return Failure(kind, str(error), hint=error.hint, code=error.code, data=error.data)
    kind = "agent_error" if isinstance(error, CannotContinue) else "usage"
    return Failure(kind, str(error), hint=error.hint)


def unexpected(error: Exception) -> Failure:
    """The failure for an exception that nothing has handled: a bug, or trouble with the machine."""
    problem = f"the job ended with an unexpected error: {type(error).__name__}: {error}"
    return Failure("internal_error", problem.removesuffix(": "))


def failure_of_turn(
    agent: str, turn: Turn, secrets: Secrets, *, may_be_silent: bool
) -> Failure | None:
    """Why a turn that the agent answered counts as a failure, or None if it succeeded."""
    if turn.changed_files_unasked:
        return unasked_change(turn.unasked[-1], secrets)
    if (reason := turn.stop_reason or "") == "end_turn":
        if turn.model_failed:
            error = " ".join(secrets.scrub(turn._model_error).split())
            detail = f": {error:.500}" if error else "; see its reply"
            return Failure("agent_error", f"{agent} says that its model failed{detail}")
        if (
            may_be_silent
            or turn._reply.readable
            or turn.tool_calls
            or turn.plan
            or turn.permissions
        ):
            return None
        problem = f"{agent} ended its turn with nothing to show. Check its model and credentials."
        return Failure("empty_turn", problem, hint=("debug_log",))
    why = f": {_STOPPED[reason]}" if reason in _STOPPED else ""
    return Failure("stopped", f"{agent} stopped early ({reason}){why}")


def with_stderr(failure: Failure, stderr: str) -> Failure:
    """Add the agent's stderr to a failure. An agent that stays alive often explains only there."""
    if not stderr or failure.kind not in ("agent_error", "empty_turn", "login_required", "timeout"):
        return failure
    return replace(
        failure, message="\n".join([failure.message, *quote_stderr(stderr)]), stderr=stderr
    )


def quote_stderr(stderr: str) -> list[str]:
    lines = [f"    {line}" for line in stderr.splitlines()]
    return ["  its last lines on stderr:", *lines] if lines else []


def unasked_change(call: ToolCall, secrets: Secrets) -> Failure:
    title = " ".join(secrets.mask(call.title or call.id)[:200].split())
    return Failure(
        "unasked",
        f"the agent changed files without asking ({title}), so its turn was cancelled. "
        "Look at what it changed.",
        hint=("unasked_change", call._known.change),
    )


def timed_out(seconds: float, awaited: str) -> Failure:
    problem = f"timed out after {seconds:g} s, waiting for {awaited}"
    return Failure("timeout", problem, hint=("timeout",))
