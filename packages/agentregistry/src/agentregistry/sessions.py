"""Named sessions, which a later process can continue, and their transcripts."""

import json
import os
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from agentregistry.database import Database, now
from agentregistry.errors import ConflictError
from agentregistry.folders import remove_tree
from agentregistry.names import check_name, not_found
from agentregistry.session_locks import using

COPIES = "copies"


@dataclass(frozen=True)
class SavedSession:
    """What is needed to continue a conversation with an agent."""

    name: str
    agent: str
    session_id: str
    """The agent's own id for the conversation. Empty if the next prompt starts a new one."""
    cwd: str
    additional_directories: tuple[str, ...]
    created_at: datetime
    updated_at: datetime
    copy: str | None = None
    """The name of the private copy of `cwd` that it works in, if it has one."""


@dataclass(frozen=True)
class SavedTurn:
    """One prompt of a saved session, and what came of it."""

    prompt: str
    reply: str
    stop_reason: str | None
    """None if the turn failed before the agent ended it."""
    tool_calls: tuple[str, ...]
    """The title of each tool call."""
    created_at: datetime
    tool_outcomes: tuple[str, ...] = ()
    """For each tool call, `denied` or its last status. Empty if the turn was saved without."""


def _read_session(row: sqlite3.Row) -> SavedSession:
    details = json.loads(row["details_json"])
    details.pop("terms", None)
    return SavedSession(
        name=row["name"],
        additional_directories=tuple(details.pop("additional_directories", ())),
        created_at=datetime.fromisoformat(row["created_at"]),
        updated_at=datetime.fromisoformat(row["updated_at"]),
        **details,
    )


def _read_turn(row: sqlite3.Row) -> SavedTurn:
    details = json.loads(row["details_json"])
    return SavedTurn(
        tool_calls=tuple(details.pop("tool_calls", ())),
        tool_outcomes=tuple(details.pop("tool_outcomes", ())),
        created_at=datetime.fromisoformat(row["created_at"]),
        **details,
    )


class Sessions:
    """The saved sessions, as `Registry.sessions`.

    Details are stored as JSON, which can hold any string, such as a path that is not UTF-8.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(
        self,
        name: str,
        *,
        agent: str,
        session_id: str,
        cwd: str | os.PathLike[str],
        additional_directories: Sequence[str | os.PathLike[str]] = (),
        copy: str | None = None,
        terms: Mapping[str, Any] | None = None,
    ) -> SavedSession:
        """Save a new session. `terms` is any JSON object that its later jobs need to read."""
        check_name(name)
        details = {
            "agent": agent,
            "session_id": session_id,
            "cwd": str(Path(cwd).absolute()),
            "additional_directories": [str(Path(d).absolute()) for d in additional_directories],
            "copy": copy and Path(check_name(copy)).name,
            "terms": terms,
        }
        with self._database.transaction():
            if self.find(name):
                raise ConflictError(
                    f"a session is already named {name!r}. Choose another name.",
                    hint=("remove_session", name),
                )
            moment = now()
            self._database.execute(
                "INSERT INTO sessions (name, details_json, created_at, updated_at) "
                "VALUES (?, ?, ?, ?)",
                name,
                json.dumps(details),
                moment,
                moment,
            )
            return self.get(name)

    def find(self, name: str) -> SavedSession | None:
        return self._database.named(_read_session, "sessions", name)

    def find_with(self, name: str, agent: str) -> SavedSession | None:
        """The session that an agent would continue under a name. Another agent's is refused."""
        saved = self.find(name)
        if saved and saved.agent != agent:
            raise ConflictError(
                f"the session {name!r} is with the agent {saved.agent!r}. Choose another name.",
                hint=("remove_session", name),
            )
        return saved

    def get(self, name: str) -> SavedSession:
        if session := self.find(name):
            return session
        raise not_found("session", name, self._database.names("sessions"), "list_sessions")

    def append_turn(
        self,
        name: str,
        *,
        prompt: str,
        reply: str,
        stop_reason: str | None,
        tool_calls: Sequence[str] = (),
        tool_outcomes: Sequence[str] = (),
    ) -> None:
        details = {
            "prompt": prompt,
            "reply": reply,
            "stop_reason": stop_reason,
            "tool_calls": list(tool_calls),
            "tool_outcomes": list(tool_outcomes),
        }
        with self._database.transaction():
            moment = now()
            self._database.execute(
                "INSERT INTO turns (session, details_json, created_at) VALUES (?, ?, ?)",
                self.get(name).name,
                json.dumps(details),
                moment,
            )
            self._database.execute(
                "UPDATE sessions SET updated_at = ? WHERE name = ?", moment, name
            )

    def amend_reply(self, name: str, reply: str) -> None:
        """Replace the last turn's reply, for an agent that added to it after the turn's end."""
        with self._database.transaction():
            self._database.execute(
                "UPDATE turns SET details_json = json_set(details_json, '$.reply', json(?))"
                " WHERE id = (SELECT max(id) FROM turns WHERE session = ?)",
                json.dumps(reply),
                name,
            )

    def set_session_id(self, name: str, session_id: str) -> None:
        """Point the name at another of the agent's conversations. The transcript and copy stay."""
        self._set_detail(name, "session_id", session_id)

    def terms(self, name: str) -> Any:
        """The terms that were saved with a session, or None if it has none."""

        def read(row: sqlite3.Row) -> Any:
            return json.loads(row["details_json"]).get("terms")

        return self._database.named(read, "sessions", name)

    def set_terms(self, name: str, terms: Mapping[str, Any]) -> None:
        self._set_detail(name, "terms", terms)

    def _set_detail(self, name: str, key: str, value: object) -> None:
        with self._database.transaction():
            self._database.execute(
                "UPDATE sessions SET details_json = json_set(details_json, ?, json(?))"
                " WHERE name = ?",
                f"$.{key}",
                json.dumps(value),
                self.get(name).name,
            )

    def transcript(self, name: str) -> list[SavedTurn]:
        """The session's turns, oldest first."""
        query = "SELECT * FROM turns WHERE session = ? ORDER BY id"
        return self._database.select(_read_turn, query, self.get(name).name)

    def list(self) -> list[SavedSession]:
        """Every session, the one used last first."""
        query = "SELECT * FROM sessions ORDER BY updated_at DESC, name"
        return self._database.select(_read_session, query)

    def remove(self, name: str) -> None:
        """Forget a session, its transcript and its copy, unless it is locked."""
        with self.lock(self.get(name).name):
            if copy := self.get(name).copy:
                remove_tree(self._database.path.parent / COPIES / copy)
            with self._database.transaction():
                self._database.execute("DELETE FROM sessions WHERE name = ?", name)

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Be the only user of this name, saved or not. Fails at once if another holds it."""
        return using(self._database.path.parent, name)
