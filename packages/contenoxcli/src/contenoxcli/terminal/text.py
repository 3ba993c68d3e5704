"""Plain output. Control characters are escaped, so that an agent cannot control the terminal."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from contenoxcli.errors import CommandError
from contenoxcli.terminal.stderr import STDERR

# Controls other than tab and line ends, marks that reorder what is shown, and lone surrogates.
_ACTIVE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)"
)


def inert(text: str) -> str:
    """Replace each character that a terminal would act on with its visible escape."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, width: int = 200) -> str:
    """Fold text into a single line of at most `width` characters."""
    line = " ".join(text[: 4 * width].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def say(text: str) -> None:
    """Print a command's result on stdout."""
    STDERR.wait(None if os.path.sameopenfile(1, 2) else 0)
    try:
        print(inert(text), flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CommandError("usage", f"cannot write to stdout: {error.strerror}") from error


def note(text: str) -> None:
    """Print progress, a warning or an error on stderr. The work goes on if no one reads it."""
    if sys.stderr is sys.__stderr__:
        STDERR.write(f"{inert(text)}\n".encode())
    else:  # A chat has redirected stderr to its screen.
        print(inert(text), file=sys.stderr, flush=True)


def discard(descriptor: int) -> None:
    """Point a descriptor at /dev/null, so that Python's flush at exit does not fail on it."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def say_json(value: Any) -> None:
    say(json.dumps(value, indent=2))


def write_report(option: str, file: Path, pieces: Iterable[str]) -> None:
    """Write the file that the user named with `option`."""
    try:
        with file.open("w", encoding="utf-8", errors="backslashreplace") as opened:
            opened.writelines(pieces)
    except OSError as error:
        raise CommandError("usage", f"{option}: cannot write {file}: {error.strerror}") from error


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Align rows under a header, one line each."""
    lines = [[inert(one_line(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
