"""The sessions of one relayed connection: opening them, finding them, and their updates."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint

from agenthost.gateway.audit import Trail
from agenthost.gateway.files_and_terminals import FilesAndTerminals
from agenthost.gateway.mode_switch import ModeSwitch
from agenthost.gateway.raw_json import items, members, refused, text
from agenthost.gateway.relayed_session import RelayedSession
from agenthost.gateway.roots import Roots, session_folders
from agenthost.gateway.upstream import Upstream
from agenthost.guard.guard import Guard
from agenthost.guard.stages import Step
from agenthost.launch.mcp_servers import mcp_servers
from agenthost.local.folders import Folders
from agenthost.state.session_state import SessionState
from libacp import Conn, InvalidMessage, RpcError, current_request, decode, encode
from libacp import schema as s

OPENING = ("session/new", "session/load", "session/resume", "session/fork")

_CONTINUING = ("session/load", "session/resume")
_TOOL_UPDATES = ("tool_call", "tool_call_update")
_GUARDED = {*_TOOL_UPDATES, "current_mode_update", "config_option_update", "subagent_update"}
_MAX_LIST_PAGES = 1000


class RelayedSessions:
    """Keeps a `RelayedSession` for each session that the client or the agent names."""

    def __init__(
        self,
        client: Conn,
        agent: Upstream,
        trail: Trail,
        tasks: TaskGroup,
        roots: Roots,
        local: FilesAndTerminals,
    ) -> None:
        self._client = client
        self._agent = agent
        self._trail = trail
        self._tasks = tasks
        self._roots = roots
        self._local = local
        self._base = Path(agent.launch.agent.config.cwd or ".").absolute()
        self._switches: dict[str, ModeSwitch] = {}
        self._loading: list[str] = []
        self._unnamed: list[RelayedSession] = []
        """Sessions awaiting the answer that gives their id. The agent may use that id earlier."""
        self.open: dict[str, RelayedSession] = {}
        self.agent_can = s.AgentCapabilities()

    def find(self, params: Any) -> RelayedSession | None:
        """The named session. An unknown id names the one being created, if there is just one."""
        session = self.open.get(text(params, "sessionId"))
        if session is None and len(self._unnamed) == 1:
            session = self._unnamed[0]
            session.state.rename(text(params, "sessionId"))
        return session

    def find_or_stand_in(self, params: Any) -> RelayedSession:
        """Find the session, or create one for an unknown id so that the policy still applies."""
        folders = Folders(*self._agent.launch.site.folders or [self._base])
        return self.find(params) or self._new(text(params, "sessionId"), folders)

    def acting(self, params: Any) -> RelayedSession | None:
        """The session in which the agent is acting.

        Sub-agents use ids that the client never opened. If exactly one turn is running, an unknown
        id is taken for a sub-agent of that turn.
        """
        if session := self.find(params):
            return session
        running = [session for session in self.open.values() if session.in_turn]
        if len(running) != 1:
            return None
        self._adopt(running[0], text(params, "sessionId"))
        return self.find(params)

    def require(self, params: Any) -> RelayedSession:
        if session := self.acting(params):
            return session
        raise _not_open(text(params, "sessionId"))

    def require_opened(self, params: Any) -> None:
        """Refuse a request unless its session is fully open. Until then its mode is not set."""
        session_id = text(params, "sessionId")
        if session_id not in self.open or session_id in self._loading:
            raise _not_open(session_id)

    async def start(self, method: str, params: Any) -> Any:
        session_id, continuing = text(params, "sessionId"), method in _CONTINUING
        if method != "session/new":
            await self.check_inside(session_id)
        earlier = self.open.get(session_id) if continuing else None
        session = self._new(session_id, session_folders(params, self._base))
        self._agent.launch.check_folder(session.state.folders.cwd)
        # When an open session is loaded again, keep its guard if its folders are unchanged or a
        # turn is running. A new guard would mistake that turn's tool calls for replayed history.
        if earlier and (
            earlier.in_turn or earlier.state.folders.roots == session.state.folders.roots
        ):
            session = earlier
        if method != "session/new":
            # Some agents go on replaying after they answer, so treat every update as history until
            # the next prompt.
            session.guard.step(Step.LOAD)
        if continuing:
            self.open[session_id] = session
            self._loading.append(session_id)
        else:
            self._unnamed.append(session)
        try:
            result = await self._agent.forward(method, self._with_mcp_servers(params))
            if not continuing:
                session_id = text(result, "sessionId")
                session.state.rename(session_id)
                self.open[session_id] = session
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
                self._unnamed.remove(session)
        result = {} if result is None else result
        session.state.settings.take_result(result)
        await self._set_mode(session, members(result))
        return result

    async def settled(self, params: Any) -> None:
        """Wait until a mode switch has sent its held updates, so that no answer overtakes them."""
        if switch := self._switches.get(text(params, "sessionId")):
            await switch.over.wait()

    async def follow_requests(self, params: Any) -> None:
        """Keep a notification, such as a cancel, behind the requests that wait in `settled`."""
        switch = self._switches.get(text(params, "sessionId"))
        # Wait only once the agent has confirmed the mode. Waiting stops us reading from the client,
        # and until then the agent may need an answer that is behind this notification.
        if switch and switch.answered:
            await switch.over.wait()
            await checkpoint()

    async def list_inside(self, params: Any) -> Any:
        result = await self._agent.forward("session/list", params)
        if self._roots.confining and "sessions" in members(result):
            result["sessions"] = list(filter(self._roots.hold, items(result["sessions"])))
        return result

    async def check_inside(self, session_id: str) -> None:
        """Refuse a saved session that the agent lists outside the roots.

        Checking the request's `cwd` is not enough, since the id may belong to a session elsewhere.
        """
        if self._roots.confining and not session_id:
            raise refused("The request needs a sessionId")
        can_list = self.agent_can.session_capabilities.list
        if not self._roots.confining or session_id in self.open or can_list is None:
            return
        params: dict[str, Any] = {}
        for _ in range(_MAX_LIST_PAGES):
            page = members(await self._agent.forward("session/list", params))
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
        if session := self.open.get(text(params, "sessionId")):
            session.guard.step(Step.CANCEL)
        result = await self._agent.forward(method, params)
        if session := self.open.pop(text(params, "sessionId"), None):
            session.guard.step(Step.CLOSE)
            current_request().after_response(session.callbacks.terminals.release_all)
        return result

    async def update(self, params: Any) -> None:
        kind = text(members(params).get("update"), "sessionUpdate")
        find = self.acting if kind in _TOOL_UPDATES else self.find
        session = find(params) if kind in _GUARDED else None
        unasked = None
        if session is not None:
            if kind in _TOOL_UPDATES and self._local.own_terminals:
                self._local.show_terminals(session, params["update"])
            with suppress(InvalidMessage):
                update = decode(s.SessionNotification, params).update
                unasked = session.take(update)
                if isinstance(update, s.SubagentUpdate):
                    self._adopt(session, update.session_id)
        switch = self._switches and self._switches.get(text(params, "sessionId"))
        if switch and not switch.over.is_set():
            await switch.hold(params, kind)
        else:
            await self._client.notify("session/update", params)
        if session and unasked and unasked.stops_turn:
            await session.stop_for(unasked.call)

    def _new(self, session_id: str, folders: Folders) -> RelayedSession:
        launch, sandbox = self._agent.launch, self._agent.sandbox
        state = SessionState(session_id, folders, launch.mcp_server_names)
        guard = Guard(
            state,
            launch.policy,
            profile=launch.profile,
            own_folders=launch.own_folders,
            limits=sandbox.mounts if sandbox else None,
            chosen_mode_approves=True,
        )
        return RelayedSession(guard, self._client, self._agent, self._trail, self._tasks)

    def _adopt(self, parent: RelayedSession, session_id: str) -> None:
        if session_id not in self.open:
            guard = parent.guard.for_subagent(session_id)
            self.open[session_id] = RelayedSession(
                guard, self._client, self._agent, self._trail, self._tasks, parent
            )

    def _with_mcp_servers(self, params: Any) -> Any:
        """The agent's declared servers, beside the client's."""
        given = items(members(params).get("mcpServers"))
        taken = {text(server, "name") for server in given}
        declared = mcp_servers(self._agent.launch, self.agent_can.mcp_capabilities)
        added = [encode(server) for server in declared if server.name not in taken]
        return members(params) | {"mcpServers": given + added} if added else params

    async def _set_mode(self, session: RelayedSession, result: dict[str, Any]) -> None:
        settings, session_id = session.state.settings, session.state.id
        if session.guard.mode_approved:
            return
        mode = self._agent.launch.opening_mode(settings.mode, settings.modes)
        if mode is None or mode == settings.mode:
            return
        switch = self._switches[session_id] = ModeSwitch(
            self._client, self._agent, settings, result
        )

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
