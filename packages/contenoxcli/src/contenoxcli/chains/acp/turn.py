"""One turn of a chain: sends the engine's progress as ACP updates and requests, and saves it."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from uuid import uuid4

import anyio
import anyio.to_thread

from contenoxcli.chains.acp.replay_log import ReplayLog
from contenoxcli.chains.acp.session import ChainSession
from contenoxcli.chains.engine import run_chain
from contenoxcli.chains.errors import ChainError, TaskFailed, TurnStopped
from contenoxcli.chains.interface import Action, McpTool, Progress, Prompt, TaskOutput, Workspace
from contenoxcli.chains.store import Memory, SavedTurn, new_turn_name
from libacp import AcpError, ProtocolViolation, RpcError, background_tasks
from libacp import schema as s
from libacp.masking import mask_values

_TITLE_WIDTH = 80
_LAST_WORDS_SECONDS = 0.2
_MOST_SECONDS_UNSAVED = 15

Delegate = Callable[["ChainTurn", str, Prompt, TaskOutput], Awaitable[None]]


async def take_turn(
    session: ChainSession, prompt: Prompt, blocks: Sequence[s.ContentBlock], delegate: Delegate
) -> s.StopReason:
    with anyio.CancelScope() as scope:
        session.turns.add(scope)
        try:
            async with session.busy:
                await ChainTurn(session, delegate).run(prompt, blocks)
            return "end_turn"
        except TurnStopped as stop:
            return stop.reason
        finally:
            session.turns.discard(scope)
    return "cancelled"


class ChainTurn:
    """The engine's `ChainIO` for one prompt."""

    def __init__(self, session: ChainSession, delegate: Delegate) -> None:
        self.session = session
        self._delegate = delegate
        self._name = new_turn_name()
        self._replay = ReplayLog()
        self._open_calls: dict[str, None] = {}
        self._plan: Sequence[tuple[str, Progress]] = ()
        self._message_id = str(uuid4())
        self._line_open = False
        self._separator = ""
        self.cut_short = False

    async def run(self, prompt: Prompt, blocks: Sequence[s.ContentBlock]) -> None:
        summary, user_message = self.session.summary, str(uuid4())
        for block in blocks:
            self._replay.add(s.UserMessageChunk(content=block, message_id=user_message))
        words = mask_values(prompt.text, self.session.secrets)[: 4 * _TITLE_WIDTH].split()
        if summary.title is None and (title := " ".join(words)):
            summary.title = title if len(title) <= _TITLE_WIDTH else title[: _TITLE_WIDTH - 1] + "…"
            await self.send(s.SessionInfoUpdate(title=summary.title))
        try:
            async with background_tasks() as tasks:
                tasks.start_soon(self._keep_saving)
                await run_chain(self.session.service.chain, prompt, self)
        except BaseException:
            self.cut_short = True
            with anyio.move_on_after(_LAST_WORDS_SECONDS, shield=True), suppress(AcpError):
                await self._leave_nothing_running()
            raise
        finally:
            await self._save()

    async def _keep_saving(self) -> None:
        """Save periodically, so that a kill loses little of a long turn.

        Errors are ignored here, since the save at the end of the turn reports them.
        """
        pause = 1
        while True:
            await anyio.sleep(pause)
            pause = min(2 * pause, _MOST_SECONDS_UNSAVED)
            with suppress(ChainError):
                await self._save()

    async def _save(self) -> None:
        session, turn = self.session, SavedTurn(updates=self._replay.updates())
        session.summary.updated_at = datetime.now(UTC)
        # Copied, because the turn goes on while the thread writes.
        memory, secrets = Memory(**dict(session.memory)), set(session.secrets)

        def write() -> None:
            store = session.service.store
            store.save_turn(session.id, self._name, turn, secrets)
            if memory.conversations or memory.worker_sessions:
                store.save_memory(session.id, memory, secrets)
            store.save_summary(session.summary)

        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(write)

    async def _leave_nothing_running(self) -> None:
        """After an early end, update the tool calls and plan entries that still show as running."""
        await self._fail_calls(list(self._open_calls))
        if any(status == "in_progress" for _, status in self._plan):
            await self.show_plan(
                [(text, "pending" if now == "in_progress" else now) for text, now in self._plan]
            )

    async def _fail_calls(self, ids: list[str]) -> None:
        for call_id in reversed(ids):
            await self.send(s.ToolCallProgress(tool_call_id=call_id, status="failed"))

    async def send(self, update: s.SessionUpdate) -> None:
        self._replay.add(update)
        if isinstance(update, s.ToolCall | s.ToolCallProgress):
            if update.status in ("completed", "failed"):
                self._open_calls.pop(update.tool_call_id, None)
            elif isinstance(update, s.ToolCall):
                self._open_calls[update.tool_call_id] = None
        await self.session.send(update)

    async def report_failure(self, attempt: str, reason: str) -> None:
        await self.begin(action := Action(attempt, "think"))
        await self.finish(action, reason, failed=True)

    async def show_inner_plan(self, inner: Sequence[s.PlanEntry]) -> None:
        """Send the plan, with a delegated agent's entries after the running step.

        They are merged because each plan update replaces the client's whole plan.
        """
        entries = [] if self._plan else list(inner)
        for text, status in self._plan:
            entries.append(s.PlanEntry(content=text, priority="medium", status=status))
            entries += inner if status == "in_progress" else ()
        await self.send(s.Plan(entries=entries))

    # What the engine calls: see `ChainIO`.

    @cached_property
    def workspace(self) -> Workspace:
        from contenoxcli.chains.acp.workspace import SessionWorkspace

        return SessionWorkspace(self.session)

    @property
    def conversations(self) -> dict[str, Any]:
        return self.session.memory.conversations

    def new_paragraph(self) -> None:
        self._message_id = str(uuid4())
        self._separator = "\n\n" if self._line_open else ""

    async def say(self, text: str) -> None:
        if text:
            content = s.TextContent(text=self._separator + text)
            self._separator, self._line_open = "", not text.endswith("\n")
            await self.send(s.AgentMessageChunk(content=content, message_id=self._message_id))

    async def think(self, text: str) -> None:
        if text:
            await self.send(s.AgentThoughtChunk(content=s.TextContent(text=text)))

    async def show_plan(self, entries: Sequence[tuple[str, Progress]]) -> None:
        self._plan = entries
        await self.show_inner_plan(())

    async def show_usage(self, used: int, size: int) -> None:
        await self.send(s.UsageUpdate(used=used, size=size))

    async def begin(self, action: Action) -> bool:
        fields = _fields(action)
        if self.session.service.auto or not action.needs_permission:
            await self.send(s.ToolCall(**fields, status="in_progress"))
            return True
        await self.send(s.ToolCall(**fields, status="pending"))
        if not await self._is_approved(s.ToolCallUpdate(**fields)):
            await self.finish(action, "Denied.", failed=True)
            return False
        await self.send(s.ToolCallProgress(tool_call_id=action.id, status="in_progress"))
        return True

    async def _is_approved(self, call: s.ToolCallUpdate) -> bool:
        options = [
            s.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
            s.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
        ]
        request = s.RequestPermissionRequest(
            session_id=self.session.id, tool_call=call, options=options
        )
        try:
            outcome = (await self.session.client.request_permission(request)).outcome
        except (RpcError, ProtocolViolation):
            return False
        if isinstance(outcome, s.CancelledPermissionOutcome):
            raise TurnStopped("cancelled")
        return isinstance(outcome, s.SelectedPermissionOutcome) and outcome.option_id == "allow"

    async def finish(self, action: Action, output: str, *, failed: bool = False) -> None:
        if failed:
            calls = list(self._open_calls)
            await self._fail_calls(calls[calls.index(action.id) + 1 :])
        fields: dict[str, Any] = {"status": "failed" if failed else "completed"}
        if output and (failed or not action.edit):
            fields["content"] = [s.Content(content=s.TextContent(text=output))]
        await self.send(s.ToolCallProgress(tool_call_id=action.id, **fields))

    async def delegate(self, agent: str, prompt: Prompt, output: TaskOutput) -> None:
        await self._delegate(self, agent, prompt, output)

    async def mcp_tools(self) -> Sequence[McpTool]:
        """A server that is down is shown as a failed call, and the model works without it."""
        tools = []
        for name, held in self.session.mcp_connections:
            try:
                tools += await held.get()
            except (TaskFailed, AcpError) as error:
                await self.report_failure(f"Connect to the MCP server {name}", str(error))
        return tools


def _fields(action: Action) -> dict[str, Any]:
    fields: dict[str, Any] = {"tool_call_id": action.id, "title": action.title, "kind": action.kind}
    if action.arguments is not None:
        fields["raw_input"] = dict(action.arguments)
    if action.path:
        fields["locations"] = [s.ToolCallLocation(path=str(action.path))]
    if edit := action.edit:
        fields["content"] = [s.Diff(path=str(action.path), old_text=edit.old, new_text=edit.new)]
    return fields
