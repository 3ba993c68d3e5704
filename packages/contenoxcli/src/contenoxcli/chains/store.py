"""Saved sessions: a folder each, holding `session.json`, `memory.json` and a file for each turn.

Every file is replaced whole, so a kill leaves the old one or the new one. A turn has a file of
its own, so saving it costs no more as the session grows, and two processes lose none of each
other's turns.
"""

import json
import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, TypeVar
from uuid import uuid4

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from contenoxcli.chains.errors import ChainError
from libacp.toolkit import Masker, mask_strings

VERSION = 1
MAX_SESSIONS = 1000
_SESSION_ID = re.compile(r"[0-9a-f]{32}")


class _Saved(BaseModel):
    model_config = ConfigDict(defer_build=True)

    version: int = VERSION


class Summary(_Saved):
    id: str = Field(default_factory=lambda: uuid4().hex, pattern=f"^{_SESSION_ID.pattern}$")
    chain: str
    cwd: str
    additional_directories: list[str] = []
    title: str | None = None
    updated_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))


class Memory(_Saved):
    """A model's messages for each task, and the id of a session for each delegated agent."""

    conversations: dict[str, Any] = {}
    worker_sessions: dict[str, str] = {}


class SavedTurn(_Saved):
    """What the user was shown, to be shown again on a load."""

    updates: list[dict[str, Any]]


_S = TypeVar("_S", bound=_Saved)


class SessionStore:
    """The saved sessions of one chain. Those of other chains in the same folder are ignored."""

    def __init__(self, folder: Path, chain: str) -> None:
        self._folder = folder
        self._chain = chain

    def find(self, session_id: str) -> Summary | None:
        path = self._folder / session_id / "session.json"
        if not _SESSION_ID.fullmatch(session_id) or not path.exists():
            return None
        summary = _read(path, Summary)
        summary.id = session_id
        return summary if summary.chain == self._chain else None

    def summaries(self) -> list[Summary]:
        """Newest first. An unreadable session is skipped here; loading it reports the error."""
        found = []
        for path in self._folder.glob("*/session.json"):
            with suppress(ChainError):
                found.append(self.find(path.parent.name))
        return sorted(filter(None, found), key=position, reverse=True)

    def memory(self, session_id: str) -> Memory:
        path = self._folder / session_id / "memory.json"
        return _read(path, Memory) if path.exists() else Memory()

    def turns(self, session_id: str) -> Iterator[SavedTurn]:
        for path in sorted((self._folder / session_id).glob("turn-*.json")):
            yield _read(path, SavedTurn)

    def save_summary(self, summary: Summary) -> None:
        self._write(summary.id, "session.json", summary)

    def save_memory(self, session_id: str, memory: Memory, secrets: Collection[str] = ()) -> None:
        conversations = mask_strings(memory.conversations, Masker(secrets))
        self._write(
            session_id, "memory.json", memory.model_copy(update={"conversations": conversations})
        )

    def save_turn(
        self, session_id: str, name: str, turn: SavedTurn, secrets: Collection[str] = ()
    ) -> None:
        """Mask `secrets`, and also this process's API keys, which a command like `env` prints."""
        self._write(
            session_id, name, SavedTurn(updates=mask_strings(turn.updates, Masker(secrets)))
        )

    def delete(self, session_id: str) -> None:
        with suppress(ChainError):  # A damaged session can still be deleted.
            if self.find(session_id) is None:
                return
        folder = self._folder / session_id
        with _explained(f"cannot delete {folder}"):
            (folder / "session.json").unlink()
            shutil.rmtree(folder)

    def prune(self, spared: Collection[str]) -> None:
        """Delete the least recently used sessions past the limit, except the `spared` ids."""
        if sum(1 for _ in self._folder.glob("*")) > MAX_SESSIONS:
            for summary in self.summaries()[MAX_SESSIONS:]:
                if summary.id not in spared:
                    with suppress(ChainError):  # Another process may be pruning too.
                        self.delete(summary.id)

    def _write(self, session_id: str, name: str, value: _Saved) -> None:
        folder = self._folder / session_id
        with _explained(f"cannot save the session in {folder}"):
            for level in (self._folder.parent, self._folder, folder):
                level.mkdir(mode=0o700, parents=True, exist_ok=True)
            with NamedTemporaryFile("w", dir=folder, suffix=".tmp", delete=False) as file:
                try:
                    file.write(json.dumps(value.model_dump(mode="json")))
                    file.flush()
                    os.fsync(file.fileno())
                    Path(file.name).replace(folder / name)
                finally:
                    Path(file.name).unlink(missing_ok=True)


def new_turn_name() -> str:
    return f"turn-{time.time_ns():020}.json"


def position(summary: Summary) -> str:
    """A session's sort key, which is also the cursor of `session/list`."""
    return f"{summary.updated_at.astimezone(UTC):%Y%m%d%H%M%S%f}-{summary.id}"


def _read(path: Path, kind: type[_S]) -> _S:
    with _explained(f"cannot read {path}"):
        data = path.read_bytes()
    try:
        document = json.loads(data)
        if document["version"] > VERSION:
            raise ChainError(f"{path} was saved by a later Contenox; upgrade to load this session")
        return kind.model_validate(document)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ChainError(f"{path} is damaged; restore it, or delete the session") from error


@contextmanager
def _explained(attempt: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ChainError(f"{attempt}: {error.strerror}") from error
