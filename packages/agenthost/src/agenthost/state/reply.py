"""Assembles a turn's text chunks into messages."""

from io import StringIO

from agenthost.errors import BadRequest

_WIDEST_INDENT = 200


class Reply:
    """The text of one turn's reply.

    ACP streams text as chunks, and does not mark where a message ends. A new one starts after a
    tool call, or when `messageId` changes. Messages are separated by a blank line, counting any
    newlines that the agent sent itself. Without `collect` the text is not stored, and the caller
    uses each `piece` as it arrives.
    """

    def __init__(self, *, collect: bool = True) -> None:
        self.readable = False
        """Whether it has anything but white space, such as words or an image."""
        self.piece = ""
        """What the last chunk added to the text, with the blank line before a new message."""
        self._messages: list[StringIO] | None = [StringIO(newline="")] if collect else None
        self._message_id: str | None = None
        self._has_words = False
        self._broken_off = False
        self._line_ends = 0
        self._indent = ""

    @property
    def messages(self) -> list[str]:
        if self._messages is None:
            raise BadRequest("this turn's text was not collected; pass collect=True")
        *earlier, last = (message.getvalue() for message in self._messages)
        return [*(text.rstrip("\r\n") for text in earlier), last] if last else []

    def break_off(self) -> None:
        """End the current message, so that the next text starts a new one."""
        self._broken_off = self._has_words

    def add(self, text: str, message_id: str | None) -> str:
        """Add a chunk, and return the text to print for it."""
        if message_id != self._message_id and message_id is not None:
            if self._message_id is not None:
                self.break_off()
            self._message_id = message_id
        gap = ""
        if self._broken_off:
            # Some agents send the blank line themselves, so leading newlines are dropped. A chunk
            # of spaces is held back, since it may be the indentation of the first line.
            text, self._indent = (self._indent + text).lstrip("\r\n"), ""
            if not text.strip():
                self.piece, self._indent = "", text.rpartition("\n")[2][-_WIDEST_INDENT:]
                return ""
            gap, self._broken_off = "\n" * (2 - self._line_ends), False
            if self._messages is not None:
                self._messages.append(StringIO(newline=""))
        if self._messages is not None:
            self._messages[-1].write(text)
        if text[-1:] == "\n":
            body = text.rstrip("\r\n")
            self._line_ends = text.count("\n", len(body)) + (0 if body else self._line_ends)
        elif text:
            self._line_ends = 0
        if not self._has_words and text.strip():
            self.readable = self._has_words = True
        self.piece = gap + text
        return self.piece
