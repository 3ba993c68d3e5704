"""The sessions of one relayed connection: opening them, finding them, and their updates."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from anyio.lowlevel import checkpoint

from agenthost.gateway.context import Ends
from agenthost.gateway.machine import Machine
from agenthost.gateway.modes import Switch, take_settings
from agenthost.gateway.plain import items, members, refused, text
from agenthost.gateway.roots import Roots, session_folders
from agenthost.gateway.watch import Watch
from agenthost.harness.files import Folders
from agenthost.policy import Action
from agenthost.session.mcp import mcp_servers
from agenthost.session.turn import Permission
from libacp import InvalidMessage, RpcError, current_request, decode, encode
from libacp import schema as s

OPENING = ("session/new", "session/load", "session/resume", "session/fork")

_CONTINUING = ("session/load", "session/resume")
_TOOL_UPDATES = ("tool_call", "tool_call_update")
_WATCHED = {*_TOOL_UPDATES, "current_mode_update", "config_option_update", "subagent_update"}
_MAX_LIST_PAGES = 1000


class Sessions:
    def __init__(self, ends: Ends, roots: Roots, machine: Machine, mode: str | None) -> None:
        self._ends = ends
        self._roots = roots
        self._machine = machine
        self._mode = mode
        self._base = Path(ends.launcher.agent.config.cwd or ".").absolute()
        self._switches: dict[str, Switch] = {}
        self._loading: list[str] = []
        self._unnamed: list[Watch] = []
        """Sessions that are being made. The agent may use an id before it has told us of it."""
        self.open: dict[str, Watch] = {}
        self.agent_can = s.AgentCapabilities()

    def find(self, params: Any) -> Watch | None:
        watch = self.open.get(text(params, "sessionId"))
        if watch is None and len(self._unnamed) == 1:
            watch = self._unnamed[0]
            watch.state.id = text(params, "sessionId")
        return watch

    def find_or_stand_in(self, params: Any) -> Watch:
        """The policy holds in a session that we never saw open, too."""
        folders = Folders(*self._ends.launcher.folders or [self._base])
        return self.find(params) or Watch(self._ends, text(params, "sessionId"), folders)

    def require(self, params: Any) -> Watch:
        if watch := self.find(params):
            return watch
        raise _not_open(text(params, "sessionId"))

    def require_opened(self, params: Any) -> None:
        """A session that is still being made or loaded will not do: its mode is not yet set."""
        session_id = text(params, "sessionId")
        if session_id not in self.open or session_id in self._loading:
            raise _not_open(session_id)

    async def start(self, method: str, params: Any) -> Any:
        session_id, continuing = text(params, "sessionId"), method in _CONTINUING
        if method != "session/new":
            await self.check_inside(session_id)
        earlier = self.open.get(session_id) if continuing else None
        watch = Watch(self._ends, session_id, session_folders(params, self._base))
        self._ends.launcher.check_folder(watch.state.folders.cwd)
        # A fresh watch would take the tool calls of a running turn for history.
        if earlier and (
            earlier.in_turn or earlier.state.folders.roots == watch.state.folders.roots
        ):
            watch = earlier
        watch.replaying = method != "session/new" and not watch.in_turn
        if continuing:
            self.open[session_id] = watch
            self._loading.append(session_id)
        else:
            self._unnamed.append(watch)
        try:
            result = await self._ends.agent.forward(method, self._with_mcp_servers(params))
            if not continuing:
                session_id = text(result, "sessionId")
                watch.state.rename(session_id)
                self.open[session_id] = watch
        except BaseException:
            if earlier:
                self.open[session_id] = earlier
            elif continuing:
                self.open.pop(session_id, None)
            raise
        finally:
            if continuing:
                self._loading.remove(session_id)
            else:
                self._unnamed.remove(watch)
        result = {} if result is None else result
        take_settings(watch.state.settings, result)
        await self._set_mode(watch, members(result))
        return result

    async def settled(self, params: Any) -> None:
        """Wait for the updates that were held back, which a later answer must not overtake."""
        if switch := self._switches.get(text(params, "sessionId")):
            await switch.over.wait()

    async def follow_requests(self, params: Any) -> None:
        """Keep a notification, such as a cancel, behind the requests that wait in `settled`."""
        switch = self._switches.get(text(params, "sessionId"))
        # Before that, the agent may need an answer that is queued behind this notification.
        if switch and switch.answered:
            await switch.over.wait()
            await checkpoint()

    async def list_inside(self, params: Any) -> Any:
        result = await self._ends.agent.forward("session/list", params)
        if self._roots.confining and "sessions" in members(result):
            result["sessions"] = list(filter(self._roots.hold, items(result["sessions"])))
        return result

    async def check_inside(self, session_id: str) -> None:
        """An id may belong to a session elsewhere, whichever folder the request names."""
        if self._roots.confining and not session_id:
            raise refused("The request needs a sessionId")
        can_list = self.agent_can.session_capabilities.list
        if not self._roots.confining or session_id in self.open or can_list is None:
            return
        params: dict[str, Any] = {}
        for _ in range(_MAX_LIST_PAGES):
            page = members(await self._ends.agent.forward("session/list", params))
            for listed in items(page.get("sessions")):
                if text(listed, "sessionId") == session_id:
                    if not self._roots.hold(listed):
                        raise refused(f"The session {session_id:.200} is outside the roots")
                    return
            if not text(page, "nextCursor"):
                return
            params = {"cursor": page["nextCursor"]}
        raise refused(f"The agent lists more than {_MAX_LIST_PAGES} pages of sessions")

    async def end(self, method: str, params: Any) -> Any:
        if watch := self.open.get(text(params, "sessionId")):
            watch.note_cancel()
        result = await self._ends.agent.forward(method, params)
        if watch := self.open.pop(text(params, "sessionId"), None):
            current_request().after_response(watch.workspace.terminals.release_all)
        return result

    async def change_setting(self, method: str, params: Any) -> Any:
        """A mode that the client chooses stands, unless the policy denies `switch_mode`."""
        watch, launcher = self.find_or_stand_in(params), self._ends.launcher
        settings = watch.state.settings
        # What is not text reads as "", and is taken for a mode that does not ask.
        mode = None
        if method == "session/set_mode":
            mode = text(params, "modeId")
        elif text(params, "configId") in ("", "mode", settings.mode_option_id):
            mode = text(params, "value")
        loosens = mode is not None and mode != settings.mode and not launcher.asks_in(mode)
        if loosens:
            verdict = launcher.policy.judge(Action("switch_mode"), watch.state.folders.cwd)
            title = f"Switch to the mode {mode!r:.200}"
            if verdict.decision == "deny":
                watch.record(Permission(title, "switch_mode", "denied", verdict.reason))
                raise RpcError(s.ErrorCode.INTERNAL_ERROR, f"Permission denied: {verdict.reason}")
            watch.record(Permission(title, "switch_mode", "allowed", "the user chose it"), "client")
        result = await self._ends.agent.forward(method, params)
        if mode and mode != settings.mode:
            watch.mode_chosen, settings.mode = loosens, mode
        take_settings(settings, result)
        return result

    async def update(self, params: Any) -> None:
        kind = text(members(params).get("update"), "sessionUpdate")
        watch = self.find(params) if kind in _WATCHED else None
        offence = None
        if watch is not None:
            if kind in _TOOL_UPDATES and self._machine.own_terminals:
                self._machine.show_terminals(watch, params["update"])
            with suppress(InvalidMessage):
                update = decode(s.SessionNotification, params).update
                offence = watch.take(update)
                if isinstance(update, s.SubagentUpdate):
                    self._adopt(watch, update.session_id)
        switch = self._switches and self._switches.get(text(params, "sessionId"))
        if switch and not switch.over.is_set():
            await switch.hold(params, kind)
        else:
            await self._ends.client.notify("session/update", params)
        if watch and offence:
            await watch.stop_for(offence)

    def _adopt(self, parent: Watch, session_id: str) -> None:
        if session_id not in self.open:
            child = self.open[session_id] = Watch(self._ends, session_id, parent.state.folders)
            child.parent, child.replaying = parent.parent or parent, parent.replaying

    def _with_mcp_servers(self, params: Any) -> Any:
        """The agent's declared servers, beside the client's."""
        given = items(members(params).get("mcpServers"))
        taken = {text(server, "name") for server in given}
        declared = mcp_servers(self._ends.launcher, self.agent_can.mcp_capabilities)
        added = [encode(server) for server in declared if server.name not in taken]
        return members(params) | {"mcpServers": given + added} if added else params

    async def _set_mode(self, watch: Watch, result: dict[str, Any]) -> None:
        settings, session_id = watch.state.settings, watch.state.id
        if watch.mode_chosen:
            return
        mode = self._mode or self._ends.launcher.asking_mode(settings.mode, settings.modes)
        if mode is None or mode == settings.mode:
            return
        switch = self._switches[session_id] = Switch(self._ends, settings, result)

        async def release() -> None:
            await switch.release()
            self._switches.pop(session_id, None)

        try:
            await switch.to(mode)
        except BaseException:
            self.open.pop(session_id, None)
            self._switches.pop(session_id, None)
            switch.over.set()
            raise
        current_request().after_response(release)


def _not_open(session_id: str) -> RpcError:
    return refused(f"No open session has the id {session_id:.200}")
