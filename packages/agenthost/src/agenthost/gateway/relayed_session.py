"""One relayed session: feeds its messages to a `Guard`, and acts on the guard's rulings."""

import logging
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from agenthost.gateway.audit import Trail
from agenthost.gateway.client_question import ClientQuestion, tell_client
from agenthost.gateway.raw_json import judged, members, text
from agenthost.gateway.upstream import Upstream
from agenthost.guard.guard import Guard
from agenthost.guard.stages import CANCEL_SECONDS, Step
from agenthost.session.callbacks import Callbacks, denied
from agenthost.state.events import WentUnasked
from agenthost.state.turn import ToolCall
from libacp import Conn, RpcError, encode
from libacp import schema as s

log = logging.getLogger("agenthost")


class RelayedSession:
    """One session's guard, turn and audit entries.

    A sub-agent's session has a `parent`. It has no turn of its own, and works in that of `root`.
    """

    def __init__(
        self,
        guard: Guard,
        client: Conn,
        agent: Upstream,
        trail: Trail,
        tasks: TaskGroup,
        parent: "RelayedSession | None" = None,
    ) -> None:
        self.guard = guard
        self.state = guard.state
        self.root: RelayedSession = parent.root if parent else self
        report = partial(trail.decision, guard.state)
        self.callbacks = Callbacks(guard, report, tasks, agent.launch.site.env, agent.sandbox)
        self._client = client
        self._agent = agent
        self._trail = trail
        # A client may send a prompt during a turn. The turn lasts until all are answered.
        self._prompts: set[anyio.CancelScope] = set()
        self._idle: anyio.Event | None = None
        self._stopped = False
        self._audited: set[ToolCall] = set()

    @property
    def in_turn(self) -> bool:
        return bool(self._prompts)

    async def wait_idle(self) -> None:
        if self._idle:
            await self._idle.wait()

    async def prompt(self, params: Any) -> Any:
        self._trail.prompt(self.state, params)
        if not self._prompts:
            self.guard.begin_turn(collect=False)
            self._idle, self._stopped = anyio.Event(), False
            self._audited = {call for call in self._audited if not call.ended}
        result = None
        with anyio.CancelScope() as scope:
            self._prompts.add(scope)
            try:
                result = await self._agent.forward("session/prompt", params)
            except RpcError:
                if not self._stopped:
                    raise
            finally:
                self._prompts.remove(scope)
                if self._idle and not self._prompts:
                    self.guard.end_turn(text(result, "stopReason"))
                    for call in self.state.turn.tool_calls:
                        self._audit(call, unasked=False)
                    self._idle.set()
        return {**members(result), "stopReason": "cancelled"} if self._stopped else result

    async def stop(self) -> None:
        """Cancel the turn, though the client did not ask to.

        It ends as `cancelled`, even if the agent answers otherwise or not at all.
        """
        if self.in_turn and not self._stopped:
            self._stopped = True
            self.guard.step(Step.CANCEL)
            for scope in self._prompts:
                scope.deadline = anyio.current_time() + CANCEL_SECONDS
            await self._agent.cancel_turn(self.state.id)
        self.callbacks.withdraw_questions()

    async def permission(self, params: Any) -> Any:
        request = judged(s.RequestPermissionRequest, params)
        question = ClientQuestion(self._client, self.state.id, params)
        response = await self.callbacks.permission(request, question.ask)
        if question.error:
            raise question.error
        # The client's own answer passes whole, with its `_meta`, unless the guard overruled it.
        agreed = question.chosen_id == getattr(response.outcome, "option_id", None)
        return question.answer if agreed and question.answer is not None else encode(response)

    async def change_setting(self, method: str, params: Any) -> Any:
        # A value that is not a string reads as "", which the guard treats as a mode that does not
        # ask. That is the safe assumption.
        mode, option = None, text(params, "configId")
        if method == "session/set_mode":
            mode = text(params, "modeId")
        elif not option or self.state.settings.is_mode_option(option):
            mode = text(params, "value")
        if ruling := self.guard.judge_mode(mode):
            self._trail.decision(self.state, ruling)
            if ruling.permission.outcome == "denied":
                raise denied(ruling.permission.reason)
        result = await self._agent.forward(method, params)
        self.guard.mode_switched(mode, ruling)
        self.state.settings.mode = mode or self.state.settings.mode
        self.state.settings.take_result(result)
        return result

    def take(self, update: s.SessionUpdate) -> WentUnasked | None:
        """Give an update to the guard. Returns an event if it ended a call that nobody allowed."""
        if (call := self.guard.take(update)) is None:
            return None
        unasked = self.guard.settle(call)
        self._audit(call, unasked=unasked is not None)
        if unasked:
            title = self._agent.launch.secrets.mask(unasked.call.title)
            log.warning("the agent did not ask before it did this: %.200r", title)
        return unasked

    async def stop_for(self, call: ToolCall) -> None:
        await self.root.stop()
        why = f"Stopped by contenox: the agent changed files without asking ({call.title:.200})"
        await tell_client(self._client, self.root.state.id, why)

    def _audit(self, call: ToolCall, *, unasked: bool) -> None:
        if unasked or call not in self._audited:
            self._audited.add(call)
            self._trail.tool_call(self.state, call, unasked=unasked)
