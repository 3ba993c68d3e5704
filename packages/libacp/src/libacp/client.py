"""The client role: what a client implements, and its handle on the agent."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from anyio.abc import ByteStream

from libacp import schema as s
from libacp.capabilities import PROTOCOL_VERSION, check_agent_takes, require_version
from libacp.schema import methods as m
from libacp.wire.conn import Conn
from libacp.wire.frame_log import Tap
from libacp.wire.limits import Limits
from libacp.wire.method import Request
from libacp.wire.pending import Pending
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
    ) -> s.RequestPermissionResponse: ...

    async def read_text_file(self, request: s.ReadTextFileRequest) -> s.ReadTextFileResponse:
        raise method_not_found(m.FS_READ_TEXT_FILE.name)

    async def write_text_file(self, request: s.WriteTextFileRequest) -> s.WriteTextFileResponse:
        raise method_not_found(m.FS_WRITE_TEXT_FILE.name)

    async def create_terminal(self, request: s.CreateTerminalRequest) -> s.CreateTerminalResponse:
        raise method_not_found(m.TERMINAL_CREATE.name)

    async def terminal_output(self, request: s.TerminalOutputRequest) -> s.TerminalOutputResponse:
        raise method_not_found(m.TERMINAL_OUTPUT.name)

    async def wait_for_terminal_exit(
        self, request: s.WaitForTerminalExitRequest
    ) -> s.WaitForTerminalExitResponse:
        raise method_not_found(m.TERMINAL_WAIT_FOR_EXIT.name)

    async def kill_terminal(self, request: s.KillTerminalRequest) -> s.KillTerminalResponse:
        raise method_not_found(m.TERMINAL_KILL.name)

    async def release_terminal(
        self, request: s.ReleaseTerminalRequest
    ) -> s.ReleaseTerminalResponse:
        raise method_not_found(m.TERMINAL_RELEASE.name)

    async def create_elicitation(
        self, request: s.CreateElicitationRequest
    ) -> s.CreateElicitationResponse:
        raise method_not_found(m.ELICITATION_CREATE.name)

    async def complete_elicitation(self, notification: s.CompleteElicitationNotification) -> None:
        return

    async def extension_request(self, method: str, params: Any) -> Any:
        """Serve a method that ACP does not define, with plain JSON."""
        raise method_not_found(method)

    async def extension_notification(self, method: str, params: Any) -> None:
        return


class UnimplementedClient(Client):
    """Advertises nothing, ignores updates, and answers each request with "method not found"."""

    async def session_update(self, notification: s.SessionNotification) -> None:
        return

    async def request_permission(
        self, request: s.RequestPermissionRequest
    ) -> s.RequestPermissionResponse:
        raise method_not_found(m.SESSION_REQUEST_PERMISSION.name)


class RemoteAgent:
    """The agent, as its client calls it. What it did not advertise raises `Unsupported`.

    Extension methods go through `conn`.
    """

    def __init__(self, conn: Conn) -> None:
        self.conn = conn
        self.handshake: s.InitializeResponse | None = None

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
        return await self._call(m.AUTHENTICATE, request)

    async def logout(self, request: s.LogoutRequest) -> s.LogoutResponse:
        return await self._call(m.LOGOUT, request)

    async def new_session(self, request: s.NewSessionRequest) -> s.NewSessionResponse:
        return await self._call(m.SESSION_NEW, request)

    async def load_session(self, request: s.LoadSessionRequest) -> s.LoadSessionResponse:
        return await self._call(m.SESSION_LOAD, request)

    async def resume_session(self, request: s.ResumeSessionRequest) -> s.ResumeSessionResponse:
        return await self._call(m.SESSION_RESUME, request)

    async def list_sessions(self, request: s.ListSessionsRequest) -> s.ListSessionsResponse:
        return await self._call(m.SESSION_LIST, request)

    async def close_session(self, request: s.CloseSessionRequest) -> s.CloseSessionResponse:
        return await self._call(m.SESSION_CLOSE, request)

    async def delete_session(self, request: s.DeleteSessionRequest) -> s.DeleteSessionResponse:
        return await self._call(m.SESSION_DELETE, request)

    async def set_mode(self, request: s.SetSessionModeRequest) -> s.SetSessionModeResponse:
        return await self._call(m.SESSION_SET_MODE, request)

    async def set_config_option(
        self, request: s.SetSessionConfigOptionRequest
    ) -> s.SetSessionConfigOptionResponse:
        return await self._call(m.SESSION_SET_CONFIG_OPTION, request)

    async def prompt(self, request: s.PromptRequest) -> s.PromptResponse:
        return await self._call(m.SESSION_PROMPT, request)

    def begin_prompt(self, request: s.PromptRequest) -> Pending[s.PromptResponse]:
        """Send a prompt now. Its answer can still be awaited after a cancellation."""
        check_agent_takes(self.handshake, m.SESSION_PROMPT, request)
        return self.conn.begin(m.SESSION_PROMPT, request)

    async def cancel(self, notification: s.CancelNotification) -> None:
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
    conn.on_notification(m.SESSION_UPDATE, client.session_update)
    conn.on_notification(m.ELICITATION_COMPLETE, client.complete_elicitation)
    conn.on_request(m.SESSION_REQUEST_PERMISSION, client.request_permission)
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
        yield RemoteAgent(conn)
        await conn.aclose()
