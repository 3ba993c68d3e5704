"""`Harness`, the client that programs use or extend. The decisions are made in `guard`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import TYPE_CHECKING, ForwardRef, TypeAlias

from agenthost.guard.questions import Answer, Ask, Question
from agenthost.policy import Policy
from agenthost.session.callbacks import Asker, Callbacks
from agenthost.session.router import current_router
from agenthost.session.session import Session
from agenthost.state.turn import Permission, ToolCall
from libacp import Client, RpcError
from libacp import schema as s

if TYPE_CHECKING:
    Elicitation: TypeAlias = s.FormElicitation | s.UrlElicitation
    _Response: TypeAlias = s.CreateElicitationResponse
else:  # As for `Answer`.
    Elicitation = ForwardRef("s.FormElicitation | s.UrlElicitation", module=__name__)
    _Response = ForwardRef("s.CreateElicitationResponse", module=__name__)

Elicit = Callable[[Elicitation], _Response | Awaitable[_Response]]


class Harness(Client):
    """An ACP client that serves an agent's permission, file and terminal requests under a policy.

    The default policy allows reading, searching and thinking, and needs approval for the rest.
    `ask` is called with a `Question` for each approval, and returns True, False or one of the
    question's options; without it, those actions are denied. `elicit` answers the agent's forms and
    links; without it, they are declined. Either may be async.

    Override the `on_` methods to observe a session. One harness may serve many connections at once.
    """

    _takes_joined_chunks = False
    """Whether chunks of the reply that arrive together may reach `on_update` as one."""

    def __init__(
        self, policy: Policy | None = None, *, ask: Ask | None = None, elicit: Elicit | None = None
    ) -> None:
        self.policy = policy or Policy()
        self._ask = ask
        self._elicit = elicit

    def __repr__(self) -> str:
        return f"<{type(self).__name__} under {self.policy}>"

    @property
    def can_ask(self) -> bool:
        """Whether there is an `ask` callback to get approvals from."""
        return self._ask is not None

    @property
    def capabilities(self) -> s.ClientCapabilities:
        boolean = s.SessionConfigOptionsCapabilities(boolean=s.BooleanConfigOptionCapabilities())
        return s.ClientCapabilities(
            fs=s.FileSystemCapabilities(read_text_file=True, write_text_file=True),
            terminal=True,
            auth=s.AuthCapabilities(terminal=True),
            # The older way to say so. Some agents offer their login only to a client that does.
            meta={"terminal-auth": True},
            session=s.ClientSessionCapabilities(config_options=boolean),
            elicitation=s.ElicitationCapabilities(
                form=s.ElicitationFormCapabilities(), url=s.ElicitationUrlCapabilities()
            ),
        )

    async def on_update(self, session: Session, update: s.SessionUpdate) -> None:
        """Called for each update, in order, after it has been applied to the session.

        Nothing more is read from the agent until this returns.
        """

    def on_permission(self, session: Session, permission: Permission) -> None:
        """Called for each decision on a request, before the agent receives it."""

    def on_unasked(self, session: Session, call: ToolCall) -> None:
        """Called when a tool call has completed without the permission that it needed."""

    async def session_update(self, notification: s.SessionNotification) -> None:
        router, update = current_router.get(), notification.update
        if (session := router.find(notification.session_id)) is None:
            return
        if update.session_update in ("tool_call", "tool_call_update"):
            router.watch(session, self)
        elif notification.session_id in router.subagents:
            return
        await self.on_update(session, update)

    async def request_permission(
        self, request: s.RequestPermissionRequest
    ) -> s.RequestPermissionResponse:
        return await self._callbacks(request.session_id).permission(
            request, self._asker, linger=True
        )

    async def read_text_file(self, request: s.ReadTextFileRequest) -> s.ReadTextFileResponse:
        return await self._callbacks(request.session_id).read(request, self._asker)

    async def write_text_file(self, request: s.WriteTextFileRequest) -> s.WriteTextFileResponse:
        return await self._callbacks(request.session_id).write(request, self._asker)

    async def create_terminal(self, request: s.CreateTerminalRequest) -> s.CreateTerminalResponse:
        return await self._callbacks(request.session_id).create_terminal(request, self._asker)

    async def terminal_output(self, request: s.TerminalOutputRequest) -> s.TerminalOutputResponse:
        return self._callbacks(request.session_id).terminals.get(request.terminal_id).output()

    async def wait_for_terminal_exit(
        self, request: s.WaitForTerminalExitRequest
    ) -> s.WaitForTerminalExitResponse:
        return await self._callbacks(request.session_id).terminals.get(request.terminal_id).wait()

    async def kill_terminal(self, request: s.KillTerminalRequest) -> s.KillTerminalResponse:
        await self._callbacks(request.session_id).terminals.get(request.terminal_id).kill()
        return s.KillTerminalResponse()

    async def release_terminal(
        self, request: s.ReleaseTerminalRequest
    ) -> s.ReleaseTerminalResponse:
        await self._callbacks(request.session_id).terminals.release(request.terminal_id)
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

    @property
    def _asker(self) -> Asker | None:
        return None if self._ask is None else self._put

    async def _put(self, question: Question) -> Answer:
        """Call `ask`. Any answer but True or one of the offered options is a denial."""
        assert self._ask is not None
        asked = self._ask(question)
        answer = await asked if isawaitable(asked) else asked
        return answer if answer in question.options else answer is True

    def _callbacks(self, session_id: str) -> Callbacks:
        router = current_router.get()
        return router.watch(router.require(session_id), self).callbacks
