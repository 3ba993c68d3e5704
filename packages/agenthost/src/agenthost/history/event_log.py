"""A job's events as JSON lines: written as they happen, and read back as its turns."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio

from agenthost.local.folders import FarFolders
from agenthost.secrets import Secrets
from agenthost.state import events
from agenthost.state.result import result_of
from agenthost.state.session_state import SessionState
from agenthost.state.turn import Turn
from libacp import AcpError, decode
from libacp import schema as s
from libacp.toolkit import StreamMasker, mask_strings

MAX_LOG_BYTES = 64 * 1024**2
_BATCH_CHUNKS = 512
_CHUNKS = (s.AgentMessageChunk, s.AgentThoughtChunk)


class EventLog:
    """The chunks of a message that arrive together are one line, so a flood costs little.

    If the log cannot be written, `warn` is told, once, and the job goes on.
    """

    def __init__(self, file: Path, secrets: Secrets, warn: Callable[[str], None]) -> None:
        self._descriptor: int | None = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._mask, self._chunk_mask = secrets.mask, StreamMasker(secrets.values)
        self._warn = warn
        self._size = 0
        self._texts: list[str] = []
        self._message: tuple[str, str, str | None, bool] | None = None
        """Whose chunks `_texts` are: the session, kind and id, and whether they are the reply."""
        self._added: anyio.Event | None = None

    def add_update(self, event: events.Updated) -> None:
        update: Any = event.update
        if type(update) not in _CHUNKS or type(update.content) is not s.TextContent:
            self.add(event)
            return
        message = (
            event.session_id,
            update.session_update,
            update.message_id,
            event.reply is not None,
        )
        if message != self._message:
            self._write_chunks(last=True)
            self._message = message
        self._texts.append(update.content.text)
        if len(self._texts) >= _BATCH_CHUNKS:
            self._write_chunks()
        elif self._added is not None:
            self._added.set()
            self._added = None

    def add(self, event: events.Event) -> None:
        if isinstance(event, events.Prompted):
            line = {"type": "prompt", "text": event.text}
        elif event.type:
            line = event.as_json()
        else:
            return
        self._write_chunks(last=True)
        self._write(mask_strings(line, self._mask))

    async def keep_writing(self) -> None:
        """Write the waiting chunks whenever the agent pauses."""
        while True:
            self._added = added = anyio.Event()
            self._write_chunks()
            await added.wait()

    def close(self) -> None:
        self._write_chunks(last=True)
        self._stop()

    def _write_chunks(self, *, last: bool = False) -> None:
        text = self._chunk_mask.feed("".join(self._texts)) if self._texts else ""
        self._texts.clear()
        if (text := text + (self._chunk_mask.end() if last else "")) and self._message:
            session_id, kind, message_id, is_reply = self._message
            update = {"sessionUpdate": kind, "content": {"type": "text", "text": text}}
            update |= {"messageId": message_id} if message_id else {}
            line = {"type": "update", "session_id": session_id, "update": update}
            self._write(line if is_reply else line | {"aside": True})

    def _write(self, line: dict[str, Any]) -> None:
        if self._descriptor is None:
            return
        data = json.dumps(line, separators=(",", ":")).encode() + b"\n"
        self._size += len(data)
        try:
            if self._size > MAX_LOG_BYTES:
                raise OSError(0, f"they are past the limit of {MAX_LOG_BYTES // 1024**2} MiB")
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self._stop()
            self._warn(f"the rest of this job's events are not recorded: {error.strerror}")

    def _stop(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def read_events(file: Path) -> Iterator[dict[str, Any]]:
    """A job that was killed may have left half of a line."""
    with suppress(FileNotFoundError), file.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                yield json.loads(line)


def replay_turns(file: Path) -> tuple[str, list[tuple[str, Turn]]]:
    """The id of the job's last session, and each prompt of that session with its turn."""
    state = SessionState("", FarFolders(Path("/")))
    turns: list[tuple[str, Turn]] = []
    for event in read_events(file):
        match event["type"]:
            case "session":
                state.rename(event["session_id"])
                turns.clear()
            case "prompt":
                turns.append((event["text"], state.begin_turn(collect=True)))
            case "update" if "aside" not in event:
                with suppress(AcpError):
                    state.apply(decode(s.SessionUpdate, event["update"]))
    return state.id, turns


def replay(agent: str, file: Path) -> dict[str, Any]:
    """As much of the JSON result as the events tell."""
    state = SessionState("", FarFolders(Path("/")))
    turns = {state.turn: None}
    told: dict[str, Any] = {"permissions": [], "unasked": [], "blocked_hosts": []}
    for event in read_events(file):
        match kind := event.pop("type"):
            case "prompt":
                turns[state.begin_turn(collect=True)] = None
            case "update" if "aside" not in event:
                with suppress(AcpError):
                    state.apply(decode(s.SessionUpdate, event["update"]))
            case "session":
                state.rename(event["session_id"])
            case "permission":
                told["permissions"].append(event)
            case "unasked":
                told[kind].append(event)
            case "blocked":
                told["blocked_hosts"].append(event["host"])
            case "verify":
                told[kind] = event
    return replace(result_of(agent, list(turns)), session_id=state.id or None).as_json() | told
