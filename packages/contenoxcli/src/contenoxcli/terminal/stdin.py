"""What the user gives as a prompt: words on the command line, and what is piped in."""

import os
import select
import sys
from collections.abc import Sequence

import anyio

from contenoxcli.errors import CommandError
from contenoxcli.terminal.text import note

MAX_STDIN_BYTES = 32 * 1024 * 1024
_PATIENCE_SECONDS = 1.0


async def prompt_from(words: Sequence[str] | None, *, with_stdin: bool) -> str:
    parts = [from_words(words), await from_stdin() if with_stdin else ""]
    return "\n\n".join(part for part in parts if part.strip())


def from_words(words: Sequence[str] | None) -> str:
    """Join the prompt's words. A shell may pass invalid UTF-8, which JSON cannot carry."""
    return decoded(os.fsencode(" ".join(words or ())), "the prompt")


def decoded(data: bytes | bytearray, source: str) -> str:
    """Decode UTF-8. Only warn of bad bytes, as a diff with one Latin-1 line is still useful."""
    try:
        return data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        note(
            f"warning: {source} is not UTF-8, first at byte {error.start + 1}; what cannot be "
            "read is sent as \ufffd. To keep it, convert it first, as with `iconv -t UTF-8`."
        )
        return data.decode("utf-8-sig", "replace")


async def read_stdin() -> bytes:
    """The next piece of stdin, which is empty at its end."""
    if sys.stdin is None:
        return b""
    try:
        # A plain file is always ready, and cannot be waited for.
        if not select.select([0], [], [], 0)[0]:
            await anyio.wait_readable(0)
        return os.read(0, 1024 * 1024)
    except OSError as error:
        raise CommandError("usage", f"cannot read stdin: {error.strerror}") from error


async def from_stdin() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    data, patience = bytearray(), _PATIENCE_SECONDS
    while len(data) <= MAX_STDIN_BYTES:
        with anyio.move_on_after(patience):
            if not (chunk := await read_stdin()):
                return decoded(data, "stdin")
            data += chunk
            continue
        note("Waiting for the end of stdin, to add it to the prompt. See --no-stdin.")
        patience = float("inf")
    limit = MAX_STDIN_BYTES // 1024**2
    raise CommandError(
        "usage", f"stdin is past the limit of {limit} MiB; name a file in the prompt"
    )
