"""Replaces a session with a fresh one on the same running agent, as `/new` does in a chat."""

from __future__ import annotations

from contextlib import suppress

import anyio

from agenthost.errors import AgentError
from agenthost.session.connection import Connection
from agenthost.session.session import Session, driver_of
from libacp import schema as s

_CLOSE_SECONDS = 5.0


async def open_successor(conn: Connection, old: Session) -> Session:
    """Open an empty session with the same folders, options and mode as `old`."""
    cwd, *more = driver_of(old).guard.state.folders.roots
    new = await conn.new_session(cwd, more)
    # One option may depend on another, as effort does on the model, so look again after each.
    for option, value in _values(old).items():
        if _values(new).get(option, value) != value:
            await new.set_option(option, value)
    if old.model and old.model != new.model:
        await new.set_option("model", old.model)
    if old.mode and old.mode != new.mode:
        await new.set_mode(old.mode)
    return new


async def retire(old: Session, new: Session) -> None:
    """Let the agent free the old session. The new one works even if it cannot."""
    driver = driver_of(old)
    with suppress(AgentError), anyio.move_on_after(_CLOSE_SECONDS):
        # An agent that gives every session the same id would close the new one.
        await (driver.release() if old.id == new.id else driver.close())


def _values(session: Session) -> dict[str, str | bool]:
    known = (s.SessionConfigSelect, s.SessionConfigBoolean)
    return {o.id: o.current_value for o in session.options if isinstance(o, known)}
