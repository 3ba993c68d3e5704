"""The agent role: what an agent implements, and its handle on the client."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
from anyio.abc import ByteStream

from libacp import schema as s
from libacp.capabilities import PROTOCOL_VERSION, check_client_takes
from libacp.chunks import as_plain_json
from libacp.errors import ConnectionClosed, RpcError
from libacp.schema import methods as m
from libacp.wire.conn import Conn
from libacp.wire.frame_log import Tap
from libacp.wire.limits import Limits
from libacp.wire.method import Request
from libacp.wire.routes import typed_request
from libacp.wire.serving import log, method_not_found

P = TypeVar("P")
R = TypeVar("R")

# Lets `printf '…' | agent` get its answers, though the input ends at once.
_LINGER_SECONDS = 1.0


class Agent(ABC):
    """The agent role. Override what `capabilities` advertises; the rest is "method not found"."""

    @property
    def info(self) -> s.Implementation | None:
        """The agent's name and version."""
        return None

    @property
    def capabilities(self) -> s.AgentCapabilities:
        """What is advertised to the client."""
        return s.AgentCapabilities()

    async def initialize(self, request: s.InitializeRequest) -> s.InitializeResponse:
        """Answer with the one version that we speak. Override to offer login methods."""
        return s.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_capabilities=self.capabilities,
            agent_info=self.info,
            auth_methods=[],
        )

    @abstractmethod
    async def new_session(self, request: s.NewSessionRequest) -> s.NewSessionResponse:
        """Start a session in the request's folder, and return an id for it."""

    @abstractmethod
    async def prompt(self, request: s.PromptRequest) -> s.PromptResponse:
        """Run a turn. Cancelling or closing its session cancels this, and answers `cancelled`."""

    async def cancel(self, notification: s.CancelNotification) -> None:
        """Stop whatever of the session's work cancelling `prompt` does not reach."""
        return

    async def authenticate(self, request: s.AuthenticateRequest) -> s.AuthenticateResponse:
        """Log in with one of the methods that `initialize` offered."""
        raise method_not_found(m.AUTHENTICATE.name)

    async def logout(self, request: s.LogoutRequest) -> s.LogoutResponse:
        """Forget the login. Advertise `auth.logout`."""
        raise method_not_found(m.LOGOUT.name)

    async def auth_status(self, request: s.AuthStatusRequest) -> s.AuthStatusResponse:
        """Say whether a login is needed, and change nothing. Advertise `auth.status`."""
        raise method_not_found(m.AUTH_STATUS.name)

    async def load_session(self, request: s.LoadSessionRequest) -> s.LoadSessionResponse:
        """Reopen a session, and send its history as updates first. Advertise `load_session`."""
        raise method_not_found(m.SESSION_LOAD.name)

    async def resume_session(self, request: s.ResumeSessionRequest) -> s.ResumeSessionResponse:
        """Reopen a session without its history. Advertise `session_capabilities.resume`."""
        raise method_not_found(m.SESSION_RESUME.name)

    async def list_sessions(self, request: s.ListSessionsRequest) -> s.ListSessionsResponse:
        """Return one page of the stored sessions. Advertise `session_capabilities.list`."""
        raise method_not_found(m.SESSION_LIST.name)

    async def close_session(self, request: s.CloseSessionRequest) -> s.CloseSessionResponse:
        """Free a session, whose turn has ended by now. Advertise `session_capabilities.close`."""
        raise method_not_found(m.SESSION_CLOSE.name)

    async def delete_session(self, request: s.DeleteSessionRequest) -> s.DeleteSessionResponse:
        """Remove a stored session. Advertise `session_capabilities.delete`."""
        raise method_not_found(m.SESSION_DELETE.name)

    async def set_title(self, request: s.SetSessionTitleRequest) -> s.SetSessionTitleResponse:
        """Store a session's title, and return it. Advertise `session_capabilities.title`."""
        raise method_not_found(m.SESSION_SET_TITLE.name)

    async def set_mode(self, request: s.SetSessionModeRequest) -> s.SetSessionModeResponse:
        """Switch a session to one of the modes that it offered."""
        raise method_not_found(m.SESSION_SET_MODE.name)

    async def set_config_option(
        self, request: s.SetSessionConfigOptionRequest
    ) -> s.SetSessionConfigOptionResponse:
        """Change one of a session's options, and return all of them."""
        raise method_not_found(m.SESSION_SET_CONFIG_OPTION.name)

    async def extension_request(self, method: str, params: Any) -> Any:
        """Serve a method that ACP does not define, with plain JSON."""
        raise method_not_found(method)

    async def extension_notification(self, method: str, params: Any) -> None:
        """Receive a notification that ACP does not define. By default it is ignored."""
        return


