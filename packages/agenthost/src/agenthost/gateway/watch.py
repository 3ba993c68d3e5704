"""One relayed session under the policy: its turns, its permissions and what went unasked."""

import logging
import shlex
from contextlib import suppress
from typing import Any

import anyio

from agenthost.gateway import asking
from agenthost.gateway.asking import Asking
from agenthost.gateway.context import Ends
from agenthost.gateway.plain import items, judged, members, text
from agenthost.harness import options
from agenthost.harness.actions import tool_action
from agenthost.harness.files import Folders
from agenthost.harness.grants import Stage
from agenthost.harness.permissions import Permissions
from agenthost.harness.workspace import Workspace
from agenthost.session.questions import Questions
from agenthost.session.session import CANCEL_SECONDS
from agenthost.session.state import SessionState
from agenthost.session.turn import Permission, ToolCall
from libacp import RpcError, encode
from libacp import schema as s

log = logging.getLogger("agenthost")


class Watch:
    def __init__(self, ends: Ends, session_id: str, folders: Folders) -> None:
        self._ends = ends
        self.state = SessionState(session_id, folders)
        self._permissions = Permissions(
            ends.launcher.policy,
            self.state,
            lambda question: asking.current.get().ask(question),
            self._decided,
            self._stage,
        )
        self._questions = Questions()
        self.workspace = Workspace(
            folders, self._permissions, ends.tasks, ends.launcher.jail, self._questions.waiting
        )
        self.replaying = False
        """From a load to the next prompt, tool calls are history."""
        self.mode_chosen = False
        self.parent: Watch | None = None
        self._turns: set[anyio.CancelScope] = set()
        self._idle: anyio.Event | None = None
        self._cancelled = False
        self._stopped = False
        self._audited: set[ToolCall] = set()

    async def prompt(self, params: Any) -> Any:
        blocks = items(members(params).get("prompt"))
        said = [block for block in blocks if text(block, "type") == "text"]
        self._ends.trail.write(
            "prompt",
            self.state.id,
            cwd=str(self.state.folders.cwd),
            text="\n".join(text(block, "text") for block in said),
            attachments=[text(b, "type") for b in blocks if text(b, "type") != "text"],
        )
        if not self._turns:
            self.state.begin_turn(collect=False)
            self._idle = anyio.Event()
            self._audited = {call for call in self._audited if not call.ended}
            self.replaying = self._cancelled = self._stopped = False
        result = None
        with anyio.CancelScope() as patience:
            self._turns.add(patience)
            try:
                result = await self._ends.agent.forward("session/prompt", params)
            except RpcError:
                if not self._stopped:
                    raise
            finally:
                self._turns.remove(patience)
                if self._idle and not self._turns:
                    self._audit_unfinished()
                    self._idle.set()
        return {**members(result), "stopReason": "cancelled"} if self._stopped else result

    @property
    def in_turn(self) -> bool:
        return bool(self._turns)

    async def wait_idle(self) -> None:
        if self._idle:
            await self._idle.wait()

    def note_cancel(self) -> None:
        """The client cancelled. It answers the questions that it has, and gets no new one."""
        self._cancelled = self.in_turn

    async def stop(self) -> None:
        """Cancel the turn on our own account. It ends as `cancelled`, whatever the agent does."""
        if self.in_turn and not self._stopped:
            self._cancelled = self._stopped = True
            for patience in self._turns:
                patience.deadline = anyio.current_time() + CANCEL_SECONDS
            await self._ends.agent.cancel_turn(self.state.id)
        self._questions.withdraw()

    async def permission(self, params: Any) -> Any:
        request = judged(s.RequestPermissionRequest, params)
        # A request describes its tool call, but does not move it on.
        call = self.state.merge(request.tool_call.model_copy(update={"status": None}))
        asking.current.set(asked := Asking(self._ends.client, self.state.id, params))
        answer = options.answer(None)
        with self._questions.waiting():
            answer = await self._permissions.answer(call, request.options)
        if asked.error:
            raise asked.error
        if not asked.asked:
            return encode(answer)
        return encode(options.answer(None)) if asked.answer is None else asked.answer

    def take(self, update: s.SessionUpdate) -> ToolCall | None:
        """Keep up with an update. Returns its tool call if that is a reason to stop the turn."""
        if type(update) is not s.ToolCall and type(update) is not s.ToolCallProgress:
            self.state.apply_setting(update)
        elif not self.replaying and (call := self.state.merge(update)).ended:
            turn = self.state.turn
            turn.changed_files_unasked = False
            unasked = self._permissions.grants.settle(call)
            self._audit(call, unasked=unasked)
            if unasked:
                log.warning("the agent did not ask before it did this: %.200r", call.title)
            if turn.changed_files_unasked and not self._client_waived(call):
                return call
        return None

    async def stop_for(self, call: ToolCall) -> None:
        owner = self.parent or self
        await owner.stop()
        why = f"Stopped by contenox: the agent changed files without asking ({call.title:.200})"
        await Asking(self._ends.client, owner.state.id).report(why)

    def record(self, permission: Permission, by: str = "policy") -> None:
        self._ends.trail.write(
            "decision",
            self.state.id,
            tool_call_id=permission.tool_call_id,
            title=permission.title,
            kind=permission.kind,
            outcome=permission.outcome,
            by=by,
            reason=permission.reason,
            option_id=permission.option_id,
        )

    def _stage(self) -> Stage:
        owner = self.parent or self
        return "cancelled" if owner._cancelled else "running" if owner.in_turn else "idle"

    def _decided(self, permission: Permission) -> None:
        asked = asking.current.get()
        self.record(asked.as_it_went(permission), "client" if asked.asked else "policy")
        if asked.asked and (permission.kind, permission.outcome) == ("switch_mode", "allowed"):
            self.mode_chosen = True

    def _client_waived(self, call: ToolCall) -> bool:
        """The client answers what the policy asks. To choose a mode that does not ask is a yes."""
        cwd = self.state.folders.cwd
        verdict = self._ends.launcher.policy.judge(tool_action(call, cwd), cwd)
        return (self.parent or self).mode_chosen and verdict.decision == "ask"

    def _audit_unfinished(self) -> None:
        for call in self.state.turn.tool_calls:
            if not call.ended:
                self._audit(call, unasked=False)

    def _audit(self, call: ToolCall, *, unasked: bool) -> None:
        if self._ends.trail.audit is None or (call in self._audited and not unasked):
            return
        self._audited.add(call)
        action = tool_action(call, self.state.folders.cwd)
        command = action.command
        # The call is past preventing, and the failure has been logged.
        with suppress(RpcError):
            self._ends.trail.write(
                "tool_call",
                self.state.id,
                tool_call_id=call.id,
                title=call.title,
                kind=call.kind,
                status=call.status,
                paths=[str(path) for path in action.paths],
                command=shlex.join(command) if isinstance(command, tuple) else command,
                unasked=unasked,
            )
