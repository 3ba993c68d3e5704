"""A live agent: its sessions, its login and its close."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from agenthost.errors import AgentError, AgentFailed, BadRequest, CannotContinue, LoginRequired
from agenthost.harness.files import FarFolders, Folders
from agenthost.launch.launcher import PathLike
from agenthost.session.link import Link
from agenthost.session.mcp import mcp_servers
from agenthost.session.router import Router
from agenthost.session.session import Session
from agenthost.session.state import SessionState
from agenthost.session.stream import overtaking
from libacp import schema as s

# Some agents replay history just after their answer. It has ended when they are this long quiet.
_REPLAY_QUIET_SECONDS = 0.25
_REPLAY_SECONDS = 30.0

log = logging.getLogger("agenthost")


class Connection:
    """An initialized agent. Get one from `connect`."""

    def __init__(self, link: Link, router: Router, mode: str | None) -> None:
        assert link.remote.handshake is not None
        self._link = link
        self._router = router
        self._mode = mode
        self._opening = anyio.Lock()
        self.name = link.launcher.agent.name
        self.info = link.remote.handshake.agent_info
        self.capabilities = link.remote.handshake.agent_capabilities
        self.login_methods = link.remote.handshake.auth_methods
        self.profile = link.launcher.profile.name if link.launcher.profile else None
        """The name of the profile that applies."""
        self.sandboxed = link.launcher.sandboxed
        self.remote = link.remote
        """The agent's whole protocol, for what this class does not cover."""

    @property
    def closed(self) -> bool:
        """Whether the connection is over: closed by us, or by the agent's end."""
        return self.remote.conn.close_reason is not None

    async def wait_failed(self) -> AgentFailed:
        """Wait for an agent to go while nothing is asked of it. Returns the facts."""
        reason = await self.remote.conn.wait_closed()
        return self._link.launcher.failure(reason, "the wait for a prompt")

    async def close(self) -> None:
        """End the agent's input, and take what it still sends. Leaving `connect` does this too."""
        for session in list(self._router.sessions.values()):
            await session.cancel()
        self._link.closed = True
        await self.remote.conn.aclose()
        await self._link.launcher.stop()
        for session in list(self._router.sessions.values()):
            await session._release()

    async def new_session(
        self, cwd: PathLike = ".", additional_directories: Sequence[PathLike] = ()
    ) -> Session:
        """Start a conversation that works in `cwd`, and may use the other folders too."""
        folders, router = self._folders(cwd, additional_directories), self._router
        request = s.NewSessionRequest(**self._session_fields(folders))
        # One at a time, so that an update which comes before the answer has only one home.
        async with self._opening:
            router.make_early = partial(self._make_session, folders=folders)
            try:
                response = await self._link.call("session/new", self.remote.new_session(request))
                session = router.early.get(response.session_id)
                session = session or self._make_session(response.session_id, folders)
                router.sessions[session.id] = session
                session._state.settings.take(response.modes, response.config_options)
            finally:
                router.make_early = None
                router.early.clear()
        await self._choose_mode(session)
        return session

    async def continue_session(
        self, session_id: str, cwd: PathLike = ".", additional_directories: Sequence[PathLike] = ()
    ) -> Session:
        """Resume or load an earlier session. What the agent replays goes to its `history`."""
        session = self._make_session(session_id, self._folders(cwd, additional_directories))
        session._replaying = True
        self._router.sessions[session_id] = session
        try:
            response = await self._reopen(session)
        except BaseException:
            del self._router.sessions[session_id]
            raise
        session._state.settings.take(response.modes, response.config_options)
        with overtaking(self.remote.conn), anyio.move_on_after(_REPLAY_SECONDS):
            seen = -1
            while seen < len(session.history):
                seen = len(session.history)
                await anyio.sleep(_REPLAY_QUIET_SECONDS)
        session._replaying = False
        await self._choose_mode(session)
        return session

    def attach(self, path: PathLike) -> s.ContentBlock:
        """A text or image file as a block for a prompt, in the best form that the agent takes."""
        from agenthost.session.attachments import attachment

        return attachment(Path(path), self.capabilities.prompt_capabilities)

    async def login(self, method_id: str) -> None:
        """Log in by one of `login_methods`.

        One of type `terminal` runs on this process's terminal; connect again after it.
        """
        from agenthost.login import log_in

        await log_in(self._link, self.login_methods, method_id)

    async def logout(self) -> None:
        await self._link.call("logout", self.remote.logout(s.LogoutRequest()))

    async def _reopen(self, session: Session) -> s.ResumeSessionResponse | s.LoadSessionResponse:
        fields = self._session_fields(session._state.folders)
        fields["session_id"] = session.id
        link, can = self._link, self.capabilities
        reason = f"the agent {self.name!r} can neither resume nor load a session"
        try:
            if can.session_capabilities.resume:
                try:
                    resume = link.remote.resume_session(s.ResumeSessionRequest(**fields))
                    return await link.call("session/resume", resume)
                except AgentError as error:
                    if not can.load_session or isinstance(error, LoginRequired):
                        raise
            if can.load_session:
                load = link.remote.load_session(s.LoadSessionRequest(**fields))
                return await link.call("session/load", load)
        except LoginRequired:
            raise
        except AgentError as error:
            raise CannotContinue(str(error)) from error
        raise CannotContinue(reason)

    def _make_session(self, session_id: str, folders: Folders) -> Session:
        return Session(self._link, SessionState(session_id, folders))

    def _folders(self, cwd: PathLike, more: Sequence[PathLike]) -> Folders:
        if (config := self._link.launcher.agent.config).url:
            base = Path(config.cwd or ".").absolute()
            return FarFolders(*(base / folder for folder in (cwd, *more)))
        folders, allowed = Folders(*map(Path, (cwd, *more))), self._link.launcher.folders
        for root in folders.roots:
            if not root.is_dir():
                raise BadRequest(f"{root} is not a folder; a session needs one that exists")
            if allowed and not any(map(root.is_relative_to, allowed)):
                raise BadRequest(f"{root} is outside the `folders` that were given to `connect`")
        self._link.launcher.check_folder(folders.cwd)
        return folders

    def _session_fields(self, folders: Folders) -> dict[str, Any]:
        servers = mcp_servers(self._link.launcher, self.capabilities.mcp_capabilities)
        fields: dict[str, Any] = {"cwd": os.fspath(folders.cwd), "mcp_servers": list(servers)}
        if more := [os.fspath(root) for root in folders.roots[1:]]:
            if self.capabilities.session_capabilities.additional_directories:
                fields["additional_directories"] = more
            else:
                log.warning(
                    "the agent %r cannot be told of additional folders; its file calls may use "
                    "them, so name them in the prompt",
                    self.name,
                )
        return fields

    async def _choose_mode(self, session: Session) -> None:
        """A load resets the mode of some agents, so this follows every way of opening."""
        if mode := self._mode or self._link.launcher.asking_mode(session.mode, session.modes):
            await session.set_mode(mode)
