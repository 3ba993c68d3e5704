"""A live agent: its sessions, its login and its close."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskGroup

from agenthost.errors import AgentError, AgentFailed, CannotContinue, LoginRequired
from agenthost.guard.guard import Guard
from agenthost.guard.stages import Step
from agenthost.launch.launch import Launch
from agenthost.launch.mcp_servers import mcp_servers
from agenthost.local.folders import Folders, PathLike, SandboxFolders
from agenthost.local.late_imports import never_import_from
from agenthost.policy import Policy
from agenthost.session.callbacks import Callbacks
from agenthost.session.caller import Caller
from agenthost.session.driver import SessionDriver
from agenthost.session.login import log_in, logged_in, login_status, required_login
from agenthost.session.router import Router
from agenthost.session.session import Session, driver_of
from agenthost.session.stream import overtaking
from agenthost.state.events import Decided
from agenthost.state.session_state import SessionState
from libacp import encode
from libacp import schema as s

# Some agents go on replaying history after they have answered `session/load`. The replay counts as
# over after this much silence.
_REPLAY_QUIET_SECONDS = 0.25
_REPLAY_SECONDS = 30.0
_TRAILING_UPDATES_SECONDS = 0.002

log = logging.getLogger("agenthost")


class Connection:
    """A running, initialized agent, on which sessions can be opened. Get one from `connect`.

    `name` is our name for the agent. `info`, `capabilities` and `login_methods` are what it
    reported when it was initialized.
    """

    def __init__(self, caller: Caller, router: Router, tasks: TaskGroup) -> None:
        launch, handshake = caller.agent.launch, caller.remote.handshake
        assert handshake is not None
        self._launch = launch
        self._caller = caller
        self._router = router
        self._tasks = tasks
        self._opening = anyio.Lock()
        self.name = launch.agent.name
        self.info = handshake.agent_info
        self.capabilities = handshake.agent_capabilities
        self.login_methods = handshake.auth_methods
        self.profile = launch.profile.name if launch.profile else None
        """The name of the profile that applies."""
        self.must_reconnect = False
        """Whether a login has run outside the agent, which may therefore not know of it."""
        self.sandboxed = launch.is_sandboxed
        self.remote = caller.remote
        """The underlying libacp agent, for protocol methods that this class does not cover."""

    def __repr__(self) -> str:
        return f"<Connection to {self.name!r}{', closed' if self.closed else ''}>"

    @property
    def closed(self) -> bool:
        """Whether the connection is over: closed by us, or by the agent's end."""
        return self.remote.conn.close_reason is not None

    async def wait_failed(self) -> AgentFailed:
        """Wait until the agent exits or disconnects, and return the error that describes it.

        Use this to notice a death between turns, when there is no call that would raise.
        """
        reason = await self.remote.conn.wait_closed()
        return self._caller.agent.failure(reason, "the wait for a prompt")

    async def close(self) -> None:
        """Cancel any turns, close the agent's input, handle its final updates, and stop it.

        Leaving the `connect` block does this too.
        """
        for session in list(self._router.sessions.values()):
            await session.cancel()
        self._caller.closed = True
        await self.remote.conn.aclose()
        await self._caller.agent.stop()
        for session in list(self._router.sessions.values()):
            await driver_of(session).release()

    async def new_session(
        self, cwd: PathLike = ".", additional_directories: Sequence[PathLike] = ()
    ) -> Session:
        """Start a session whose working folder is `cwd`, and which may use the other folders too.

        Raises `LoginRequired` if the agent needs a login first.
        """
        folders, router = self._launch.session_folders(cwd, additional_directories), self._router
        request = s.NewSessionRequest(**self._session_fields(folders))
        # An agent may send updates for a session before it tells us the id. Opening one session at
        # a time ensures that such updates can be matched to the right folders.
        async with self._opening:
            router.make_early = partial(self._make_session, folders=folders)
            try:
                response = await logged_in(
                    self._caller,
                    lambda: self._caller.call("session/new", self.remote.new_session(request)),
                )
                session = router.early.get(response.session_id)
                session = session or self._make_session(response.session_id, folders)
                router.sessions[session.id] = session
                state = driver_of(session).guard.state
                state.settings.take_result(encode(response))
                state.banners = set(_texts_in(response.meta))
            finally:
                router.make_early = None
                router.early.clear()
        # Let updates that came right behind the answer, such as a greeting, be handled now.
        # Otherwise they would become part of the first reply.
        await anyio.sleep(_TRAILING_UPDATES_SECONDS)
        await self._choose_mode(session)
        return session

    async def continue_session(
        self, session_id: str, cwd: PathLike = ".", additional_directories: Sequence[PathLike] = ()
    ) -> Session:
        """Continue an earlier session by its id, with `session/resume` or else `session/load`.

        Updates that the agent replays are collected in the session's `history`. Raises
        `CannotContinue` if the agent supports neither method, or answers with an error.
        """
        session = self._make_session(
            session_id, self._launch.session_folders(cwd, additional_directories)
        )
        guard = driver_of(session).guard
        guard.step(Step.LOAD)
        self._router.sessions[session_id] = session
        try:
            response = await logged_in(
                self._caller, lambda: self._reopen(session_id, guard.state.folders)
            )
        except BaseException:
            del self._router.sessions[session_id]
            raise
        guard.state.settings.take_result(encode(response))
        with overtaking(self.remote.conn), anyio.move_on_after(_REPLAY_SECONDS):
            seen = -1
            while seen < len(session.history):
                seen = len(session.history)
                await anyio.sleep(_REPLAY_QUIET_SECONDS)
        guard.step(Step.LOADED)
        await self._choose_mode(session)
        return session

    def attach(self, path: PathLike) -> s.ContentBlock:
        """Read a file into a block for a prompt, in the best form that the agent accepts.

        Text and images are included, and any other file becomes a link. Raises `BadRequest` if the
        file is unreadable or over 10 MiB, or is an image and the agent takes none.
        """
        from agenthost.session.attachments import attachment

        return attachment(Path(path), self.capabilities.prompt_capabilities)

    async def login(self, method_id: str) -> None:
        """Log in with the one of `login_methods` that has this id.

        A method of the type `terminal` runs a command on this process's terminal. That sets
        `must_reconnect`, since only a new process of the agent is sure to see the credentials.
        """
        if not await log_in(self._launch, self._caller, method_id):
            self.must_reconnect = True

    async def login_status(self, *, required: bool = False) -> s.AuthStatusResponse | None:
        """Ask the agent whether it is logged in, and to which accounts. None if it cannot say.

        With `required`, a missing login is handled as when a session opens: the saved method is
        tried, and then `LoginRequired` is raised.
        """
        return await (required_login if required else login_status)(self._caller)

    async def logout(self) -> None:
        """Ask the agent to log out. Raises `BadRequest` if it does not support that."""
        await self._caller.call("logout", self.remote.logout(s.LogoutRequest()))

    async def _reopen(
        self, session_id: str, folders: Folders
    ) -> s.ResumeSessionResponse | s.LoadSessionResponse:
        fields = self._session_fields(folders)
        fields["session_id"] = session_id
        caller, can = self._caller, self.capabilities
        reason = f"the agent {self.name!r} can neither resume nor load a session"
        try:
            if can.session_capabilities.resume:
                try:
                    resume = caller.remote.resume_session(s.ResumeSessionRequest(**fields))
                    return await caller.call("session/resume", resume)
                except AgentError as error:
                    if not can.load_session or isinstance(error, LoginRequired):
                        raise
            if can.load_session:
                load = caller.remote.load_session(s.LoadSessionRequest(**fields))
                return await caller.call("session/load", load)
        except LoginRequired:
            raise
        except AgentError as error:
            raise CannotContinue(str(error)) from error
        raise CannotContinue(reason)

    def _make_session(self, session_id: str, folders: Folders) -> Session:
        def report(decided: Decided) -> None:
            if watcher := self._router.watchers.get(session):
                watcher.on_permission(session, decided.permission)

        never_import_from(folders.roots)
        launch, sandbox = self._launch, self._caller.agent.sandbox
        if sandbox and launch.site.view and launch.site.view.copy:
            folders = SandboxFolders(folders, sandbox.root)
        state = SessionState(session_id, folders, launch.mcp_server_names)
        # With no policy and no harness, the client decides everything itself.
        guard = Guard(
            state,
            self._router.policy or Policy("all"),
            profile=launch.profile,
            own_folders=launch.own_folders,
            limits=sandbox.mounts if sandbox else None,
        )
        callbacks = Callbacks(guard, report, self._tasks, launch.site.env, sandbox)
        session = Session(SessionDriver(guard, callbacks, self._caller, self._tasks))
        if self._router.harness:
            self._router.watch(session, self._router.harness)
        return session

    def _session_fields(self, folders: Folders) -> dict[str, Any]:
        servers = mcp_servers(self._launch, self.capabilities.mcp_capabilities)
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
        """Set the mode that the user chose, or else the one in which the agent asks first."""
        if mode := self._launch.opening_mode(session.mode, session.modes):
            driver = driver_of(session)
            await driver.change(driver.guard.state.settings.mode_change(mode))


def _texts_in(meta: Any) -> Iterator[str]:
    """The multi-line strings in `_meta`, which may be greetings. Single lines are ids and flags."""
    if isinstance(meta, dict):
        for value in meta.values():
            yield from _texts_in(value)
    elif isinstance(meta, str) and "\n" in meta:
        yield meta


def launch_of(conn: Connection) -> Launch:
    """For agenthost itself: how the agent was started, with the profile that its name confirmed."""
    return conn._launch
