"""Tells from a failure's output what the sandbox may have kept from the command that failed.

Programs report a closed door as an ordinary error, such as "No such file" or "Connection refused".
The user sees the same file or port outside, and has no reason to suspect the sandbox.
"""

import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from agenthost.errors import Hint
from agenthost.local.variables import expand
from agenthost.sandbox.network.hosts import LOWEST_PORT, Host
from agenthost.sandbox.site import Site

MOST_OBSTACLES = 4
_MOST_PATHS = 500
_LONGEST_OUTPUT = 64 * 1024
_PATH = re.compile(r"(?<![\w.~/-])(?:~/|/|(?=\.\w))[\w.@+/-]{2,300}|[\w./-]{1,300}\.env\b[\w.]*")
_WORD = re.compile(r"\b[A-Z][A-Z0-9_]{3,}\b")
_DEFINITION = re.compile(r"(?m)^(?:export )?(\w+) ?=")
_REFUSED = re.compile(
    r"(?i)connection refused|ECONNREFUSED|(?:could not|couldn't|failed to) connect"
)
_PORT = re.compile(
    r"(?i)(?:localhost:|127\.0\.0\.1[:/]|::1\]?:|port[ =]|(?:host|\.1)', )(\d{4,5})\b"
)
_OFFLINE = re.compile(r"(?i)network (?:connectivity is|was) disabled|ENOTCACHED")
_READ_ONLY = re.compile(r"(?i)read-only file system|EROFS")
_NOT_INSTALLED = re.compile(
    r"(?i)no module named|cannot find (?:module|package)|(?:command |: )not found"
    r"|failed to resolve import"
)
_ALWAYS_SET = {"PWD", "OLDPWD", "SHLVL", "TMPDIR", "HOSTNAME", "DEBUG", "INFO", "ERROR"}


@dataclass(frozen=True)
class Obstacle:
    """Something that was closed, and the hint for the option that opens it."""

    message: str
    hint: Hint


def obstacles_in(
    output: str, site: Site, is_withheld: Callable[[Path], bool]
) -> tuple[Obstacle, ...]:
    """`is_withheld` tells whether the user has something at a path that the sandbox hides."""
    output = output[-_LONGEST_OUTPUT:]
    found = [*_paths(output, site, is_withheld), *_variables(output, site), *_network(output, site)]
    if _READ_ONLY.search(output):
        found.append(Obstacle("most folders are read-only in the sandbox", ("sandbox_write",)))
    return tuple(dict.fromkeys(found))[:MOST_OBSTACLES]


def lacks_dependency(output: str) -> bool:
    return bool(_NOT_INSTALLED.search(output[-_LONGEST_OUTPUT:]))


def _paths(output: str, site: Site, is_withheld: Callable[[Path], bool]) -> Iterator[Obstacle]:
    chosen = site.view.hidden if site.view else ()
    for text in islice(dict.fromkeys(_PATH.findall(output)), _MOST_PATHS):
        text = text.rstrip(".")
        path = expand(text, site.env) if text[:2] == "~/" else Path(*site.folders[:1], text)
        is_chosen = any(map(path.is_relative_to, chosen))
        is_ours = path.parts[1:2] in (("dev",), ("proc",))
        # A folder around the project is in every traceback, and is not what is missing.
        is_around = any(folder.is_relative_to(path) for folder in site.folders)
        if not (is_chosen or is_ours or is_around) and is_withheld(path):
            yield _hidden(path)


def _hidden(path: Path) -> Obstacle:
    return Obstacle(f"{path} is hidden in the sandbox", ("show", shlex.quote(str(path))))


def _variables(output: str, site: Site) -> Iterator[Obstacle]:
    names = set(_WORD.findall(output)) - _ALWAYS_SET
    # A program that finds no `.env` usually goes on, and then misses one of its variables.
    for file in site.view.not_under_copy if site.view else ():
        with suppress(OSError):
            is_small = file.is_file() and file.stat().st_size <= _LONGEST_OUTPUT
            if is_small and names & set(_DEFINITION.findall(file.read_text(errors="replace"))):
                yield _hidden(file)
    for name in sorted(names & site.withheld.keys()):
        yield Obstacle(f"your variable {name} is not set in isolation", ("pass_env", name))


def _network(output: str, site: Site) -> Iterator[Obstacle]:
    if site.hosts is None:
        return
    if _REFUSED.search(output):
        ports = [int(port) for port in _PORT.findall(output) if LOWEST_PORT <= int(port) < 65536]
        closed = [p for p in ports if not any(h.covers(Host("localhost", p)) for h in site.hosts)]
        for port in closed if ports else ["PORT"]:
            message = "the ports of this machine are closed in the sandbox"
            yield Obstacle(message, ("allow_host", f"localhost:{port}"))
    if _OFFLINE.search(output):
        yield Obstacle("no package registry can be reached from the sandbox", ("registry",))
