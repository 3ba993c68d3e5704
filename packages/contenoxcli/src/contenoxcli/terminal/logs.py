"""The libraries' warnings on stderr, and with CONTENOX_LOG=debug every frame too."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.text import note

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO}


class _Notes(logging.Handler):
    def __init__(self, *, tracebacks: bool) -> None:
        super().__init__()
        self._tracebacks = tracebacks

    def emit(self, record: logging.LogRecord) -> None:
        message = self.format(record) if self._tracebacks else record.getMessage()
        note(f"{record.levelname.lower()}: {advised(message, getattr(record, 'hint', ()))}")


@contextmanager
def showing_logs() -> Iterator[None]:
    level = _LEVELS.get(os.environ.get("CONTENOX_LOG", "").lower(), logging.WARNING)
    handler = _Notes(tracebacks=level == logging.DEBUG)
    with ExitStack() as undo:
        for logger in map(logging.getLogger, ("libacp", "agenthost", "contenoxcli")):
            undo.callback(logger.setLevel, logger.level)
            undo.callback(setattr, logger, "propagate", logger.propagate)
            undo.callback(logger.removeHandler, handler)
            logger.setLevel(level)
            logger.addHandler(handler)
            logger.propagate = False
        yield
