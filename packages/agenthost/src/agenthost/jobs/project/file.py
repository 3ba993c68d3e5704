"""Reads `contenox.toml`, from a folder or a commit. Its keys are rows of the table of options."""

import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agenthost.errors import BadRequest, HostError
from agenthost.jobs import values
from agenthost.jobs.options import TABLE, Option
from agenthost.jobs.project import NAME
from agenthost.patches.repository import Repository, root_of
from agenthost.policy.actions import parse_kinds
from agenthost.toml_text import parse_toml, visible
from agentregistry import RegistryError
from agentregistry.toolkit import check_name, read_at_most

VERSION = 1
MAX_FILE_BYTES = 16 * 1024

# These say how one command reads and prints, which is settled before the file is read.
_ABOUT_THE_COMMAND = ("project", "quiet", "no_stdin", "keep", "schema")
KEYS = {
    row.flag[2:]: row for row in TABLE if row.can_be_stored and row.name not in _ABOUT_THE_COMMAND
}
_OTHER_TOOLS_WORDS = {
    **dict.fromkeys(["test", "check", "checks", "command"], "verify"),
    **dict.fromkeys(["install", "build"], "setup"),
    "env": "pass-env",
}
_KEY_AT_START = re.compile(r"""[ \t]*\[*[ \t]*["']?([\w-]+)""")


@dataclass(frozen=True)
class ProjectFile:
    """A project file that has no mistake."""

    root: Path
    """The folder in which it lies, and from which its paths start."""
    stated: Mapping[str, Any]
    """Each key but `version`, with its value as written."""
    values: Mapping[str, Any]
    """The same without `agent`, as `Options` has them, and with full paths."""

    @property
    def path(self) -> Path:
        return self.root / NAME

    @property
    def agent(self) -> str | None:
        return self.stated.get("agent")


def project_root(cwd: Path) -> Path:
    """Where the project file of the working folder `cwd` belongs: at its repository's root."""
    if not cwd.is_dir():
        raise BadRequest(f"{cwd} is not a folder")
    return root_of(cwd.resolve())


