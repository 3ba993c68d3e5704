"""Keeps a check in a plain copy from reaching the original through a path in its line."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from agenthost.local.folders import real_path
from agenthost.patches.repository import Repository
from agenthost.workplaces.tree import Tree

_PLAIN = r"""[^\s'"`;&|<>():,=$*?\[{\\]"""


def line_in(tree: Tree, line: str, env: Mapping[str, str]) -> str:
    """Return the line with its paths into the original leading into the tree.

    A path that only the original can have, such as that of its ignored `.venv`, is left alone.
    """
    original, home = str(tree.original), env.get("HOME", "")
    spellings = "|".join(map(re.escape, (original, original.replace(" ", "\\ "))))
    # It starts a word, a value or an option's argument, as in `-I/path`.
    starts = r"(?:(?<![\w.~/}-])|(?<=\s-[A-Za-z]))"
    paths = re.compile(
        rf"{starts}(?:(?:{spellings})(?=/|(?!{_PLAIN}))|(?P<home>~|\$HOME|\$\{{HOME\}})?(?=/))"
        rf"(?P<rest>{_PLAIN}*+)"
    )

    def redirected(found: re.Match[str]) -> str:
        quote, rest, tail = quote_at(line, found.start()), found["rest"], ""
        if found["home"] and (not home or quote == "'" or (quote and found["home"] == "~")):
            return found[0]
        if line.startswith(tuple("$*?[{\\"), found.end()):  # The last name goes on.
            rest, slash, name = rest.rpartition("/")
            tail = slash + name
        elif rest.endswith("/"):
            tail = "/"
        base = home if found["home"] else original if found[0] != found["rest"] else ""
        inside = _inside(tree.original, Path(base + rest or "/"))
        if inside is None or not _belongs_to_project(tree, inside):
            return found[0]
        return quoted(str(tree.seen_at / inside), quote) + tail

    return paths.sub(redirected, line)


def quote_at(line: str, position: int) -> str:
    """Return the quotation mark that is open at a position, if any."""
    closed = re.match(r"""(?s)(?:[^'"\\]|\\.|'[^']*+'|"(?:[^"\\]|\\.)*+")*+""", line[:position])
    return line[closed.end() : position][:1].strip("\\") if closed else ""


def quoted(text: str, open_quote: str) -> str:
    """Quote a text for a place in a line at which the mark `open_quote` is open."""
    word = shlex.quote(text)
    return word if word == text else open_quote + word + open_quote


def _inside(folder: Path, path: Path) -> Path | None:
    """Return `path` relative to `folder`, or None if it lies elsewhere.

    It may lead to the folder through a symlink. Links within the folder, such as a virtual
    environment's `python`, are not followed.
    """
    path = Path(os.path.normpath(path))
    for above in (*reversed(path.parents), path):
        if (real := real_path(above)).is_relative_to(folder):
            return real.relative_to(folder) / path.relative_to(above)
    return None


def _belongs_to_project(tree: Tree, path: Path) -> bool:
    if (tree.original / path).is_relative_to(tree.seen_at):  # The copy lies inside the original.
        return False
    if os.path.lexists(tree.files / path):
        return True
    # The patch may have deleted it. A copy starts with every file that git does not ignore.
    repository = Repository.at(tree.original)
    return repository is not None and repository.has_unignored_files(path)
