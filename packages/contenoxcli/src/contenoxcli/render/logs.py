"""The libraries' warnings on stderr, and with CONTENOX_LOG=debug every frame too."""

import logging
import os

from contenoxcli.render.text import note

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO}


class _Notes(logging.Handler):
    def __init__(self, *, tracebacks: bool) -> None:
        super().__init__()
        self._tracebacks = tracebacks

    def emit(self, record: logging.LogRecord) -> None:
        message = self.format(record) if self._tracebacks else record.getMessage()
        note(f"{record.levelname.lower()}: {message}")


def show_logs() -> None:
    level = _LEVELS.get(os.environ.get("CONTENOX_LOG", "").lower(), logging.WARNING)
    handler = _Notes(tracebacks=level == logging.DEBUG)
    for name in ("libacp", "agenthost", "contenoxcli"):
        logger = logging.getLogger(name)
        logger.setLevel(level)
        logger.addHandler(handler)
        logger.propagate = False
