"""The limits of every connection that a command makes."""

import os
import re

from contenoxcli.failure import Failure
from libacp import Limits

VARIABLE = "CONTENOX_MAX_MESSAGE_BYTES"
# Below this, not even the handshake fits.
_LEAST_BYTES = 1024


def connection_limits() -> Limits:
    given = os.environ.get(VARIABLE, "").strip() or str(Limits.message_bytes)
    if not re.fullmatch("[0-9]{1,18}", given) or int(given) < _LEAST_BYTES:
        raise Failure(
            "usage",
            f"{VARIABLE} takes a whole number of bytes, at least {_LEAST_BYTES}, not {given!r}; "
            f"unset it for the default of {Limits.message_bytes}",
        )
    return Limits(message_bytes=int(given), advice=f"raise it with {VARIABLE}")
