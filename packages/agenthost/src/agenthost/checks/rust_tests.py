"""Moves the tests of a Rust file, which lie among its code, into another version of that file."""

import re
from collections.abc import Iterator

_TOKEN = re.compile(
    rb"""(?sx)
      //[^\n]*+ | /\* | [][(){};]
    | \b[bc]?r(?P<hashes>\#*+)".*?(?:"(?P=hashes)|\Z)
    | "(?:[^"\\]|\\.)*+"?
    | '(?:\\.[^'\n]{0,8}+|[^'\\]|[\x80-\xff]{2,4})'
    """
)
_COMMENT_MARK = re.compile(rb"/\*|\*/")
_BLANK = rb"\s++|//[^\n]*+|/\*(?s:.*?)\*/"
_INNER_ATTRIBUTE = re.compile(rb"(?:%s)*+#!" % _BLANK)
_IS_A_TEST = re.compile(
    rb"(?>%s|#\[(?:[^][]|\[[^][]*+\])*+\])*?" % _BLANK
    + rb"#\[\s*+(?:cfg\(\s*+(?:all\((?:[^()]*?,)?\s*+)?test\s*+[,)]|(?:\w++::)*+test\b)"
)


def with_tests_of(donor: bytes, source: bytes) -> bytes:
    """Return `source` with the `#[cfg(test)]` and `#[test]` items of `donor` in place of its own.

    Only items at the top level of the file count, which is where a module of tests is.
    """
    theirs = [item for item in _items(donor) if _IS_A_TEST.match(item)]
    items = list(_items(source))
    places = [place for place, item in enumerate(items) if _IS_A_TEST.match(item)]
    if [items[place].strip() for place in places] == [item.strip() for item in theirs]:
        return source
    # Keep each in its place, since a macro must be defined above its uses.
    for place, item in zip(places, [*theirs, *[b""] * len(places)], strict=False):
        items[place] = item
    return b"".join([*items[:-1], *theirs[len(places) :], items[-1]])


def _items(source: bytes) -> Iterator[bytes]:
    """Split a file after each top-level item. The last piece is what follows the last of them."""
    start = position = depth = 0
    while token := _TOKEN.search(source, position):
        text, position = token[0], token.end()
        if text == b"/*":
            position = _end_of_comment(source, position)
        depth += (text in (b"(", b"[", b"{")) - (text in (b")", b"]", b"}"))
        if depth == 0 and (
            text == b";"
            or (text == b"}" and source[position : position + 1] != b";")
            or (text == b"]" and _INNER_ATTRIBUTE.match(source, start))
        ):
            yield source[start:position]
            start = position
    yield source[start:]


def _end_of_comment(source: bytes, position: int) -> int:
    """Block comments nest."""
    depth = 1
    for mark in _COMMENT_MARK.finditer(source, position):
        if (depth := depth + (1 if mark[0] == b"/*" else -1)) == 0:
            return mark.end()
    return len(source)
