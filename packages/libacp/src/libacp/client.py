"""The client role: what a client implements, and its handle on the agent."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

from anyio.abc import ByteStream
from anyio.lowlevel import checkpoint_if_cancelled

from libacp import schema as s
from libacp.capabilities import PROTOCOL_VERSION, check_agent_takes, require_version
from libacp.open_turns import OpenTurns
from libacp.schema import methods as m
from libacp.wire.conn import Conn
from libacp.wire.frame_log import Tap
from libacp.wire.limits import Limits
from libacp.wire.method import Request
from libacp.wire.pending import Pending, outcome_of
from libacp.wire.routes import checked
from libacp.wire.serving import method_not_found

P = TypeVar("P")
R = TypeVar("R")


class Client(ABC):
    """The client role. Override what `capabilities` advertises; the rest is "method not found"."""

    @property
    def capabilities(self) -> s.ClientCapabilities:
        """What is advertised to the agent."""
        return s.ClientCapabilities()

    @abstractmethod
    async def session_update(self, notification: s.SessionNotification) -> None:
        """Take one update. The next waits until this returns."""

    @abstractmethod
    async def request_permission(
        self, request: s.RequestPermissionRequest
    ) -> s.RequestPermissionResponse:
        """Choose one of the options for a tool call.

        If the turn is cancelled meanwhile, this is cancelled too, and libacp answers `cancelled`.
        """

    async def read_text_file(self, request: s.ReadTextFileRequest) -> s.ReadTextFileResponse:
        """Return a file's text, or the lines that are asked for. Advertise `fs.read_text_file`."""
        raise method_not_found(m.FS_READ_TEXT_FILE.name)

    async def write_text_file(self, request: s.WriteTextFileRequest) -> s.WriteTextFileResponse:
        """Create or replace a file. Advertise `fs.write_text_file`."""
        raise method_not_found(m.FS_WRITE_TEXT_FILE.name)

    async def create_terminal(self, request: s.CreateTerminalRequest) -> s.CreateTerminalResponse:
        """Start a command, and return an id at once. Advertise `terminal`, and serve all five."""
        raise method_not_found(m.TERMINAL_CREATE.name)

    async def terminal_output(self, request: s.TerminalOutputRequest) -> s.TerminalOutputResponse:
        """Return a command's output so far, and its exit status if it has ended."""
        raise method_not_found(m.TERMINAL_OUTPUT.name)

    async def wait_for_terminal_exit(
        self, request: s.WaitForTerminalExitRequest
    ) -> s.WaitForTerminalExitResponse:
        """Wait until a command ends, and return its exit code or signal."""
        raise method_not_found(m.TERMINAL_WAIT_FOR_EXIT.name)

    async def kill_terminal(self, request: s.KillTerminalRequest) -> s.KillTerminalResponse:
        """Stop a command, and keep its output until the terminal is released."""
        raise method_not_found(m.TERMINAL_KILL.name)

    async def release_terminal(
        self, request: s.ReleaseTerminalRequest
    ) -> s.ReleaseTerminalResponse:
        """Stop a command if it still runs, and forget its terminal."""
        raise method_not_found(m.TERMINAL_RELEASE.name)

    async def create_elicitation(
        self, request: s.CreateElicitationRequest
    ) -> s.CreateElicitationResponse:
        """Show the user a form or a URL. Advertise each mode in `elicitation`."""
        raise method_not_found(m.ELICITATION_CREATE.name)

    async def complete_elicitation(self, notification: s.CompleteElicitationNotification) -> None:
        """Learn that the user has finished at an elicitation's URL. By default this is ignored."""
        return

    async def auth_status_update(self, notification: s.AuthStatusUpdateNotification) -> None:
        """Learn that the agent's login has changed. By default this is ignored."""
        return

    async def extension_request(self, method: str, params: Any) -> Any:
        """Serve a method that ACP does not define, with plain JSON."""
        raise method_not_found(method)

    async def extension_notification(self, method: str, params: Any) -> None:
        """Receive a notification that ACP does not define. By default it is ignored."""
        return


class UnimplementedClient(Client):
    """Advertises nothing, ignores updates, and answers each request with "method not found"."""

    async def session_update(self, notification: s.SessionNotification) -> None:
        """Ignore the update."""
        return

    async def request_permission(
        self, request: s.RequestPermissionRequest
    ) -> s.RequestPermissionResponse:
        """Answer with "method not found"."""
        raise method_not_found(m.SESSION_REQUEST_PERMISSION.name)


