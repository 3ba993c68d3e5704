"""Which of a patch's files a shell line runs, as opposed to reading them.

This matters only for a check whose exit code is its only evidence. If `python3 test.py` fails with
the old `test.py`, a test was weakened. If `ruff check test.py` does, the patch mended its style.
"""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import groupby

_INTERPRETER = re.compile(
    r"python[\d.]*|pypy3?|node|bun|deno|tsx|ts-node|(ba|da|z)?sh|ruby|perl|php|lua|Rscript|bats"
    r"|prove|run|source"
)
# What may stand before the program, such as `timeout 60`.
_WRAPPER = re.compile(r"timeout|env|time|nice|exec|command|xvfb-run|[\d.]+[smh]?")
_TAKES_A_VALUE = {"-W", "-X", "-o", "-r", "--require", "--import", "--with"}
_ONLY_PARSES = {"-n", "-c", "--check", "-l"}
_PROGRAMS_OF_RECIPES = (
    (re.compile(r"(GNUm|[Mm])akefile|.*\.mk"), {"make", "gmake"}),
    (re.compile(r"\.?[Jj]ustfile"), {"just"}),
    (re.compile(r"Taskfile\.ya?ml"), {"task"}),
    (re.compile(r"Rakefile"), {"rake"}),
    (re.compile(r"package\.json"), {"npm", "pnpm", "yarn", "bun"}),
)
# A script that the line runs may as well be the program under test, so its name must say more.
_CHECK_SCRIPT = re.compile(r"(.*/)?(\.?ci/.*|(check|ci|lint|verify|test)s?(\.\w+)?)")


def executed(line: str, paths: Iterable[str]) -> list[str]:
    """Return those of `paths` that the line runs as programs. They are relative to the root."""
    programs = {posixpath.normpath(word) for words in _commands(line) for word in _programs(words)}
    # The line may start in a subfolder, or name a file by its full path.
    return [
        path
        for path in paths
        if any(f"/{path}".endswith(f"/{each}") or each.endswith(f"/{path}") for each in programs)
    ]


def recipes_run_by(line: str, paths: Iterable[str]) -> list[str]:
    """Return those of `paths` that tell the line what to run, as a makefile tells `make test`."""
    words, paths = {posixpath.basename(w) for each in _commands(line) for w in each}, list(paths)
    return executed(line, filter(_CHECK_SCRIPT.fullmatch, paths)) + [
        path
        for names, programs in _PROGRAMS_OF_RECIPES
        for path in paths
        if programs & words and names.fullmatch(posixpath.basename(path))
    ]


def last_command(line: str) -> str:
    """The last part of a line such as `a && b`, whose exit code is the line's if it was reached."""
    return re.split(r"&&|;|\n", line.strip().rstrip(";"))[-1]


def _commands(line: str) -> list[list[str]]:
    lexer = shlex.shlex(line.replace("\n", ";"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        parts = groupby(lexer, lambda word: bool(word) and not word.strip("();|&"))
        return [list(words) for is_operator, words in parts if not is_operator]
    except ValueError:  # A quote is not closed.
        return []


def _programs(words: list[str]) -> Iterator[str]:
    """Yield a command's program, and each script or module that an interpreter in it is given."""
    is_expected, is_module = True, False
    for previous, word in zip(["", *words], words, strict=False):
        if previous in _TAKES_A_VALUE or (is_expected and _WRAPPER.fullmatch(word)):
            continue
        if _INTERPRETER.fullmatch(posixpath.basename(word)):
            is_expected = True
        elif word.startswith("-"):
            is_expected, is_module = is_expected and word not in _ONLY_PARSES, word == "-m"
        elif is_expected and "=" not in word:
            yield f"{word.replace('.', '/')}.py" if is_module else word
            is_expected = False
