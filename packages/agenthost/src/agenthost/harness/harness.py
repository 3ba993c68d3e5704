"""The real client role: permissions by policy, files, terminals and elicitation."""

from collections.abc import Awaitable, Callable
from functools import partial
from inspect import isawaitable

from agenthost.harness.grants import Stage
from agenthost.harness.permissions import Ask, Permissions
from agenthost.harness.workspace import Workspace
from agenthost.policy import Policy
from agenthost.session.router import current_router
from agenthost.session.session import Session
from agenthost.session.turn import Permission, ToolCall
from libacp import Client, RpcError
from libacp import schema as s

Elicitation = s.FormElicitation | s.UrlElicitation
Elicit = Callable[
    [Elicitation], s.CreateElicitationResponse | Awaitable[s.CreateElicitationResponse]
]


class Harness(Client):
    """Serves an agent under a policy. One harness may serve many connections at once.

    `ask` is called for what the policy leaves open; without it, that is denied. `elicit` answers
    the agent's forms and links; without it, they are declined. Either may be async.
    Override the `on_` methods to watch.
    """

    def __init__(
        self, policy: Policy | None = None, *, ask: Ask | None = None, elicit: Elicit | None = None
    ) -> None:
        self.policy = policy or Policy()
        self._ask = ask
        self._elicit = elicit

    @property
    def can_ask(self) -> bool:
        return self._ask is not None

    @property
    def capabilities(self) -> s.ClientCapabilities:
        boolean = s.SessionConfigOptionsCapabilities(boolean=s.BooleanConfigOptionCapabilities())
        return s.ClientCapabilities(
            fs=s.FileSystemCapabilities(read_text_file=True, write_text_file=True),
            terminal=True,
            auth=s.AuthCapabilities(terminal=True),
            session=s.ClientSessionCapabilities(config_options=boolean),
            elicitation=s.ElicitationCapabilities(
                form=s.ElicitationFormCapabilities(), url=s.ElicitationUrlCapabilities()
            ),
        )

    async def on_update(self, session: Session, update: s.SessionUpdate) -> None:
        """Called for each update, in order, once the session's state has taken it."""

    def on_permission(self, session: Session, permission: Permission) -> None:
        """Called for each decision."""

    def on_unasked(self, session: Session, call: ToolCall) -> None:
        """Called for each tool call that is added to the turn's `unasked`."""

    async def session_update(self, notification: s.SessionNotification) -> None:
        session, update = current_router.get().find(notification.session_id), notification.update
        if session is None:
            return
        try:
            await self.on_update(session, update)
        finally:
            if type(update) is s.ToolCallProgress or type(update) is s.ToolCall:
                await self._watch(session, session.tool_call(update.tool_call_id))

    async def request_permission(
        self, request: s.RequestPermissionRequest
    ) -> s.RequestPermissionResponse:
        session = current_router.get().require(request.session_id)
        call = session.tool_call(request.tool_call.tool_call_id)
        return await self._workspace_of(session).permissions.answer(call, request.options)

    async def read_text_file(self, request: s.ReadTextFileRequest) -> s.ReadTextFileResponse:
        return await self._workspace(request.session_id).read(request)

    async def write_text_file(self, request: s.WriteTextFileRequest) -> s.WriteTextFileResponse:
        return await self._workspace(request.session_id).write(request)

    async def create_terminal(self, request: s.CreateTerminalRequest) -> s.CreateTerminalResponse:
        return await self._workspace(request.session_id).create_terminal(request)

    async def terminal_output(self, request: s.TerminalOutputRequest) -> s.TerminalOutputResponse:
        return self._workspace(request.session_id).terminals.get(request.terminal_id).output()

    async def wait_for_terminal_exit(
        self, request: s.WaitForTerminalExitRequest
    ) -> s.WaitForTerminalExitResponse:
        return await self._workspace(request.session_id).terminals.get(request.terminal_id).wait()

    async def kill_terminal(self, request: s.KillTerminalRequest) -> s.KillTerminalResponse:
        await self._workspace(request.session_id).terminals.get(request.terminal_id).kill()
        return s.KillTerminalResponse()

    async def release_terminal(
        self, request: s.ReleaseTerminalRequest
    ) -> s.ReleaseTerminalResponse:
        await self._workspace(request.session_id).terminals.release(request.terminal_id)
        return s.ReleaseTerminalResponse()

    async def create_elicitation(
        self, request: s.CreateElicitationRequest
    ) -> s.CreateElicitationResponse:
        if isinstance(request, s.UnknownElicitation):
            raise RpcError(s.ErrorCode.INVALID_PARAMS, f"Unknown elicitation mode {request.mode}")
        if self._elicit is None:
            return s.ElicitationDeclined()
        answer = self._elicit(request)
        return await answer if isawaitable(answer) else answer

    async def _watch(self, session: Session, call: ToolCall) -> None:
        if call.ended and self._workspace_of(session).permissions.grants.settle(call):
            if session.turn.changed_files_unasked:
                await session.cancel()
            self.on_unasked(session, call)

    def _workspace(self, session_id: str) -> Workspace:
        return self._workspace_of(current_router.get().require(session_id))

    def _workspace_of(self, session: Session) -> Workspace:
        if session._workspace is None:
            state, link = session._state, session._link
            decided = partial(self.on_permission, session)
            permissions = Permissions(
                self.policy, state, self._ask, decided, partial(_stage, session)
            )
            session._workspace = Workspace(
                state.folders,
                permissions,
                link.tasks,
                link.launcher.jail,
                session._questions.waiting,
            )
        return session._workspace


def _stage(session: Session) -> Stage:
    if session._cancelled or session.turn.stop_reason == "cancelled":
        return "cancelled"
    return "running" if session._running else "idle"
