"""Markdown as it streams: each line is styled once, when it is complete.

Only markers of style are taken out. HTML, entities, links and all else stay as they were written.
"""

import re

from markdown_it import MarkdownIt
from rich import box
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from contenoxcli.terminal.text import inert

# A line is held back until it ends, and a table until its last row. These limits keep the time
# linear and the memory bounded.
LONGEST_LINE = 2000
TABLE_ROWS = 200
_NARROWEST_COLUMN = 10

_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)")
_HEADING = re.compile(r" {0,3}(#{1,6})\s+(?=\S)")
_RULE = re.compile(r" {0,3}([-*_])\1{2,}\s*$")
_MARGIN = re.compile(r"(\s*(?:>(?: |$))*)([-*+] +|\d{1,9}[.)] +)?")
_TABLE_RULE = re.compile(r"[\s|:]*-[-\s|:]*$")
_CELL_EDGE = re.compile(r"(?<!\\)\|")
_EMPHASIS = {"em": "italic", "strong": "bold"}
_PARSER = MarkdownIt("zero").enable(["backticks", "emphasis", "escape"]).disable("text_join")


class MarkdownStream:
    """Takes a reply in chunks of any size, and returns the lines that are ready to print."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._partial = ""
        self._mid_line = False
        self._fence = ""
        self._syntax: Syntax | None = None
        self._rows: list[str] = []

    def feed(self, chunk: str) -> list[Text]:
        ready = []
        *whole, rest = (self._partial + chunk).split("\n")
        for line in whole:
            pieces = _pieces(line.removesuffix("\r"))
            for piece in pieces:
                ready += self._take(piece)
                self._mid_line = True
            self._mid_line = False
        *pieces, self._partial = _pieces(rest)
        for piece in pieces:
            ready += self._take(piece)
            self._mid_line = True
        return ready

    def flush(self) -> list[Text]:
        """Return the lines that were held back, so that other output can follow them."""
        return (self.feed("\n") if self._partial else []) + self._end_table()

    def preview(self) -> list[Text]:
        """Return the lines that are held back, as they look so far, without releasing them."""
        lines = [Text(row, "dim") for row in self._rows]
        if line := inert(self._partial.removesuffix("\r")).expandtabs(4):
            lines += self._wrap(Text(line)) if self._fence else self._prose(line)
        return lines

    def _take(self, line: str) -> list[Text]:
        line = inert(line).expandtabs(4)
        fence = None if self._mid_line else _FENCE.match(line)
        if self._fence:
            if fence and fence[1].startswith(self._fence) and not fence[2]:
                self._fence = ""
                return [Text(line, "dim")]
            return [self._code(line)]
        if line.lstrip().startswith("|") and not self._mid_line:
            self._rows.append(line)
            return self._end_table() if len(self._rows) >= TABLE_ROWS else []
        if fence:
            self._fence, self._syntax = fence[1], _syntax_for(fence[2])
        return self._end_table() + ([Text(line, "dim")] if fence else self._prose(line))

    def _code(self, line: str) -> Text:
        """Code is not wrapped or indented, so that it can be copied."""
        if self._syntax and line:
            coloured = self._syntax.highlight(line)
            coloured.remove_suffix("\n")
            if coloured.plain == line:
                return Text.assemble(coloured)
        return Text(line)

    def _prose(self, line: str) -> list[Text]:
        if self._mid_line:
            return self._wrap(_inline(line))
        if heading := _HEADING.match(line):
            style = "bold underline" if len(heading[1]) == 1 else "bold"
            return self._wrap(_inline(line[heading.end() :], style))
        if _RULE.match(line):
            return [Text("─" * min(self._console.width, 40), "dim")]
        margin = _MARGIN.match(line)
        assert margin is not None
        indent, marker = margin[1].replace(">", "▌"), re.sub(r"^[-*]", "•", margin[2] or "")
        return self._wrap(_inline(line[margin.end() :]), indent, marker)

    def _wrap(self, text: Text, indent: str = "", marker: str = "") -> list[Text]:
        room = max(self._console.width - len(indent + marker), _NARROWEST_COLUMN)
        lines = []
        for line in text.wrap(self._console, room, overflow="fold"):
            line.rstrip()
            lines.append(Text.assemble((indent + marker, "cyan"), line))
            marker = " " * len(marker)
        return lines

    def _end_table(self) -> list[Text]:
        rows, self._rows = self._rows, []
        cells = [_CELL_EDGE.split(row.strip()[1:].removesuffix("|")) for row in rows]
        fits = len({len(row) for row in cells}) == 1 and (
            len(cells[0]) * _NARROWEST_COLUMN <= self._console.width
        )
        if len(rows) < 2 or not fits or not _TABLE_RULE.match(rows[1]):
            return [Text(row) for row in rows]
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
        for title in cells[0]:
            table.add_column(_inline(title.strip()), overflow="fold")
        for row in cells[2:]:
            table.add_row(*(_inline(cell.strip()) for cell in row))
        drawn = self._console.render_lines(table, pad=False)
        return [Text.assemble(*((part.text, part.style or "") for part in line)) for line in drawn]


def _pieces(line: str) -> list[str]:
    """A line in pieces of bounded length, cut between words where there are any."""
    pieces, start = [], 0
    while len(line) - start > LONGEST_LINE:
        end = start + LONGEST_LINE
        end = line.rfind(" ", start + LONGEST_LINE // 2, end) + 1 or end
        pieces.append(line[start:end])
        start = end
    return [*pieces, line[start:]]


def _syntax_for(language: str) -> Syntax | None:
    lexer = Syntax("", language).lexer if language else None
    return Syntax("", lexer, theme="ansi_dark", background_color="default") if lexer else None


def _inline(source: str, style: str = "") -> Text:
    text, styles, last = Text(), [style], ""
    for token in _PARSER.parseInline(source)[0].children or ():
        content, extra = token.content, ""
        if token.nesting > 0:
            # In `__init__.py` and `2*3*4`, the markers are literal text and not emphasis.
            literal = "_" in token.markup or last.isalnum()
            styles.append("" if literal else _EMPHASIS[token.tag])
            content = token.markup if literal else ""
        elif token.nesting < 0:
            content = "" if styles.pop() else token.markup
        elif token.type == "code_inline":
            extra = "cyan"
        elif token.type == "text_special" and content not in "*_`|":
            content = token.markup
        text.append(content, " ".join(sorted({*styles, extra})).strip())
        last = content[-1:] or last
    return text
