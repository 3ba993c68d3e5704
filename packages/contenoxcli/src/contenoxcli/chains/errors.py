"""The ways in which a chain goes wrong."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

EarlyStop = Literal["refusal", "max_tokens", "max_turn_requests", "cancelled"]


class ChainError(Exception):
    """A chain cannot be read, or cannot go on. Its text is the whole message."""


class TaskFailed(ChainError):
    """One task failed, which `on_failure` may handle. Its text is the reason."""


class TurnStopped(Exception):
    """The turn ends here without an error, whatever `on_failure` says."""

    def __init__(self, reason: EarlyStop) -> None:
        super().__init__(reason)
        self.reason: EarlyStop = reason


def suggest(word: str, choices: Iterable[str]) -> str:
    """Advice for an error about an unknown word: the closest choice, or else the first few."""
    known = list(choices)[:50]
    if close := get_close_matches(word[:100], known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"use one of: {', '.join(known[:12])}{', …' if len(known) > 12 else ''}"
