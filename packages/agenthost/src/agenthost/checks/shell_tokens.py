"""Splits a shell line into words and operators, and remembers where each one stands.

The policy's tokenizer looks for every command that a line might run, and may err on the side of too
many. This one serves to edit a line, so it follows bash exactly or gives up.
"""

import re
from dataclasses import dataclass
from typing import Literal

# Blanks, continued lines and a comment.
_GAP = re.compile(r"(?:[ \t]|\\\n)*+(?:#[^\n]*+)?")
_REDIRECT = re.compile(r"&>>?|\d*+(?:<<[<-]?|<[&>]|>[>&|]|[<>](?!\())")
_OPERATOR = re.compile(r";;&?|;&|&&|\|[|&]|[;&|)\n]|\((?!\()")
_QUOTED = re.compile(r"\\.|'[^']*+'|\$'(?:[^'\\]|\\.)*+'|`(?:[^`\\]|\\.)*+`", re.DOTALL)
# A substitution, the value of an array, or an extended glob.
_OPENS_COMMANDS = re.compile(r"[$<>=?*+@]\(")


class Unparsed(Exception):
    """The line is malformed, or uses syntax that we do not know."""


@dataclass(frozen=True)
class Token:
    kind: Literal["word", "operator", "redirect"]
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokens_of(line: str) -> list[Token]:
    """Return the tokens, without comments and the text of here-documents."""
    return _scan(line, 0, nested=False)[0]


def _scan(line: str, at: int, *, nested: bool) -> tuple[list[Token], int]:
    """Read to the end of the line or, if `nested`, past the parenthesis that closes it."""
    tokens: list[Token] = []
    documents: list[re.Pattern[str]] = []
    depth = 0
    while (gap := _GAP.match(line, at)) and (at := gap.end()) < len(line):
        if found := _REDIRECT.match(line, at):
            token = Token("redirect", found[0], at)
        elif found := _OPERATOR.match(line, at):
            token = Token("operator", found[0], at)
        else:
            token = Token("word", line[at : _end_of_word(line, at)], at)
        if tokens and (opener := tokens[-1].text.lstrip("0123456789")) in ("<<", "<<-"):
            last_line = re.escape(re.sub(r"""['"\\]""", "", token.text))
            documents.append(re.compile("(?m)^" + "\t*" * (opener == "<<-") + last_line + "$"))
        tokens.append(token)
        at, depth = token.end, depth + (token.text == "(") - (token.text == ")")
        if nested and depth < 0:
            return tokens, at
        while token.text == "\n" and documents:
            if not (found := documents.pop(0).search(line, at)):
                raise Unparsed
            at = min(found.end() + 1, len(line))
    if nested:
        raise Unparsed
    return tokens, at


def _end_of_word(line: str, at: int) -> int:
    if line.startswith("((", at):
        return _end_of_arithmetic(line, at)
    while at < len(line):
        if _OPENS_COMMANDS.match(line, at) and line[at] != "$":
            at = _scan(line, at + 2, nested=True)[1]
        elif line[at] in " \t\n;&|()<>":
            break
        else:
            at = _end_of_piece(line, at)
    return at


def _end_of_piece(line: str, at: int, *, in_quotes: bool = False) -> int:
    """Step over one character, or over the quoted text or the expansion that it opens."""
    if line.startswith("$((", at):
        return _end_of_arithmetic(line, at + 1)
    if line.startswith("$(", at):
        return _scan(line, at + 2, nested=True)[1]
    if line.startswith(("${", '"'), at):
        at, closer = (at + 1, '"') if line[at] == '"' else (at + 2, "}")
        while at < len(line) and line[at] != closer:
            at = _end_of_piece(line, at, in_quotes=in_quotes or closer == '"')
        if at == len(line):
            raise Unparsed
        return at + 1
    if in_quotes and line[at] in "$'":
        return at + 1
    if quoted := _QUOTED.match(line, at):
        return quoted.end()
    if line[at] in "\\'`":
        raise Unparsed
    return at + 1


def _end_of_arithmetic(line: str, start: int) -> int:
    depth = 0
    for at in range(start, len(line)):
        depth += (line[at] == "(") - (line[at] == ")")
        if depth == 0:
            return at + 1
    raise Unparsed
