"""The agent's file and terminal calls: confined and judged, then done by the client or by us."""

from pathlib import Path
from typing import Any

from agenthost.gateway import asking
from agenthost.gateway.asking import Asking
from agenthost.gateway.context import Ends
from agenthost.gateway.plain import items, judged, members, text
from agenthost.gateway.watch import Watch
from agenthost.harness.workspace import Workspace
from agenthost.launch.launcher import USE_OWN_MACHINE
from libacp import RpcError, encode
from libacp import schema as s

_Judged = s.ReadTextFileRequest | s.WriteTextFileRequest | s.CreateTerminalRequest
_JUDGED: dict[str, tuple[type[_Judged], str]] = {
    "fs/read_text_file": (s.ReadTextFileRequest, "read"),
    "fs/write_text_file": (s.WriteTextFileRequest, "edit"),
    "terminal/create": (s.CreateTerminalRequest, "execute"),
}
METHODS = (
    *_JUDGED,
    *("terminal/output", "terminal/wait_for_exit", "terminal/kill", "terminal/release"),
)


class Machine:
    def __init__(self, ends: Ends) -> None:
        self._ends = ends
        self._lent = False

    @property
    def own_terminals(self) -> bool:
        # The client's terminals would be outside the sandbox.
        return self._lent or self._ends.launcher.jail is not None

    def offer(self, params: Any) -> Any:
        """The params of `initialize`, with the capabilities that the agent is to see."""
        given = members(members(params).get("clientCapabilities"))
        self._lent = members(given.get("_meta")).get(USE_OWN_MACHINE) is True
        if self._lent:
            given = given | {"fs": {"readTextFile": True, "writeTextFile": True}, "terminal": True}
        full = s.ClientCapabilities(
            fs=s.FileSystemCapabilities(read_text_file=True, write_text_file=True), terminal=True
        )
        before, after = encode(full), encode(self._ends.launcher.offered(full))
        for name, value in after.items():
            if value != before.get(name):
                merged = members(given.get(name)) | value if type(value) is dict else value
                given = given | {name: merged}
        return params | {"clientCapabilities": given} if given and type(params) is dict else params

    async def serve(self, watch: Watch, method: str, params: Any) -> Any:
        if self._ends.launcher.agent.config.url:
            raise RpcError(s.ErrorCode.METHOD_NOT_FOUND, "Method not found", {"method": method})
        if method in _JUDGED:
            return await self._judge(watch, method, params)
        if self.own_terminals:
            return await _use_terminal(watch.workspace, method, text(params, "terminalId"))
        return await self._ends.client.forward(method, params)

    def show_terminals(self, watch: Watch, update: dict[str, Any]) -> None:
        """The client knows no terminal of ours, so one in a tool call becomes its output so far."""
        content = items(update.get("content"))
        for index, block in enumerate(content):
            if text(block, "type") == "terminal":
                try:
                    output = watch.workspace.terminals.get(text(block, "terminalId")).output()
                except RpcError:
                    continue
                shown = {"type": "text", "text": output.output}
                content[index] = {"type": "content", "content": shown}

    async def _judge(self, watch: Watch, method: str, params: Any) -> Any:
        model, kind = _JUDGED[method]
        request = judged(model, params)
        asking.current.set(asked := Asking(self._ends.client, watch.state.id))
        try:
            if self.own_terminals if kind == "execute" else self._lent:
                result = await _do(watch.workspace, request)
            else:
                request = await _admit(watch, request)
                # As it was judged: a member that could not be read is left out.
                result = await self._ends.client.forward(method, encode(request))
        except RpcError:
            await asked.finish("failed")
            raise
        await asked.finish("completed")
        return result


async def _admit(watch: Watch, request: _Judged) -> _Judged:
    """The request, with a relative path spelt out: the client might take it from elsewhere."""
    workspace, member = watch.workspace, "path"
    if isinstance(request, s.ReadTextFileRequest):
        await workspace.admit_read(request)
    elif isinstance(request, s.WriteTextFileRequest):
        await workspace.admit_write(request)
    else:
        await workspace.admit_terminal(request)
        member = "cwd"
    named = getattr(request, member)
    if named and not Path(named).is_absolute():
        return request.model_copy(update={member: str(watch.state.folders.cwd / named)})
    return request


async def _do(workspace: Workspace, request: _Judged) -> Any:
    if isinstance(request, s.ReadTextFileRequest):
        return await workspace.read(request)
    if isinstance(request, s.WriteTextFileRequest):
        return await workspace.write(request)
    return await workspace.create_terminal(request)


async def _use_terminal(workspace: Workspace, method: str, terminal_id: str) -> Any:
    terminal = workspace.terminals.get(terminal_id)
    match method:
        case "terminal/output":
            return terminal.output()
        case "terminal/wait_for_exit":
            return await terminal.wait()
        case "terminal/kill":
            await terminal.kill()
        case _:
            await workspace.terminals.release(terminal_id)
    return {}
