"""The client of a delegated agent. It forwards updates and requests to the chain's own client."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agenthost import HostError, Session
from agenthost.harness import Folders
from agenthost.toolkit import ClientOffer, Reply
from contenoxcli.chains.acp.relayed_calls import RelayedCalls, strictly
from contenoxcli.chains.acp.session import ChainSession
from contenoxcli.chains.acp.turn import ChainTurn
from contenoxcli.chains.interface import TaskOutput
from libacp import Client, RpcError, Unsupported
from libacp import schema as s


@dataclass
class _Step:
    turn: ChainTurn
    output: TaskOutput
    calls: RelayedCalls
    reply: Reply = field(default_factory=partial(Reply, collect=False))
    running: bool = True


class DelegateClient(Client):
    def __init__(self, session: ChainSession) -> None:
        self._session = session
        self._client = session.client
        self._offer = ClientOffer(session.client.capabilities)
        self._folders = Folders(session.summary.cwd, *session.summary.additional_directories)
        self._terminals: set[str] = set()
        self._step: _Step | None = None
        self.client_cancelled = False

    @property
    def capabilities(self) -> s.ClientCapabilities:
        can = self._client.capabilities
        return s.ClientCapabilities(fs=can.fs, terminal=can.terminal, elicitation=can.elicitation)

    @asynccontextmanager
    async def relaying_to(
        self, turn: ChainTurn, output: TaskOutput, theirs: Session
    ) -> AsyncIterator[None]:
        """Forward the agent's messages into `turn` for one step.

        Some agents send text just after they answer the prompt, so updates are still forwarded
        after the block, unless it raised.
        """
        step = self._step = _Step(turn, output, RelayedCalls(theirs, self._terminals))
        self.client_cancelled = False
        try:
            yield
        except BaseException:
            self._step = None
            await self.release_terminals()
            raise
        finally:
            step.running = False

    async def release_terminals(self) -> None:
        terminals = list(self._terminals)
        self._terminals.clear()
        await self._session.terminals.release(*terminals)

    async def session_update(self, notification: s.SessionNotification) -> None:
        """Forward an update, except for the agent's modes, commands and title.

        Those describe its own session, not the chain's.
        """
        step, update = self._step, notification.update
        if step is None or step.turn.cut_short:
            return
        match update:
            case s.AgentMessageChunk(content=s.TextContent(text=said)):
                text = step.reply.add(said, update.message_id)
                step.output.add(text)
                await step.turn.say(text)
            case s.ToolCall() | s.ToolCallProgress():
                if step.calls.id_of(update.tool_call_id) is None:
                    step.reply.break_off()
                await step.turn.send(step.calls.restate(update))
            case s.Plan() if step.running:
                entries = (strictly(s.PlanEntry, entry) for entry in update.entries)
                await step.turn.show_inner_plan(list(filter(None, entries)))
            case s.AgentMessageChunk() | s.AgentThoughtChunk() | s.UsageUpdate():
                if valid := strictly(type(update), update):
                    await step.turn.send(valid)

    async def request_permission(
        self, request: s.RequestPermissionRequest
    ) -> s.RequestPermissionResponse:
        step, call = self._step, request.tool_call
        if step is None or not step.running:
            return s.RequestPermissionResponse(outcome=s.CancelledPermissionOutcome())
        if step.calls.needs_announcing(call.tool_call_id):
            await step.turn.send(step.calls.restate(call))
        options = (strictly(s.PermissionOption, option) for option in request.options)
        response = await self._client.request_permission(
            s.RequestPermissionRequest(
                session_id=self._session.id,
                tool_call=s.ToolCallUpdate(**step.calls.fields(call)),
                options=list(filter(None, options)),
            )
        )
        self.client_cancelled |= isinstance(response.outcome, s.CancelledPermissionOutcome)
        return response

    async def read_text_file(self, request: s.ReadTextFileRequest) -> s.ReadTextFileResponse:
        self._offer.require("fs/read_text_file")
        path = self._confine(request.path)
        return await self._client.read_text_file(self._ours(request, path=path))

    async def write_text_file(self, request: s.WriteTextFileRequest) -> s.WriteTextFileResponse:
        self._offer.require("fs/write_text_file")
        self._running_step()
        path = self._confine(request.path)
        return await self._client.write_text_file(self._ours(request, path=path))

    async def create_terminal(self, request: s.CreateTerminalRequest) -> s.CreateTerminalResponse:
        self._offer.require("terminal/create")
        self._running_step()
        cwd = self._confine(request.cwd or ".")
        terminal = await self._session.terminals.create(self._ours(request, cwd=cwd))
        self._terminals.add(terminal)
        return s.CreateTerminalResponse(terminal_id=terminal)

    async def terminal_output(self, request: s.TerminalOutputRequest) -> s.TerminalOutputResponse:
        return await self._client.terminal_output(self._on_its_terminal(request))

    async def wait_for_terminal_exit(
        self, request: s.WaitForTerminalExitRequest
    ) -> s.WaitForTerminalExitResponse:
        return await self._client.wait_for_terminal_exit(self._on_its_terminal(request))

    async def kill_terminal(self, request: s.KillTerminalRequest) -> s.KillTerminalResponse:
        return await self._client.kill_terminal(self._on_its_terminal(request))

    async def release_terminal(
        self, request: s.ReleaseTerminalRequest
    ) -> s.ReleaseTerminalResponse:
        self._on_its_terminal(request)
        self._terminals.remove(request.terminal_id)
        await self._session.terminals.release(request.terminal_id)
        return s.ReleaseTerminalResponse()

    async def create_elicitation(
        self, request: s.CreateElicitationRequest
    ) -> s.CreateElicitationResponse:
        self._offer.require("elicitation/create")
        call = self._running_step().calls.id_of(request.tool_call_id or "")
        try:
            return await self._client.create_elicitation(self._ours(request, tool_call_id=call))
        except Unsupported as error:  # The client has the method, but not this mode.
            raise RpcError(s.ErrorCode.INVALID_PARAMS, str(error)) from error

    async def complete_elicitation(self, notification: s.CompleteElicitationNotification) -> None:
        if getattr(self.capabilities.elicitation, "url", None):
            await self._client.complete_elicitation(notification)

    def _running_step(self) -> _Step:
        if self._step is None or not self._step.running:
            raise RpcError(s.ErrorCode.INVALID_REQUEST, "No turn is running")
        return self._step

    def _confine(self, path: str) -> str:
        try:
            return str(self._folders.confine(path))
        except HostError as error:
            raise RpcError(s.ErrorCode.INVALID_PARAMS, str(error)) from error

    def _on_its_terminal(self, request: Any) -> Any:
        self._offer.require("terminal/output")  # One capability stands for every such method.
        if request.terminal_id not in self._terminals:
            raise RpcError(s.ErrorCode.INVALID_PARAMS, "No such terminal")
        return self._ours(request)

    def _ours(self, request: Any, **changes: Any) -> Any:
        """The request with the chain's session id in place of the agent's."""
        if ours := strictly(type(request), request, session_id=self._session.id, **changes):
            return ours
        raise RpcError(s.ErrorCode.INVALID_PARAMS, "The request is not valid ACP")
