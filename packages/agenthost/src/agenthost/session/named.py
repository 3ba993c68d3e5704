"""Sessions that a later process continues by name."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio

from agenthost.errors import BadRequest, CannotContinue
from agenthost.local.folders import PathLike
from agenthost.secrets import Secrets
from agenthost.session.connection import Connection, launch_of
from agenthost.session.driver import Prompt, SessionDriver
from agenthost.session.session import Session, driver_of
from agenthost.state.turn import Turn
from agentregistry import Registry, SavedSession
from libacp import AcpError
from libacp import schema as s

NEW_CONVERSATION = "[new conversation]"
"""The prompt of the empty turn that marks, in a transcript, where a new session took over."""

_TITLE_SECONDS = 5.0


@asynccontextmanager
async def named_session(
    conn: Connection,
    registry: Registry,
    name: str,
    cwd: PathLike | None = None,
    additional_directories: Sequence[PathLike] = (),
) -> AsyncIterator[Session]:
    """Continue the session that is saved under `name`, or start one. Its turns are saved.

    No other process can use the name during the block. A saved session keeps its working folder, so
    a different `cwd` raises `BadRequest`. If the agent cannot continue the session, this raises
    `CannotContinue` and keeps the transcript. A new session is saved only at its first prompt,
    since an agent need not keep one that had none. It gets `name` as its title, if the agent takes
    titles.
    """
    with registry.sessions.lock(name):
        if (saved := registry.sessions.find_with(name, conn.name)) and saved.copy:
            raise BadRequest(f"the session {name!r} works in a copy; continue it with `run`")
        if (registry.sessions.terms(name) or {}).get("hidden"):
            raise BadRequest(f"the session {name!r} hides some paths; continue it with `run`")
        if saved and cwd is not None:
            require_folder(saved, launch_of(conn).session_folders(cwd, ()).cwd)
        earlier = saved.additional_directories if saved else ()
        folders = [saved.cwd if saved else cwd or ".", *earlier, *additional_directories]
        async with open_named(conn, registry, name, folders) as session:
            yield session


@asynccontextmanager
async def open_named(
    conn: Connection,
    registry: Registry,
    name: str,
    folders: Sequence[PathLike],
    place: Mapping[str, Any] | None = None,
) -> AsyncIterator[Session]:
    """Like `named_session`, for a caller that already holds the lock on the name.

    `place` has the `cwd`, `copy` and `terms` to save with a job's new session.
    """
    if (saved := registry.sessions.find(name)) and saved.session_id:
        session = await _continue(conn, saved, folders)
    else:
        session = await conn.new_session(folders[0], folders[1:])
        await _set_title(session, name)
    driver, secrets = driver_of(session), launch_of(conn).secrets
    saver = driver.transcript = _TurnSaver(registry, name, conn.name, driver, secrets, place or {})
    try:
        yield session
    finally:
        saver.driver.transcript = None
        saver.save_turn(saver.driver.unanswered)


async def pass_name_on(old: Session, new: Session) -> None:
    """If `old` is saved under a name, that name stands for `new` from now on."""
    if isinstance(saver := driver_of(old).transcript, _TurnSaver):
        saver.move_to(driver_of(new))
        await _set_title(new, saver.name)


async def _set_title(session: Session, name: str) -> None:
    """Have the agent's own list of sessions show our name. The session works without that."""
    remote = driver_of(session).caller.remote
    if remote.handshake and remote.handshake.agent_capabilities.session_capabilities.title:
        # If the agent has died, the next call reports that.
        with suppress(AcpError), anyio.move_on_after(_TITLE_SECONDS):
            await remote.set_title(s.SetSessionTitleRequest(session_id=session.id, title=name))


def require_folder(saved: SavedSession, cwd: Path) -> None:
    if cwd != Path(saved.cwd):
        problem = f"the session {saved.name!r} works in {saved.cwd}; use another name"
        raise BadRequest(problem, hint=("remove_session", saved.name))


async def _continue(conn: Connection, saved: SavedSession, folders: Sequence[PathLike]) -> Session:
    try:
        return await conn.continue_session(saved.session_id, folders[0], folders[1:])
    except CannotContinue as error:
        raise CannotContinue(
            f"cannot continue the session {saved.name!r}: {error}\n"
            "Its record is kept. To start anew, use another name.",
            hint=("lost_session", saved.name),
        ) from error


class _TurnSaver:
    """Adds each turn to a named session's transcript when it ends.

    An agent may send more text after its answer, so the last reply is saved again if it has grown.
    """

    def __init__(
        self,
        registry: Registry,
        name: str,
        agent: str,
        driver: SessionDriver,
        secrets: Secrets,
        place: Mapping[str, Any],
    ) -> None:
        self._sessions = registry.sessions
        self.name = name
        self._agent = agent
        self.driver = driver
        self._mask = secrets.mask
        self._place = place
        self._last: tuple[Turn, str] | None = None

    def move_to(self, driver: SessionDriver) -> None:
        """Make the name refer to another session.

        The saved id is cleared, and the new one is stored only at its first prompt, since an agent
        need not keep a session that had none.
        """
        self.save_turn(None)
        if (saved := self._sessions.find(self.name)) and saved.session_id:
            self._sessions.set_session_id(self.name, "")
            self._sessions.append_turn(
                self.name, prompt=NEW_CONVERSATION, reply="", stop_reason="end_turn"
            )
        self.driver.transcript, driver.transcript = None, self
        self.driver, self._last = driver, None

    def before_prompt(self) -> None:
        state = self.driver.guard.state
        if (saved := self._sessions.find(self.name)) is None:
            cwd, *more = state.folders.roots
            place = {"cwd": cwd, "additional_directories": more, **self._place}
            self._sessions.create(self.name, agent=self._agent, session_id=state.id, **place)
            return
        if not saved.session_id:
            self._sessions.set_session_id(self.name, state.id)
        if (terms := self._place.get("terms")) and terms != self._sessions.terms(self.name):
            self._sessions.set_terms(self.name, terms)

    def settle(self) -> None:
        """Save the last reply and stop amending it, since another process may now add a turn."""
        self.save_turn(None)
        self._last = None

    def save_turn(self, prompt: Prompt | None) -> None:
        """Bring the last saved reply up to date, then add the turn of `prompt`, if there is one."""
        if self._last and self._last[0].text != self._last[1]:
            self._sessions.amend_reply(self.name, self._mask(self._last[0].text))
        guard = self.driver.guard
        turn = guard.state.turn
        if prompt is not None:
            self._sessions.append_turn(
                self.name,
                prompt=self._mask(_describe(prompt)),
                reply=self._mask(turn.text),
                stop_reason="cancelled" if guard.grants_nothing else turn.stop_reason,
                tool_calls=[self._mask(call.title) for call in turn.tool_calls],
                tool_outcomes=list(map(guard.outcome_of, turn.tool_calls)),
            )
            self._last = turn, turn.text


def _describe(prompt: Prompt) -> str:
    blocks = [prompt] if isinstance(prompt, str) else prompt
    return "\n\n".join(map(_describe_block, blocks))


def _describe_block(block: str | s.ContentBlock) -> str:
    match block:
        case str(text) | s.TextContent(text=text):
            return text
        case s.EmbeddedResource(resource=resource):
            return f"[{resource.uri}]"
        case _:
            return f"[{getattr(block, 'uri', None) or block.type}]"
