"""The guard of one session: it is told what happened, and decides what may happen next.

The guard never waits. Its driver, the host or the gateway, passes it each update (`take`, `settle`)
and each request (the `judge_` methods). A decision comes back as a `Decided` event. Where the
policy leaves the decision to a person, a `Question` comes back instead; the driver gets the answer
and passes it to `conclude`.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Protocol, TypeAlias

from agenthost.errors import OutsideFolders
from agenthost.guard import options
from agenthost.guard.grants import Grants
from agenthost.guard.local_calls import LocalCall, as_approved, local_action
from agenthost.guard.own_state import is_own_plan
from agenthost.guard.questions import Answer, Question
from agenthost.guard.reading import Reading, mentions, read_request
from agenthost.guard.stages import GRANTS_NOTHING, NEXT, Stage, Step
from agenthost.local.folders import Folders
from agenthost.policy import Action, Policy, Verdict, allows_kind, lists_to_ask
from agenthost.policy.actions import CHANGING_KINDS, DECISIONS, known_kind, strictest
from agenthost.policy.isolation import is_isolated_policy
from agenthost.profiles.profile import AgentProfile
from agenthost.state.events import Decided, WentUnasked
from agenthost.state.session_state import SessionState
from agenthost.state.turn import Permission, ToolCall
from libacp import schema as s

Outcome = Literal["allowed", "denied", "cancelled"]
Option: TypeAlias = "s.PermissionOption | None"

CANCELLED = "the turn was cancelled"
_NO_NARROW_OPTION = "the agent offered no option that allows just this"
_A_CHOICE = "it is a question with choices, which only a person can pick from"


class FileLimits(Protocol):
    """Says which files the agent's sandbox lets it use."""

    def may_read(self, path: Path) -> bool: ...
    def may_write(self, path: Path) -> bool: ...


