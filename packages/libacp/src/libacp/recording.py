"""A connection's frames in a file: a header line, then one JSON object for each frame."""

import json
import os
import stat
import time
from dataclasses import dataclass
from io import BufferedWriter
from pathlib import Path
from typing import Any, Literal, Self

from libacp.errors import AcpError, InvalidMessage
from libacp.masking import Masker, mask_secrets, mask_strings, mask_text
from libacp.wire import framing
from libacp.wire.serving import log

__all__ = ["Frame", "Recorder", "RecordingError", "read_recording"]

_FORMAT = "acp-recording"
_VERSION = 1
_HEADER_BYTES = 4096


class RecordingError(AcpError):
    """A recording cannot be made or read. The message names the file and the cause."""


@dataclass(frozen=True)
class Frame:
    """One line of a connection, `at` seconds into it.

    `content` is the message, or the line's text if that was not a JSON object.
    """

    at: float
    sender: Literal["client", "agent"]
    content: dict[str, Any] | str


class Recorder:
    """A `Tap` for a client's connection that writes to `path`, inside a `with` block.

    Secrets are masked, only the owner may read the file, and each frame is written as it passes.
    If the disk fills, this logs a warning and stops, and the connection goes on.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._file: BufferedWriter | None = None
        self._began = 0.0

    def __enter__(self) -> Self:
        try:
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            self._file = os.fdopen(descriptor, "wb")
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                os.fchmod(descriptor, 0o600)
                self._file.truncate()
            self._write({"format": _FORMAT, "version": _VERSION})
        except OSError as error:
            self._close()
            raise RecordingError(f"cannot record to {self._path}: {error.strerror}") from error
        self._began = time.monotonic()
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    def __call__(self, direction: Literal["sent", "received"], line: bytes) -> None:
        sender = "client" if direction == "sent" else "agent"
        try:
            at = round(time.monotonic() - self._began, 3)
            self._write({"at": at, "from": sender} | _masked(line))
        except OSError as error:
            log.warning("stopped recording to %s: %s", self._path, error.strerror)
            self._close()

    def _write(self, entry: dict[str, Any]) -> None:
        if self._file is not None:
            self._file.write(framing.dump(entry) + b"\n")
            self._file.flush()

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            # All was flushed or has failed already, and must not be tried again.
            file.raw.close()


def _masked(line: bytes) -> dict[str, Any]:
    mask = Masker()
    try:
        message = mask_strings(framing.parse(line), mask)
    except InvalidMessage:
        return {"text": mask_text(mask(line.decode(errors="replace")))}
    if isinstance(message, dict):
        return {"message": mask_secrets(message)}
    return {"text": framing.dump(mask_secrets(message)).decode()}


def read_recording(path: str | os.PathLike[str]) -> list[Frame]:
    """The frames in a `Recorder`'s file. A last line that a kill cut short is left out."""
    frames = []
    try:
        with Path(path).open("rb") as file:
            _check_header(path, file.readline(_HEADER_BYTES))
            for number, line in enumerate(file, start=2):
                if frame := _frame(line):
                    frames.append(frame)
                elif line.strip() and line.endswith(b"\n"):
                    shape = 'a JSON object with "at", "from", and "message" or "text"'
                    raise RecordingError(f"{path}: line {number}: a frame is {shape}")
    except OSError as error:
        raise RecordingError(f"{path}: cannot read it: {error.strerror}") from error
    return frames


def _check_header(path: object, line: bytes) -> None:
    header = _json(line)
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise RecordingError(f"{path}: line 1: not a recording; record a run to make one")
    if header.get("version") != _VERSION:
        problem = f"a recording of version {header.get('version')!r}, and only {_VERSION} is known"
        raise RecordingError(f"{path}: {problem}; upgrade, or record again")


def _frame(line: bytes) -> Frame | None:
    match _json(line):
        case {"at": int(at) | float(at), "from": "client" | "agent" as sender, **rest}:
            match rest:
                case {"message": dict(content)} | {"text": str(content)}:
                    return Frame(at, sender, content)
    return None


def _json(line: bytes) -> Any:
    try:
        return json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return None
