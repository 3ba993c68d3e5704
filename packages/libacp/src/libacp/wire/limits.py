"""How much a connection takes from its peer."""

import os
import re
from dataclasses import dataclass

MIB = 1024 * 1024
_VARIABLE = "CONTENOX_MAX_MESSAGE_BYTES"
# Below this, not even the handshake fits.
_LEAST_BYTES = 1024


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The bounds of one connection."""

    message_bytes: int = 64 * MIB
    """The longest line, in either direction."""
    requests_in_flight: int = 1024
    """The peer's requests that may run at once."""
    buffered_bytes: int = 16 * MIB
    """The messages that may queue while a notification handler waits for the peer."""
    advice: str = "raise it with `Limits.message_bytes`"
    """Ends the refusal of a long message: how the user of your program allows more."""


def limits_from_environment() -> Limits:
    """The default of Contenox's host and of its chains. Raises `ValueError` for a bad variable."""
    given = os.environ.get(_VARIABLE, "").strip() or str(Limits.message_bytes)
    if not re.fullmatch("[0-9]{1,18}", given) or int(given) < _LEAST_BYTES:
        raise ValueError(
            f"{_VARIABLE} takes a whole number of bytes, at least {_LEAST_BYTES}, not {given!r}; "
            f"unset it for the default of {Limits.message_bytes}"
        )
    return Limits(message_bytes=int(given), advice=f"raise it with {_VARIABLE}")


def size(count: int) -> str:
    return f"{count // MIB} MiB" if count % MIB == 0 else f"{count} bytes"
