"""The agent's file and terminal calls: confined and judged, then done by the client or by us."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from agenthost.gateway.client_offer import ClientOffer
from agenthost.gateway.client_question import ClientQuestion
from agenthost.gateway.raw_json import items, judged, members, text
from agenthost.gateway.relayed_session import RelayedSession
from agenthost.gateway.upstream import Upstream
from agenthost.guard.local_calls import LocalCall
from agenthost.launch.launch import USE_OWN_MACHINE
from agenthost.local.terminals import Terminals
from agenthost.session.callbacks import Asker, Callbacks
from libacp import Conn, RpcError, encode
from libacp import schema as s

_JUDGED: dict[str, type[LocalCall]] = {
    "fs/read_text_file": s.ReadTextFileRequest,
    "fs/write_text_file": s.WriteTextFileRequest,
    "terminal/create": s.CreateTerminalRequest,
}
METHODS = (
    *_JUDGED,
    *("terminal/output", "terminal/wait_for_exit", "terminal/kill", "terminal/release"),
)


class FilesAndTerminals:
    """Serves the `METHODS` for one connection, and decides which side carries each call out."""

    def __init__(self, client: Conn, offered: ClientOffer, agent: Upstream) -> None:
        self._client = client
        self._offered = offered
        self._agent = agent
        # Whether the client asked for all file and terminal calls to be done on this machine, as a
        # client on another machine normally must.
        self._use_own_machine = False

    @property
    def own_terminals(self) -> bool:
        """Whether we run terminals ourselves. With a sandbox we must: the client's are outside."""
        return self._use_own_machine or self._agent.launch.is_sandboxed

    def offer(self, params: Any) -> Any:
        """The params of `initialize`, with the capabilities that the agent is to see."""
        given = members(members(params).get("clientCapabilities"))
        self._use_own_machine = members(given.get("_meta")).get(USE_OWN_MACHINE) is True
        if self._use_own_machine:
            given = given | {"fs": {"readTextFile": True, "writeTextFile": True}, "terminal": True}
        full = s.ClientCapabilities(
            fs=s.FileSystemCapabilities(read_text_file=True, write_text_file=True), terminal=True
        )
        before, after = encode(full), encode(self._agent.launch.offered(full))
        for name, value in after.items():
            if value != before.get(name):
                merged = members(given.get(name)) | value if type(value) is dict else value
                given = given | {name: merged}
        return params | {"clientCapabilities": given} if given and type(params) is dict else params

    async def serve(self, session: RelayedSession, method: str, params: Any) -> Any:
        if self._agent.launch.is_remote:
            raise RpcError(s.ErrorCode.METHOD_NOT_FOUND, "Method not found", {"method": method})
        if not self._is_ours(method):
            self._offered.require(method)
        if method in _JUDGED:
            return await self._judge(session, method, params)
        if self.own_terminals:
            return await _use_terminal(
                session.callbacks.terminals, method, text(params, "terminalId")
            )
        return await self._client.forward(method, params)

    def show_terminals(self, session: RelayedSession, update: dict[str, Any]) -> None:
        """Replace each of our terminals in a tool call with its output so far.

        The client did not create these terminals, so it could not look up their ids.
        """
        content = items(update.get("content"))
        for index, block in enumerate(content):
            if text(block, "type") == "terminal":
                try:
                    output = session.callbacks.terminals.get(text(block, "terminalId")).output()
                except RpcError:
                    continue
                shown = {"type": "text", "text": output.output}
                content[index] = {"type": "content", "content": shown}

    def _is_ours(self, method: str) -> bool:
        """Whether we carry out this call ourselves, rather than the client."""
        return self.own_terminals if method.startswith("terminal/") else self._use_own_machine

    async def _judge(self, session: RelayedSession, method: str, params: Any) -> Any:
        request = judged(_JUDGED[method], params)
        question = ClientQuestion(self._client, session.state.id)
        try:
            if self._is_ours(method):
                result = await _do(session.callbacks, request, question.ask)
            else:
                await session.callbacks.admit(request, question.ask)
                # Forward the decoded request, not the raw params, so that the client cannot act on
                # a member that the policy failed to read.
                result = await self._client.forward(method, _with_absolute_path(request, session))
        except RpcError:
            await question.finish("failed")
            raise
        await question.finish("completed")
        return result


def _with_absolute_path(request: LocalCall, session: RelayedSession) -> dict[str, Any]:
    """The params with any relative path made absolute.

    The client might otherwise resolve it against another folder than the policy did.
    """
    params = encode(request)
    member = "cwd" if isinstance(request, s.CreateTerminalRequest) else "path"
    if params.get(member) and not Path(params[member]).is_absolute():
        params[member] = str(session.state.folders.cwd / params[member])
    return params


async def _do(callbacks: Callbacks, request: LocalCall, ask: Asker) -> Any:
    if isinstance(request, s.ReadTextFileRequest):
        return await callbacks.read(request, ask)
    if isinstance(request, s.WriteTextFileRequest):
        return await callbacks.write(request, ask)
    return await callbacks.create_terminal(request, ask)


async def _use_terminal(terminals: Terminals, method: str, terminal_id: str) -> Any:
    terminal = terminals.get(terminal_id)
    match method:
        case "terminal/output":
            return terminal.output()
        case "terminal/wait_for_exit":
            return await terminal.wait()
        case "terminal/kill":
            await terminal.kill()
        case _:
            await terminals.release(terminal_id)
    return {}