class Guard:
    """Applies `policy` to one session, and keeps the session's `state` up to date.

    `limits` are those of the agent's sandbox, if it has one. `profile` says in which modes the
    agent asks before it acts. `own_folders` are where the agent keeps its settings and plans.

    `chosen_mode_approves` is the one difference between the two drivers. A gateway's client is the
    one who answers the policy's questions, so when it chooses a mode that does not ask, that counts
    as approving edits. In the host, a mode is only a setting.
    """

    def __init__(
        self,
        state: SessionState,
        policy: Policy,
        *,
        profile: AgentProfile | None = None,
        own_folders: Folders | None = None,
        limits: FileLimits | None = None,
        chosen_mode_approves: bool = False,
    ) -> None:
        self.state = state
        self.stage = Stage.IDLE
        self.mode_approved = False
        """Whether a person chose a mode in which the agent rightly stops asking about edits."""
        self.policy = policy
        self._profile = profile
        self._own_folders = own_folders
        self._limits = limits
        self._chosen_mode_approves = chosen_mode_approves
        self._grants = Grants(self._judge, state)
        self._root = self
        self._subagents: list[Guard] = []

    # The life cycle

    @property
    def grants_nothing(self) -> bool:
        """Whether the turn is cancelled or the session closed, so that requests are turned down."""
        return self.stage in GRANTS_NOTHING

    def step(self, step: Step) -> bool:
        """Advance by the table in `stages`, with the sub-agents.

        Returns whether the stage changed.
        """
        before, self.stage = self.stage, NEXT[self.stage].get(step, self.stage)
        if self.stage is not before:
            self._grants.lapse()
            for subagent in self._subagents:
                subagent.step(step)
        return self.stage is not before

    def begin_turn(self, *, collect: bool) -> None:
        for guard in (self, *self._subagents):
            guard.state.begin_turn(collect=collect)
            guard._grants.begin_turn()
        self.step(Step.PROMPT)

    def end_turn(self, stop_reason: str | None) -> None:
        """End the turn with the agent's stop reason, or with None if the prompt failed.

        A turn that we cancelled ends as `cancelled`, whatever the agent answered.
        """
        stop_reason = "cancelled" if self.grants_nothing else stop_reason
        self.state.turn.stop_reason = stop_reason
        self.step(Step.ANSWER_CANCELLED if stop_reason == "cancelled" else Step.ANSWER)

    def for_subagent(self, session_id: str) -> Guard:
        """Create the guard for a sub-agent, a session that the agent runs within this one.

        It has its own tool calls and grants, but shares the policy and follows this guard's stages.
        """
        state = SessionState(session_id, self.state.folders, self.state.mcp_servers)
        guard = Guard(
            state,
            self.policy,
            profile=self._profile,
            own_folders=self._own_folders,
            limits=self._limits,
        )
        guard.stage, guard._root = self.stage, self._root
        self._root._subagents.append(guard)
        return guard

    # What the agent tells

    def take(self, update: s.SessionUpdate) -> ToolCall | None:
        """Apply an update to the state. If that ends a tool call, return the call for `settle`."""
        settings, call = self.state.settings, None
        mode = settings.mode
        if self.stage is Stage.REPLAYING:
            self.state.apply_setting(update)
        else:
            call = self.state.apply(update)
        if self._profile and type(update) is s.SessionInfoUpdate and self.stage is Stage.RUNNING:
            self.state.turn.model_failed |= self._profile.signals_failure(update.meta)
        if settings.mode != mode and self._asks_in(settings.mode):
            self.mode_approved = False
        return call if call and call.ended else None

    def settle(self, call: ToolCall) -> WentUnasked | None:
        """Check a call that has ended. Returns an event if it did something that nobody allowed."""
        return self._grants.settle(call, CHANGING_KINDS if self._root.mode_approved else ())

    def left_running(self) -> list[ToolCall]:
        """The turn's calls that the agent announced and has not ended, except the denied ones."""
        calls = (call for call in self.state.turn.tool_calls if call._known.announced)
        return [call for call in calls if not call.ended and not self._grants.was_denied(call)]

    def outcome_of(self, call: ToolCall) -> str:
        """A call's last status, or "denied": some agents report a denied call as completed."""
        denied = self._grants.was_denied(call) and call not in self.state.turn.unasked
        return "denied" if denied else call.status

    @property
    def has_lasting_approval(self) -> bool:
        """Whether a person gave an approval that outlasts one call: an "always", or a mode."""
        return self.mode_approved or self._grants.has_standing_approval

    def begin_job(self) -> None:
        """Forget the last job's grants, when a kept agent takes on a new job."""
        self._grants = Grants(self._judge, self.state)

    def approved_change(self, path: Path) -> bool:
        """Whether a change of this resolved path was allowed at any time in the session."""
        return self.mode_approved or self._grants.approved_change(path)

    def describe(self, request: s.RequestPermissionRequest) -> ToolCall:
        """Merge a request's details into its tool call, except the status, and return the call."""
        return self.state.merge(request.tool_call.model_copy(update={"status": None}))

    # What the agent asks for

    def judge_request(
        self, request: s.RequestPermissionRequest, *, can_ask: bool
    ) -> Decided | Question:
        """Decide on a permission request, or return the question to put to a person.

        A request often says little itself, so it is judged on all that is known of the tool calls
        that it is about. There may be several, and one answer allows or denies them all. Without
        `can_ask`, whatever needs an approval is denied.
        """
        call, modes = self.describe(request), self.state.settings.modes
        readings = read_request(
            call,
            self._grants.undecided(),
            self.state.folders.cwd,
            self.state.mcp_servers,
            asks_about_reads=self._profile is not None and self._profile.asks_about_reads,
        )
        judged = [(self._judge_reading(reading), reading) for reading in readings]
        # The strictest verdict decides, and its call is shown first. In a tie, reads come last.
        judged.sort(
            key=lambda pair: (-DECISIONS.index(pair[0].decision), pair[1].action.kind == "read")
        )
        first, *others = (_question(self.state.id, reading) for _, reading in judged)
        is_choice = options.is_choice(request.options, modes)
        question = replace(first, options=request.options, others=others, is_choice=is_choice)
        # A request with no details of its own was judged by the pending calls alone. The decision
        # must still be recorded under the request's id.
        if all(reading.call is not call for reading in readings):
            texts = [*question.texts, call.title] if call.title else question.texts
            question = replace(question, tool_call=call, texts=texts, others=[first, *others])
        if self.grants_nothing:
            return self._note(question, _answer(question, "cancelled", CANCELLED))
        verdict = judged[0][0]
        # If several options allow the call once, only a person can tell which is meant.
        ambiguous = len(options.of_kind(request.options, "allow_once")) > 1
        if can_ask and verdict.decision == "allow" and ambiguous:
            return question
        return self._follow(question, verdict, can_ask, readings)

    def note_form(self, request: s.CreateElicitationRequest) -> None:
        """Record that the agent is showing a form, so that the call behind it counts as asking.

        If the request names no pending call, the latest one of the kind `other` is assumed.
        """
        pending = self._grants.undecided()
        named = [call for call in pending if call.id == getattr(request, "tool_call_id", None)]
        for call in named or [call for call in pending if call.kind == "other"][-1:]:
            self._grants.note_form(call)

    def confine(self, request: LocalCall, named: str) -> Path:
        """Resolve the path of a file or terminal call, or raise `OutsideFolders`.

        Besides the session's folders, the agent may read its own state folders, and write its plans
        there.
        """
        path, own = self.state.folders.cwd / named, self._own_folders
        reads = isinstance(request, s.ReadTextFileRequest)
        writes = isinstance(request, s.WriteTextFileRequest)
        if own and ((reads and own.contains(path)) or (writes and is_own_plan(own, path))):
            return own.confine(path)
        return self.state.folders.confine(named)

    def judge_local_call(
        self, request: LocalCall, place: Path, *, can_ask: bool
    ) -> Decided | Question | None:
        """Decide on a file or terminal call, whose path `confine` has resolved to `place`.

        None means that it may go ahead with no decision to report: it is a read that the policy
        allows, or it carries out a tool call that was already allowed.
        """
        title, action = local_action(request, place, self.state.folders.cwd)
        question, verdict = Question(self.state.id, title, action), self._judge(action)
        forms = (
            [action, as_approved(request, place)]
            if isinstance(request, s.CreateTerminalRequest)
            else [action]
        )
        covered = verdict.decision != "deny" and any(map(self._grants.covers, forms))
        may_pass = covered or verdict.decision in (("allow", "ask") if can_ask else ("allow",))
        if may_pass and (barrier := self._sandbox_barrier(action.kind, place)):
            return self._note(question, _answer(question, "denied", barrier))
        # Allowed reads are too frequent to be worth reporting.
        if verdict.decision == "allow" and action.kind == "read":
            return None
        if self.grants_nothing:
            return self._note(question, _answer(question, "cancelled", CANCELLED))
        if covered:
            self._grants.served(action)
            return None
        return self._follow(question, verdict, can_ask)

    def deny_outside(self, title: str, kind: str, error: OutsideFolders) -> Decided:
        """Deny a file or terminal call outside the session's folders, which no policy can allow."""
        folder = _folder_at(error.path)
        return self._note(
            None, Permission(title, kind, "denied", str(error), allowing_folder=folder)
        )

    def conclude(self, question: Question, answer: Answer | None) -> Decided:
        """Turn a person's answer into a decision. None means that they chose nothing.

        An approval that arrives after the turn was cancelled has no effect.
        """
        if answer is None:
            return self.withdraw(question, "the client chose no option")
        if self.grants_nothing:
            return self.withdraw(question, CANCELLED)
        chosen = answer if isinstance(answer, s.PermissionOption) else None
        if answer is True or (chosen and chosen.kind.startswith("allow")):
            return self._note(
                question, self._allow(question, "the user said yes", chosen), by_person=True
            )
        return self._note(
            question, _answer(question, "denied", "the user said no", chosen), by_person=True
        )

    def withdraw(self, question: Question, reason: str = "it was no longer needed") -> Decided:
        """Close a question that got no answer. It is recorded as cancelled, not as denied."""
        return self._note(question, _answer(question, "cancelled", reason), by_person=True)

    # What the user asks for

    def judge_mode(self, mode: str | None) -> Decided | None:
        """Decide whether the user may switch to `mode`, in which the agent may stop asking.

        Returns None if there is nothing to decide: the mode stays the same, or is one in which the
        agent is known to ask.
        """
        if mode is None or mode == self.state.settings.mode or self._asks_in(mode):
            return None
        title, verdict = f"Switch to the mode {mode!r:.200}", self._judge(Action("switch_mode"))
        if verdict.decision == "deny":
            return Decided(Permission(title, "switch_mode", "denied", verdict.reason))
        return Decided(Permission(title, "switch_mode", "allowed", "the user chose it"), True)

    def mode_switched(self, mode: str | None, ruling: Decided | None) -> None:
        """The agent has accepted a switch, for which `judge_mode` gave `ruling`."""
        if ruling or self._asks_in(mode):
            self.mode_approved = self._chosen_mode_approves and ruling is not None

    def _asks_in(self, mode: str | None) -> bool:
        return self._profile is not None and mode is not None and self._profile.asks_in(mode)

    def _judge(self, action: Action) -> Verdict:
        """The policy's verdict, except that by default an agent may write its own plans."""
        cwd, *added = self.state.folders.roots
        verdict = self.policy.judge(action, cwd, folders=added)
        by_default = verdict.decision == "ask" and not verdict.by_rule
        plans = by_default and action.kind == "edit" and action.paths
        if plans and all(is_own_plan(self._own_folders, path) for path in action.paths):
            return Verdict("allow", "it is the agent's own plan")
        return verdict

    def _judge_reading(self, reading: Reading) -> Verdict:
        return strictest(verdict for verdict, _ in self._verdicts_on(reading))

    def _verdicts_on(self, reading: Reading) -> Iterator[tuple[Verdict, Action]]:
        """Yield the verdicts that bear on a call, each with the action that it is about.

        The first is on the call's plain action. The others are on what else the call does or might
        do, and can only make the outcome stricter. They count if the policy is explicit about them,
        and not if it merely asks by default. A denial of something that the call only might do is
        softened to a question.
        """
        yield (plain := self._judge(reading.action)), reading.action
        # A rule that allows a tool by name settles what a call is, even if it shows no arguments.
        is_settled = plain.decision == "allow" and plain.by_rule and not reading.action.paths
        perhaps = [each for each in reading.perhaps if each.tool or not is_settled]
        for action in (*reading.also, *perhaps):
            verdict = self._judge(action)
            if verdict.decision == "deny" and action in perhaps:
                might = f"be {action.tool}" if action.tool else action.kind
                verdict = Verdict("ask", f"it might {might}, and {verdict.reason}", True)
            is_news = action.kind not in ("other", reading.action.kind)
            listed = is_news and lists_to_ask(self.policy, action.kind)
            strays = verdict.outside and reading.action.kind in CHANGING_KINDS
            if verdict.decision == "deny" or verdict.by_rule or listed or strays:
                yield verdict, action
        for action in mentions(reading.unexplained, self.state.folders.cwd):
            if (verdict := self._judge(action)).by_rule and verdict.decision != "allow":
                yield Verdict("ask", f"by an argument, {verdict.reason}", True), action

    def _sandbox_barrier(self, kind: str, path: Path) -> str | None:
        """Why the sandbox would make a file call fail, if it would.

        Such a call is denied at once, since an approval could not make it work.
        """
        if self._limits and kind == "read" and not self._limits.may_read(path):
            return f"the sandbox hides {path}"
        if self._limits and kind == "edit" and not self._limits.may_write(path):
            return f"{path} is read-only in the sandbox"
        return None

    def _follow(
        self, question: Question, verdict: Verdict, can_ask: bool, readings: Sequence[Reading] = ()
    ) -> Decided | Question:
        """Act on a verdict: allow, deny, or return the question.

        If the call needs an approval and there is no one to ask, it is denied. Unless a rule
        demanded the approval, the denial then says which kind, folder or rules would allow it.
        """
        if verdict.decision == "allow":
            return self._note(question, self._allow(question, verdict.reason))
        if verdict.decision == "deny":
            return self._note(question, _answer(question, "denied", verdict.reason))
        if can_ask:
            return question
        kind = known_kind(question.action.kind)
        denial = _answer(question, "denied", f"{verdict.reason}, and there is no one to ask")
        if verdict.by_rule:
            # Isolation's own rule is dropped once the user chooses a policy.
            waiver = "all" if is_isolated_policy(self.policy) else None
            return self._note(question, replace(denial, allowing_kind=waiver))
        from agenthost.policy.narrowest import narrowest_rules

        judged = [pair for reading in readings for pair in self._verdicts_on(reading)]
        refused = [action for each, action in judged if each.decision != "allow"]
        cwd, *added = self.state.folders.roots
        rules = narrowest_rules(self.policy, refused or [question.action], cwd, added)
        denial = replace(denial, allowing_rules=rules, allowing_folder=_folder_at(verdict.outside))
        if not (verdict.outside and allows_kind(self.policy, kind)):
            denial = replace(denial, allowing_kind=kind)
        return self._note(question, denial)

    def _allow(self, question: Question, reason: str, option: Option = None) -> Permission:
        """Grant a request, and choose the agent's option for that, unless a person chose `option`.

        The result is a denial if every option on offer would allow more than this request.
        """
        action, call = question.action, question.tool_call
        if call is None:
            self._grants.served(action)
            return _answer(question, "allowed", reason)
        # An agent that is told "always" stops asking, so the policy must allow the whole kind.
        may_last = self._judge(Action(action.kind, tool="")).decision == "allow"
        modes = self.state.settings.modes
        if not (option := option or options.allowing(question.options, modes, may_last=may_last)):
            return _answer(
                question, "denied", _A_CHOICE if question.is_choice else _NO_NARROW_OPTION
            )
        if not (call._known.announced or question.others):
            self._grants.served(action)  # The call may be announced later, under another id.
        for each in (question, *question.others):
            if each.tool_call:
                self._grants.grant(
                    each.tool_call, each.action, always=option.kind == "allow_always"
                )
        return _answer(question, "allowed", reason, option)

    def _note(
        self, question: Question | None, permission: Permission, *, by_person: bool = False
    ) -> Decided:
        """Add a decision to the turn, and note its effect on later calls."""
        if question and permission.outcome == "denied":
            for each in (question, *question.others):
                if each.tool_call:
                    self._grants.deny(each.tool_call, each.action)
        self.state.turn.permissions.append(permission)
        if by_person and (permission.kind, permission.outcome) == ("switch_mode", "allowed"):
            # claude names each option after the mode that it switches to.
            self._root.mode_approved = not self._asks_in(permission.option_id)
        return Decided(permission, by_person)


def _folder_at(path: Path | None) -> Path | None:
    """The nearest folder that exists, at or above a path."""
    return next(filter(os.path.isdir, (path, *path.parents) if path else ()), None)


def _question(session_id: str, reading: Reading) -> Question:
    call, arguments = reading.call, reading.arguments
    question = Question(session_id, call.title, reading.action, reading.diffs, call)
    return replace(question, arguments=arguments, texts=reading.texts)


def _answer(question: Question, outcome: Outcome, reason: str, option: Option = None) -> Permission:
    if outcome == "denied":
        option = option or options.denying(question.options)
    call_id = question.tool_call.id if question.tool_call else None
    option_id = option.option_id if option else None
    return Permission(question.title, question.action.kind, outcome, reason, call_id, option_id)