class RemoteClient:
    """The client, as its agent calls it. What it did not advertise raises `Unsupported`.

    Extension methods go through `conn`.
    """

    def __init__(self, conn: Conn) -> None:
        self.conn = conn
        self.capabilities = s.ClientCapabilities()

    async def session_update(self, notification: s.SessionNotification) -> None:
        """Send text, a tool call or another update. This waits if the client reads slowly."""
        if chunk := as_plain_json(notification):
            await self.conn.notify(m.SESSION_UPDATE.name, chunk)
        else:
            await self.conn.notify(m.SESSION_UPDATE, notification)

    async def request_permission(
        self, request: s.RequestPermissionRequest
    ) -> s.RequestPermissionResponse:
        """Ask whether a tool call may run. The outcome is the chosen option, or `cancelled`."""
        return await self._call(m.SESSION_REQUEST_PERMISSION, request)

    async def read_text_file(self, request: s.ReadTextFileRequest) -> s.ReadTextFileResponse:
        """Read a file as the client sees it, with unsaved edits. Needs `fs.read_text_file`."""
        return await self._call(m.FS_READ_TEXT_FILE, request)

    async def write_text_file(self, request: s.WriteTextFileRequest) -> s.WriteTextFileResponse:
        """Have the client create or replace a file. Needs `fs.write_text_file`."""
        return await self._call(m.FS_WRITE_TEXT_FILE, request)

    async def create_terminal(self, request: s.CreateTerminalRequest) -> s.CreateTerminalResponse:
        """Start a command, without waiting for it. All terminal calls need `terminal`."""
        return await self._call(m.TERMINAL_CREATE, request)

    async def terminal_output(self, request: s.TerminalOutputRequest) -> s.TerminalOutputResponse:
        """Get a command's output so far, and its exit status if it has ended."""
        return await self._call(m.TERMINAL_OUTPUT, request)

    async def wait_for_terminal_exit(
        self, request: s.WaitForTerminalExitRequest
    ) -> s.WaitForTerminalExitResponse:
        """Wait until a command ends, and return its exit code or signal."""
        return await self._call(m.TERMINAL_WAIT_FOR_EXIT, request)

    async def kill_terminal(self, request: s.KillTerminalRequest) -> s.KillTerminalResponse:
        """Stop a command. Its output can still be read, until the terminal is released."""
        return await self._call(m.TERMINAL_KILL, request)

    async def release_terminal(
        self, request: s.ReleaseTerminalRequest
    ) -> s.ReleaseTerminalResponse:
        """Stop a command if it still runs, and free its terminal. Release each one."""
        return await self._call(m.TERMINAL_RELEASE, request)

    async def create_elicitation(
        self, request: s.CreateElicitationRequest
    ) -> s.CreateElicitationResponse:
        """Ask the user to fill in a form or open a URL. Needs that mode in `elicitation`."""
        return await self._call(m.ELICITATION_CREATE, request)

    async def complete_elicitation(self, notification: s.CompleteElicitationNotification) -> None:
        """Report that the user has finished at the URL of an earlier elicitation."""
        await self.conn.notify(m.ELICITATION_COMPLETE, notification)

    async def auth_status_update(self, notification: s.AuthStatusUpdateNotification) -> None:
        """Report a change of the login. Only for an agent that advertises `auth.status`."""
        await self.conn.notify(m.AUTH_STATUS_UPDATE, notification)

    async def _call(self, method: Request[P, R], request: P) -> R:
        check_client_takes(self.capabilities, method, request)
        return await self.conn.request(method, request)


