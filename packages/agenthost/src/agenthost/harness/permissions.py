"""Deciding on what an agent wants: by the policy, by an earlier grant, or by asking."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from inspect import isawaitable
from pathlib import Path

import anyio

from agenthost.harness import options
from agenthost.harness.actions import tool_action
from agenthost.harness.grants import Grants, Stage
from agenthost.policy import TOOL_KINDS, Action, Policy
from agenthost.session.state import SessionState
from agenthost.session.turn import Permission, ToolCall
from libacp import schema as s

CANCELLED = "the turn was cancelled"


@dataclass(frozen=True)
class Question:
    """Something that the policy leaves to a person."""

    session_id: str
    title: str
    action: Action
    diffs: Sequence[s.Diff] = ()
    tool_call: ToolCall | None = None
    """`None` for a file or terminal call."""
    options: Sequence[s.PermissionOption] = ()
    """What the agent offers. Answer with one of these, or with a plain yes or no."""


Answer = bool | s.PermissionOption
Ask = Callable[[Question], Answer | Awaitable[Answer]]


class Permissions:
    """One session's decisions. Each is added to its turn, and passed to `on_decision`."""

    def __init__(
        self,
        policy: Policy,
        state: SessionState,
        ask: Ask | None,
        on_decision: Callable[[Permission], None],
        stage: Callable[[], Stage],
    ) -> None:
        self._policy = policy
        self._state = state
        self._ask = ask
        self._on_decision = on_decision
        self._stage = stage
        self.grants = Grants(policy, state, stage)

    async def answer(
        self, call: ToolCall, offered: Sequence[s.PermissionOption]
    ) -> s.RequestPermissionResponse:
        """Answer a permission request, judged on its tool call's merged state."""
        if self._stage() == "cancelled":
            self._record(Permission(call.title, call.kind, "cancelled", CANCELLED, call.id))
            return options.answer(None)
        action = tool_action(call, self._state.folders.cwd)
        question = Question(self._state.id, call.title, action, call.diffs, call, offered)
        # Where two options both say yes, only a person can tell them apart.
        ambiguous = len(options.of_kind(offered, "allow_once")) > 1
        answer, permission = await self._decide(question, ambiguous=ambiguous)
        option = answer if isinstance(answer, s.PermissionOption) else None
        if answer is True:
            option = options.allowing(
                offered, self._state.settings.modes, may_last=self._may_last(question)
            )
            if option is None:
                reason = "the agent offered no option that allows just this"
                permission = replace(permission, outcome="denied", reason=reason)
        if permission.outcome == "allowed" and option:
            self.grants.grant(call, action, always=option.kind == "allow_always")
        else:
            option = option or options.rejecting(offered)
        self._record(replace(permission, option_id=option.option_id if option else None))
        return options.answer(option)

    async def refusal(
        self, title: str, action: Action, diffs: Callable[[], list[s.Diff]]
    ) -> str | None:
        """Why a file or terminal call may not go ahead, or `None` if it may."""
        decision = self._policy.judge(action, self._state.folders.cwd).decision
        # Reads are many, and one that the policy allows is no news.
        if decision == "allow" and action.kind == "read":
            return None
        if self._stage() == "cancelled":
            self._record(Permission(title, action.kind, "cancelled", CANCELLED))
            return CANCELLED
        if decision != "deny" and self.grants.covers(action):
            self.grants.served(action)
            return None
        shown = diffs() if decision == "ask" and self._ask else ()
        _, permission = await self._decide(Question(self._state.id, title, action, shown))
        self._record(permission)
        if permission.outcome != "allowed":
            return permission.reason
        self.grants.served(action)
        return None

    def note_barred(self, title: str, kind: str, reason: str, outside: Path | None = None) -> None:
        """Record a call that the folders or the sandbox stop, whatever the policy says."""
        self._record(Permission(title, kind, "denied", reason, allowing_folder=outside))

    async def _decide(
        self, question: Question, *, ambiguous: bool = False
    ) -> tuple[Answer, Permission]:
        action, call = question.action, question.tool_call
        verdict = self._policy.judge(action, self._state.folders.cwd)
        denied = Permission(
            question.title, action.kind, "denied", verdict.reason, call.id if call else None
        )
        if verdict.decision == "deny":
            return False, denied
        if verdict.decision == "allow" and not (ambiguous and self._ask):
            return True, replace(denied, outcome="allowed")
        if self._ask is None:
            reason = f"{verdict.reason}, and there is no one to ask"
            kind = action.kind if action.kind in TOOL_KINDS else "other"
            enough = not verdict.by_rule
            return False, replace(denied, reason=reason, allowing_kind=kind if enough else None)
        try:
            asked = self._ask(question)
            answer = await asked if isawaitable(asked) else asked
        except anyio.get_cancelled_exc_class():
            self._record(replace(denied, outcome="cancelled", reason="it was no longer needed"))
            raise
        if not isinstance(answer, s.PermissionOption) or answer not in question.options:
            answer = answer is True
        if answer is True or (answer is not False and answer.kind.startswith("allow")):
            return answer, replace(denied, outcome="allowed", reason="the user said yes")
        return answer, replace(denied, reason="the user said no")

    def _may_last(self, question: Question) -> bool:
        """An agent that is told "always" stops asking, so the whole kind must be allowed."""
        kind = Action(question.action.kind)
        return self._policy.judge(kind, self._state.folders.cwd).decision == "allow"

    def _record(self, permission: Permission) -> None:
        self._state.turn.permissions.append(permission)
        self._on_decision(permission)