def read_project_file(root: Path) -> ProjectFile | None:
    """Read the file in the folder `root`, if there is one. Raises `BadRequest` for a mistake."""
    try:
        _require_plain((path := root / NAME).lstat().st_mode, str(path))
        content = read_at_most(path, MAX_FILE_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise BadRequest(f"cannot read {path}: {error.strerror}") from error
    return parse_project_file(content, root)


def read_committed_project_file(repository: Repository, commit: str) -> ProjectFile | None:
    """Like `read_project_file`, for the file as it is in a commit."""
    if (entry := repository.committed(commit).get(NAME)) is None:
        return None
    _require_plain(entry[0], place := f"{NAME} of the commit {commit[:12]}")
    if (content := repository.blob(entry[1])) is None:
        raise BadRequest(f"this partial clone lacks {place}; `git show` it once, to fetch it")
    return parse_project_file(content, repository.root, place)


def parse_project_file(content: bytes, root: Path, place: str = "") -> ProjectFile:
    """Check a file's content. An error starts with `place`, by default the file's path."""
    place = place or str(root / NAME)
    text = content.decode("utf-8-sig", "replace")
    try:
        stated = parse_toml(content, MAX_FILE_BYTES)
    except ValueError as error:
        raise BadRequest(visible(place + _syntax_mistake(str(error), text))) from error
    read = {}
    # The version goes first: a later one may well have keys that are unknown here.
    for key in sorted(stated, key=lambda key: key != "version"):
        try:
            if "\xa0" in text and "\\xa0" in repr(stated[key]):
                raise ValueError(f"`{key}` has a no-break space, as from a web page; type it again")
            if (value := _read(key, stated[key], root)) is not None:
                read[key] = value
        except (ValueError, HostError, RegistryError) as error:
            raise BadRequest(visible(f"{place}, line {_line_of(key, text)}: {error}")) from None
    stated.pop("version", None)
    return ProjectFile(root, stated, read)


def _require_plain(mode: int, place: str) -> None:
    """Refuse a symlink. It could lead to any of the user's files, which an error would quote."""
    if not stat.S_ISREG(mode):
        what = "a symlink" if stat.S_ISLNK(mode) else "no regular file"
        raise BadRequest(f"{place} is {what}; put the file itself there")


def _read(key: str, given: Any, root: Path) -> Any:
    """Check one key, and return its value as `Options` has it.

    `version` and `agent` are not options of a job, so for them this returns None.
    """
    if key == "version":
        _require_version(given)
        return None
    if key == "agent":
        if not isinstance(given, str):
            raise ValueError('`agent` must be one name, as in agent = "claude"')
        check_name(given)
        return None
    if (row := KEYS.get(key)) is None:
        raise ValueError(_unknown_key(key, given))
    _require_shape(key, row, given)
    value = row.read(given)
    _require_sense(key, value)
    if not row.type.is_path:
        return value
    full = [root / os.path.expanduser(path) for path in (value if row.type.repeats else [value])]  # noqa: PTH111
    return tuple(full) if row.type.repeats else full[0]


def _require_version(given: Any) -> None:
    is_number = type(given) is int  # To `isinstance`, `true` would be a number too.
    if not is_number or given != VERSION:
        is_later = is_number and given > VERSION
        advice = "upgrade Contenox" if is_later else f"write version = {VERSION}"
        raise ValueError(f"version {given!r:.40} is not supported; {advice}")


def _require_shape(key: str, row: Option, given: Any) -> None:
    """Refuse what the table's readers would take for something else, such as "false" for true."""
    if given in ([], "", {}):
        raise ValueError(f"`{key}` is empty; fill it in or remove it")
    if isinstance(given, list) and not row.type.repeats:
        advice = "join its commands with &&" if row.type is values.LINE else "remove the brackets"
        raise ValueError(f"`{key}` takes one value; {advice}")
    if isinstance(given, dict) or isinstance(given, bool) != (row.type is values.SWITCH):
        quotes = ", without quotes" if row.type is values.SWITCH else ""
        raise ValueError(f"`{key}` must be {row.type.expected}{quotes}")
    if any("\0" in str(item) for item in (given if isinstance(given, list) else [given])):
        raise ValueError(f"`{key}` has a NUL character; remove it")


def _require_sense(key: str, value: Any) -> None:
    """Refuse a wrong kind, host or setting now. A job would too, but could not name the line."""
    if key in ("allow", "deny"):
        parse_kinds(values.comma_separated(value))
    elif key == "allow-host":
        from agenthost.sandbox.network.hosts import allowed_host

        for host in value:
            allowed_host(host)
    elif key == "set" and (own := {"model", "mode"}.intersection(dict(value))):
        raise ValueError(f'`{min(own)}` is a key of its own; write {min(own)} = "…"')


def _unknown_key(key: str, given: Any) -> str:
    from difflib import get_close_matches

    if isinstance(given, dict):
        return f"[{key:.60}] starts a table, and this file has none; put each key at the top"
    word = key.strip("-").lower().replace("_", "-")
    if word not in KEYS and any(row.flag[2:] == word for row in TABLE):
        return f"`{word}` is about one command, so it cannot be a key; give it to the command"
    known = ["version", "agent", *KEYS]
    likely = _OTHER_TOOLS_WORDS.get(word) or next(iter(get_close_matches(word, known, 1)), None)
    advice = f"did you mean `{likely}`?" if likely else f"the keys are {', '.join(known)}"
    return f"unknown key {key!r:.60}; {advice}"


def _line_of(key: str, text: str) -> int:
    """Find the number of the line that sets a key, since tomllib keeps no positions.

    A line within a multi-line string may look the same. The text before such a line does not parse.
    """
    lines = text.split("\n")
    for index, line in enumerate(lines):
        if re.match(rf"""[ \t\[]*["']?{re.escape(key)}["']?[ \t]*[=.\]]""", line):
            with suppress(ValueError):
                parse_toml("\n".join([*lines[:index], ""]).encode(), MAX_FILE_BYTES)
                return index + 1
    return 1


def _syntax_mistake(problem: str, text: str) -> str:
    """Word tomllib's complaint to follow the file's name, with the key that it is about."""
    if not (found := re.search(r" \(at (?:line (\d+), column \d+|end of document)\)", problem)):
        return f": {problem}"
    lines = text.rstrip().split("\n")
    number = min(int(found[1] or len(lines)), len(lines))
    starts = (_KEY_AT_START.match(line) for line in reversed(lines[:number]))
    key = next((s[1] for s in starts if s and s[1] in ("version", "agent", *KEYS)), None)
    line, problem = lines[number - 1], problem.replace(found[0], "")
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        problem += '; replace the curly quotes with plain ones (")'
    elif re.search("[\xa0\u200b\ufeff]", line):
        problem += "; it has an invisible character, as from a web page, so type it again"
    elif "\r" in line.rstrip("\r"):
        problem += "; save the file with the line endings of Unix or Windows"
    elif "\\" in line:
        problem += "; write a value that has a backslash between single quotes"
    elif "overwrite" in problem:
        problem += "; give each key once, and several values as a list"
    elif not re.search("""=.*["']""", line):
        problem += '; a line looks like verify = "pytest -q"'
    return f", line {number}{f', near `{key}`' if key else ''}: {problem}"