class RemoteAgent:
    """The agent, as its client calls it. What it did not advertise raises `Unsupported`.

    Extension methods go through `conn`.
    """

    def __init__(self, conn: Conn) -> None:
        self.conn = conn
        self.handshake: s.InitializeResponse | None = None
        self._turns = OpenTurns()

    async def initialize(
        self, capabilities: s.ClientCapabilities, info: s.Implementation | None = None
    ) -> s.InitializeResponse:
        """Agree on the protocol's version, and learn what the agent can do."""
        request = s.InitializeRequest(
            protocol_version=PROTOCOL_VERSION, client_capabilities=capabilities, client_info=info
        )
        response = await self.conn.request(m.INITIALIZE, request)
        require_version(response.protocol_version)
        self.handshake = response
        return response

    async def authenticate(self, request: s.AuthenticateRequest) -> s.AuthenticateResponse:
        """Log in with one of the handshake's `auth_methods` that the agent runs itself."""
        return await self._call(m.AUTHENTICATE, request)

    async def logout(self, request: s.LogoutRequest) -> s.LogoutResponse:
        """Have the agent forget its login. Needs `auth.logout`."""
        return await self._call(m.LOGOUT, request)

    async def auth_status(self, request: s.AuthStatusRequest) -> s.AuthStatusResponse:
        """Ask whether the agent needs a login, and which accounts it has. Needs `auth.status`."""
        return await self._call(m.AUTH_STATUS, request)

    async def new_session(self, request: s.NewSessionRequest) -> s.NewSessionResponse:
        """Start a session. An agent that needs a login fails with `AUTHENTICATION_REQUIRED`."""
        return await self._call(m.SESSION_NEW, request)

    async def load_session(self, request: s.LoadSessionRequest) -> s.LoadSessionResponse:
        """Reopen a session, whose history arrives as updates first. Needs `load_session`."""
        return await self._call(m.SESSION_LOAD, request)

    async def resume_session(self, request: s.ResumeSessionRequest) -> s.ResumeSessionResponse:
        """Reopen a session without its history. Needs `session_capabilities.resume`."""
        return await self._call(m.SESSION_RESUME, request)

    async def list_sessions(self, request: s.ListSessionsRequest) -> s.ListSessionsResponse:
        """Get one page of the stored sessions. Needs `session_capabilities.list`."""
        return await self._call(m.SESSION_LIST, request)

    async def close_session(self, request: s.CloseSessionRequest) -> s.CloseSessionResponse:
        """Free a session, and end its turn like `cancel`. Needs `session_capabilities.close`."""
        check_agent_takes(self.handshake, m.SESSION_CLOSE, request)
        await checkpoint_if_cancelled()
        request = checked(s.CloseSessionRequest, request)
        self._turns.cancel(request.session_id)
        return await outcome_of(self.conn.begin(m.SESSION_CLOSE, request))

    async def delete_session(self, request: s.DeleteSessionRequest) -> s.DeleteSessionResponse:
        """Remove a stored session. Needs `session_capabilities.delete`."""
        return await self._call(m.SESSION_DELETE, request)

    async def set_title(self, request: s.SetSessionTitleRequest) -> s.SetSessionTitleResponse:
        """Name a session. The agent may adjust the title. Needs `session_capabilities.title`."""
        return await self._call(m.SESSION_SET_TITLE, request)

    async def set_mode(self, request: s.SetSessionModeRequest) -> s.SetSessionModeResponse:
        """Switch a session to one of the modes that it offered."""
        return await self._call(m.SESSION_SET_MODE, request)

    async def set_config_option(
        self, request: s.SetSessionConfigOptionRequest
    ) -> s.SetSessionConfigOptionResponse:
        """Change one of a session's options. The answer has all of them, as others may follow."""
        return await self._call(m.SESSION_SET_CONFIG_OPTION, request)

    async def prompt(self, request: s.PromptRequest) -> s.PromptResponse:
        """Run a turn, and return why it stopped. Its updates have been handled by then."""
        await checkpoint_if_cancelled()
        return await outcome_of(self.begin_prompt(request))

    def begin_prompt(self, request: s.PromptRequest) -> Pending[s.PromptResponse]:
        """Send a prompt now. Its answer can still be awaited after a cancellation."""
        check_agent_takes(self.handshake, m.SESSION_PROMPT, request)
        request = checked(s.PromptRequest, request)
        answer = self.conn.begin(m.SESSION_PROMPT, request)
        self._turns.begin(request.session_id, answer)
        return answer

    async def cancel(self, notification: s.CancelNotification) -> None:
        """Ask the agent to end a session's turn, whose prompt then returns `cancelled`.

        The turn's permission requests are answered `cancelled`, and their handlers are cancelled.
        """
        notification = checked(s.CancelNotification, notification)
        # The handlers stop only once this task waits, so the cancel precedes their answers.
        self._turns.cancel(notification.session_id)
        await self.conn.notify(m.SESSION_CANCEL, notification)

    async def _call(self, method: Request[P, R], request: P) -> R:
        check_agent_takes(self.handshake, method, request)
        return await self.conn.request(method, request)


@asynccontextmanager
async def connect(
    stream: ByteStream, client: Client, *, limits: Limits | None = None, tap: Tap | None = None
) -> AsyncIterator[RemoteAgent]:
    """Be `client` to the agent on a stream. Call `initialize` first.

    When the block ends normally, what the agent still sends is handled until it closes.
    """
    conn = Conn(stream, limits=limits, tap=tap, peer="the agent")
    agent = RemoteAgent(conn)
    conn.on_notification(m.SESSION_UPDATE, client.session_update)
    conn.on_notification(m.ELICITATION_COMPLETE, client.complete_elicitation)
    conn.on_notification(m.AUTH_STATUS_UPDATE, client.auth_status_update)
    conn.on_request(
        m.SESSION_REQUEST_PERMISSION, partial(agent._turns.ask, client.request_permission)
    )
    conn.on_request(m.FS_READ_TEXT_FILE, client.read_text_file)
    conn.on_request(m.FS_WRITE_TEXT_FILE, client.write_text_file)
    conn.on_request(m.TERMINAL_CREATE, client.create_terminal)
    conn.on_request(m.TERMINAL_OUTPUT, client.terminal_output)
    conn.on_request(m.TERMINAL_WAIT_FOR_EXIT, client.wait_for_terminal_exit)
    conn.on_request(m.TERMINAL_KILL, client.kill_terminal)
    conn.on_request(m.TERMINAL_RELEASE, client.release_terminal)
    conn.on_request(m.ELICITATION_CREATE, client.create_elicitation)
    conn.on_other_request(client.extension_request)
    conn.on_other_notification(client.extension_notification)
    async with conn:
        yield agent
        await conn.aclose()
