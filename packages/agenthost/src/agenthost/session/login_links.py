"""Finds login links in what an agent prints outside the protocol."""

import re
from collections.abc import Callable

_LINE_BYTES = 8192
_MOST_LINKS = 10
_ABOUT_A_LOGIN = r"(?i)\b(?:log ?in|sign[ -]?in|authori[sz]e|authenticate|oauth2?)\b"


class LoginLinks:
    """Watches an agent's output, and calls `show` with each line that has a login link.

    Some agents print such a link and then wait, which would look like a hang. The next line is
    shown too if it mentions a code. With `everything`, as during an explicit login, all lines are
    shown.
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
            is_link = "https://" in line and bool(
                re.search(_ABOUT_A_LOGIN, f"{self._previous} {line}")
            )
            is_link = is_link and self._links_left > 0
            if self.everything or is_link or (self._after_link and "code" in line.lower()):
                self._show(line)
            self._links_left -= is_link
            self._previous, self._after_link = line, is_link

    def tap(self, direction: str, line: bytes) -> None:
        """A `Tap` that feeds in the lines on the agent's stdout that are not protocol messages."""
        if direction == "received" and not line.lstrip().startswith(b"{"):
            self.feed(line + b"\n")
