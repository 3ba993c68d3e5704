"""A job's events as JSON lines: written as they happen."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import anyio

from agenthost.secrets import Secrets
from agenthost.state import events
from libacp.toolkit import StreamMasker, mask_strings

MAX_LOG_BYTES = 64 * 1024**2
_BATCH_CHUNKS = 512


class EventLog:
    """Appends a job's events to a file, with secrets masked.

    An agent may send a reply in many thousands of chunks, so consecutive chunks of one message are
    joined into one line. They are written when the agent pauses, when another event comes, or when
    enough have gathered. If the log cannot be written, `warn` is called once and the job goes on.
    """

    def __init__(self, file: Path, secrets: Secrets, warn: Callable[[str], None]) -> None:
        self._descriptor: int | None = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._mask, self._chunk_mask = secrets.mask, StreamMasker(secrets.mask)
        self._warn = warn
        self._size = 0
        self._texts: list[str] = []
        self._message: tuple[str, str, str | None, bool] | None = None
        """The `message_key` of the message that `_texts` belong to."""
        self._added: anyio.Event | None = None

    def add_update(self, event: events.Updated) -> None:
        update: Any = event.update
        if not event.is_text_chunk:
            self.add(event)
            return
        if (message := event.message_key) != self._message:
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
            line: dict[str, Any] = {"type": "prompt", "text": event.text}
        elif isinstance(event, events.Notice):
            line = {"type": "notice", "message": event.message, "hint": list(event.hint)}
        elif isinstance(event, events.TerminalEnded):
            line = {"type": "terminal", **vars(event)}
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
        """Write the waiting chunks as one line.

        A secret can span chunks, so the masker holds back an ending that could be the start of one.
        `last` releases it.
        """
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
    with suppress(FileNotFoundError), file.open("rb") as lines:
        yield from whole_lines(lines)


def whole_lines(file: BinaryIO) -> Iterator[dict[str, Any]]:
    """Parse the complete lines from the file's position on, leaving a partial one for next time."""
    while (line := file.readline()).endswith(b"\n"):
        with suppress(ValueError):
            yield json.loads(line)
    file.seek(-len(line), os.SEEK_CUR)
