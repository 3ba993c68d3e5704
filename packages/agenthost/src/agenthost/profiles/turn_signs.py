"""Tells how a turn went, for agents that end it normally although their model has failed. No I/O.

Each agent gives another sign, which its profile names. An honest reply may quote an error, so the
wording of the reply is the last resort.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from agenthost.profiles.profile import AgentProfile, value_at


def model_error(
    profile: AgentProfile, journal: Iterable[bytes], last_chunk: str, *, lacks_usage: bool
) -> str | None:
    """Return None if the model answered. Otherwise return its error, or "" if that is not known.

    `journal` has the lines that the turn added to the agent's own record of the conversation.
    """
    is_worded = bool(profile.failure_reply and re.match(profile.failure_reply, last_chunk.strip()))
    for entry in reversed(list(_entries(journal))):
        if _fits(entry, profile.journal["error"]):
            return str(value_at(entry, profile.journal["message"]) or "")
        if _fits(entry, profile.journal["answer"]):
            return None
    return "" if is_worded or (profile.failure_lacks_usage and lacks_usage) else None


def _entries(lines: Iterable[bytes]) -> Iterable[object]:
    for line in lines:
        with suppress(ValueError, RecursionError):
            yield json.loads(line)


def _fits(entry: object, values: Mapping[str, Any]) -> bool:
    return all(value_at(entry, path) == value for path, value in values.items())