async def serve(
    stream: ByteStream,
    make_agent: Callable[[RemoteClient], Agent],
    *,
    limits: Limits | None = None,
    tap: Tap | None = None,
) -> None:
    """Be an agent to the client on a stream, until the client goes. Closes the stream."""
    conn = Conn(
        stream, limits=limits, tap=tap, peer="the client", answer_noise=True, linger=_LINGER_SECONDS
    )
    client = RemoteClient(conn)
    _Lifecycle(make_agent(client), client).register(conn)
    async with stream, conn:
        reason = await conn.wait_closed()
    if not isinstance(reason, ConnectionClosed):
        raise reason


class _Lifecycle:
    """The rules that hold for every agent: `initialize` comes first, and a cancel ends a turn."""

    def __init__(self, agent: Agent, client: RemoteClient) -> None:
        self._agent = agent
        self._client = client
        self._initialized = False
        self._turns: dict[anyio.CancelScope, tuple[str, anyio.Event]] = {}

    def register(self, conn: Conn) -> None:
        agent = self._agent
        handlers: dict[Request[Any, Any], Callable[[Any], Awaitable[Any]]] = {
            m.AUTHENTICATE: agent.authenticate,
            m.LOGOUT: agent.logout,
            m.AUTH_STATUS: agent.auth_status,
            m.SESSION_NEW: agent.new_session,
            m.SESSION_LOAD: agent.load_session,
            m.SESSION_RESUME: agent.resume_session,
            m.SESSION_LIST: agent.list_sessions,
            m.SESSION_CLOSE: self._close_session,
            m.SESSION_DELETE: agent.delete_session,
            m.SESSION_SET_TITLE: agent.set_title,
            m.SESSION_SET_MODE: agent.set_mode,
            m.SESSION_SET_CONFIG_OPTION: agent.set_config_option,
            m.SESSION_PROMPT: self._prompt,
        }
        for method, handler in handlers.items():
            conn.on_request(method, self._after_initialize(handler))
        conn.on_request(m.INITIALIZE.name, self._reading_version_leniently)
        conn.on_notification(m.SESSION_CANCEL, self._cancel)
        conn.on_other_request(agent.extension_request)
        conn.on_other_notification(agent.extension_notification)

    def _after_initialize(
        self, handler: Callable[[P], Awaitable[R]]
    ) -> Callable[[P], Awaitable[R]]:
        def handle(request: P) -> Awaitable[R]:
            if not self._initialized:
                raise RpcError(s.ErrorCode.INVALID_REQUEST, "Call initialize first")
            return handler(request)

        return handle

    async def _reading_version_leniently(self, params: Any) -> Any:
        """Some clients send the version as a string, and the official Python SDK takes that."""
        if isinstance(params, dict) and params.get("protocolVersion") == str(PROTOCOL_VERSION):
            params = params | {"protocolVersion": PROTOCOL_VERSION}
        return await typed_request(m.INITIALIZE, self._initialize)(params)

    async def _initialize(self, request: s.InitializeRequest) -> s.InitializeResponse:
        self._client.capabilities = request.client_capabilities
        self._initialized = True
        return await self._agent.initialize(request)

    async def _prompt(self, request: s.PromptRequest) -> s.PromptResponse:
        scope = anyio.CancelScope()
        self._turns[scope] = request.session_id, anyio.Event()
        try:
            with scope:
                response = await self._agent.prompt(request)
        except Exception as error:
            # prompt-turn: a cancelled turn ends as `cancelled`, even if stopping it raised.
            if not scope.cancel_called:
                raise
            log.info("a cancelled turn raised %r", error)
        finally:
            self._turns.pop(scope)[1].set()
        return s.PromptResponse(stop_reason="cancelled") if scope.cancel_called else response

    def _cancel_turns(self, session_id: str) -> list[anyio.Event]:
        turns = {scope: ended for scope, (id_, ended) in self._turns.items() if id_ == session_id}
        for scope in turns:
            scope.cancel()
        return list(turns.values())

    async def _cancel(self, notification: s.CancelNotification) -> None:
        self._cancel_turns(notification.session_id)
        await self._agent.cancel(notification)

    async def _close_session(self, request: s.CloseSessionRequest) -> s.CloseSessionResponse:
        for ended in self._cancel_turns(request.session_id):
            await ended.wait()
        return await self._agent.close_session(request)
