"""How much a connection takes from its peer."""

from dataclasses import dataclass

MIB = 1024 * 1024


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


def size(count: int) -> str:
    return f"{count // MIB} MiB" if count % MIB == 0 else f"{count} bytes"
