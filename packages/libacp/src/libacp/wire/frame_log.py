"""Each frame of a connection on the logger `libacp.frames`, with secrets masked."""

import logging
from collections.abc import Callable
from typing import Literal

from libacp.errors import InvalidMessage
from libacp.masking import log_masker, mask_secrets, mask_strings
from libacp.wire.framing import dump, parse

Direction = Literal["sent", "received"]
Tap = Callable[[Direction, bytes], None]

SHOWN_CHARACTERS = 2000

log = logging.getLogger("libacp.frames")


def with_logging(tap: Tap | None, peer: str) -> Tap | None:
    """A tap that also logs, if the logger is enabled now. Otherwise frames cost nothing more."""
    if not log.isEnabledFor(logging.DEBUG):
        return tap

    def log_frame(direction: Direction, line: bytes) -> None:
        log.debug("%s %s: %s", "to" if direction == "sent" else "from", peer, _shown(line))
        if tap is not None:
            tap(direction, line)

    return log_frame


def _shown(line: bytes) -> str:
    mask = log_masker(SHOWN_CHARACTERS + 1)
    try:
        text = dump(mask_strings(mask_secrets(parse(line)), mask)).decode()
    except InvalidMessage:
        text = mask(line.decode(errors="replace"))
    if len(text) > SHOWN_CHARACTERS:
        return f"{text[:SHOWN_CHARACTERS]}… ({len(line)} bytes)"
    return text
