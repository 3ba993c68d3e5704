"""Finds a login link in what an agent prints outside the protocol, and then waits on."""

import re
from collections.abc import Callable

_LINE_BYTES = 8192
_MOST_LINKS = 10
_ABOUT_A_LOGIN = re.compile(r"(?i)\b(?:log ?in|sign[ -]?in|authori[sz]e|authenticate|oauth2?)\b")


class LoginLinks:
    """Gives `show` each line with such a link, and the line after it, which may hold a code.

    During a login, every line is of interest: say so with `everything`.
    """

    def __init__(self, show: Callable[[str], None], *, everything: bool = False) -> None:
        self.everything = everything
        self._show = show
        self._unfinished = b""
        self._previous = ""
        self._after_link = False
        self._links_left = _MOST_LINKS

    def feed(self, data: bytes) -> None:
        if not (self._links_left or self.everything):
            return
        *lines, rest = (self._unfinished + data).split(b"\n")
        self._unfinished = rest[-_LINE_BYTES:]
        for line in filter(
            None, (line[:_LINE_BYTES].decode(errors="replace").strip() for line in lines)
        ):
            is_link = "https://" in line and bool(_ABOUT_A_LOGIN.search(f"{self._previous} {line}"))
            is_link = is_link and self._links_left > 0
            if self.everything or is_link or (self._after_link and "code" in line.lower()):
                self._show(line)
            self._links_left -= is_link
            self._previous, self._after_link = line, is_link

    def tap(self, direction: str, line: bytes) -> None:
        """For the lines of stdout. Those of the protocol start with a brace."""
        if direction == "received" and not line.lstrip().startswith(b"{"):
            self.feed(line + b"\n")
