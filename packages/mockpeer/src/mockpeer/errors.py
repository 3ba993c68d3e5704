"""How mockpeer complains."""

import os
import sys
from typing import NoReturn

EXIT_BY_GRADE = {"passed": 0, "failed": 1, "ungraded": 3}
EXIT_MISMATCH = 70
EXIT_BAD_SETTING = 78
EXIT_AFTER_INIT = 91


class BadSetting(Exception):
    """A variable, the file that it names, or a standard stream cannot be used."""


class ClientLeft(Exception):
    """mockpeer waits for, or writes to, a client that is gone."""


def complain(problem: object) -> None:
    """One line on stderr, with no character that a terminal would act on."""
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(problem))
    print(f"mockpeer: {line}", file=sys.stderr, flush=True)


def give_up(problem: object) -> NoReturn:
    """The client did not do what a script expects. Nothing is louder than to exit."""
    complain(problem)
    os._exit(EXIT_MISMATCH)
