"""Sessions that a later process continues by name."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from agenthost.connection import Connection
from agenthost.errors import BadRequest, CannotContinue
from agenthost.launch.launcher import PathLike
from agenthost.session.session import Prompt, Session
from agenthost.session.turn import Turn
from agentregistry import Registry, SavedSession
from libacp import schema as s


@asynccontextmanager
async def named_session(
    conn: Connection,
    registry: Registry,
    name: str,
    cwd: PathLike | None = None,
    additional_directories: Sequence[PathLike] = (),
) -> AsyncIterator[Session]:
    """Continue the session saved under a name, or start it. Its turns are recorded.

    No other process can use the name during the block. If the agent cannot continue the session,
    this raises `CannotContinue` and keeps the record. A new session is saved at its first prompt,
    since an agent need not keep one that had none.
    """
    with registry.sessions.lock(name):
        saved = registry.sessions.find_with(name, conn.name)
        if saved is None:
            session = await conn.new_session(cwd or ".", additional_directories)
            session._on_turn_start = partial(_save, registry, name, conn.name, session)
        else:
            session = await _continue(conn, saved, cwd, additional_directories)
        transcript = _Transcript(registry, name)
        session._on_turn_end = transcript.add
        try:
            yield session
        finally:
            session._on_turn_start = session._on_turn_end = None
            if session._running:
                if session._cancelled:
                    session.turn.stop_reason = "cancelled"
                transcript.add(session._running.prompt, session.turn)
            transcript.save()


def _save(registry: Registry, name: str, agent: str, session: Session) -> None:
    cwd, *more = session._state.folders.roots
    registry.sessions.create(
        name, agent=agent, session_id=session.id, cwd=cwd, additional_directories=more
    )
    session._on_turn_start = None


async def _continue(
    conn: Connection, saved: SavedSession, cwd: PathLike | None, more: Sequence[PathLike]
) -> Session:
    another = f"use another name, or run `contenox session remove {saved.name}`"
    if cwd is not None and conn._folders(cwd, ()).cwd != Path(saved.cwd):
        raise BadRequest(f"the session {saved.name!r} works in {saved.cwd}; {another}")
    try:
        folders = [*saved.additional_directories, *more]
        return await conn.continue_session(saved.session_id, saved.cwd, folders)
    except CannotContinue as error:
        raise CannotContinue(
            f"cannot continue the session {saved.name!r}: {error}\n"
            f"Its record is kept (`contenox session show {saved.name}`). To start anew, {another}."
        ) from error


class _Transcript:
    """Saves a turn when it ends. An agent may add to it late, so it is saved again if it grew."""

    def __init__(self, registry: Registry, name: str) -> None:
        self._sessions = registry.sessions
        self._name = name
        self._last: tuple[Turn, str] | None = None

    def add(self, prompt: Prompt, turn: Turn) -> None:
        self.save()
        self._sessions.append_turn(
            self._name,
            prompt=_describe(prompt),
            reply=turn.text,
            stop_reason=turn.stop_reason,
            tool_calls=[call.title for call in turn.tool_calls],
        )
        self._last = turn, turn.text

    def save(self) -> None:
        if self._last and self._last[0].text != self._last[1]:
            self._sessions.amend_reply(self._name, self._last[0].text)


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
