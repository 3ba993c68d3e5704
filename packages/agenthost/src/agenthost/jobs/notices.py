"""Where notices go when a Python program runs a job, and nobody watches its events."""

import logging

from agenthost.state.events import Event, Notice

log = logging.getLogger("agenthost")


def log_notice(event: Event) -> None:
    if isinstance(event, Notice):
        log.warning("%s", event.message, extra={"hint": event.hint})
