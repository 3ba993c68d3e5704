"""The progress that `--quiet` still shows: warnings and denials.

An agent that is denied something often goes on and exits 0, so these lines may be the only sign.
"""

from __future__ import annotations

from agenthost import Event
from agenthost.toolkit import events
from contenoxcli.terminal.progress import Progress
from libacp import schema as s


class TerseProgress(Progress):
    failed_check: str | None = None
    """The output of the last attempt's first failed check. It is held back, as a retry may pass."""
    _attempt = 0

    def lines(self, event: events.Updated) -> list[str]:
        is_trouble = isinstance(event.update, s.Notice) and event.update.severity != "info"
        return super().lines(event) if is_trouble else []

    def event_line(self, event: Event, *, hint: bool = True) -> str | None:
        line = super().event_line(event, hint=hint)
        if isinstance(event, events.Verified):
            if event.verification.attempts != self._attempt:
                self.failed_check, self._attempt = None, event.verification.attempts
            if event.verification.exit_code or event.hides_failure:
                self.failed_check = self.failed_check or line
            return None
        return line
