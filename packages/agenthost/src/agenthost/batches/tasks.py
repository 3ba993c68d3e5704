"""A batch's tasks: from a JSON file, from globs of folders, or from a program."""

import glob
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from agenthost.errors import BadRequest
from agenthost.local.folders import PathLike
from agentregistry.toolkit import read_at_most

VERSION = 1
MAX_FILE_BYTES = 32 * 1024**2
MAX_ID_LENGTH = 1000
_EXAMPLE = '{"id": "bug-1", "prompt": "Fix the test", "cwd": "app", "verify": "pytest -q"}'
_FORM = (
    "a tasks file is a JSON array, or has one JSON object a line (CSV and YAML are not read), and"
    f" a task looks like {_EXAMPLE}"
)
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Task:
    """One piece of work in a batch. What is None is taken from the batch's own options."""

    id: str
    prompt: str | None = None
    cwd: PathLike | None = None
    verify: str | Sequence[str] | None = None


def gather_tasks(
    given: PathLike | Iterable[Task] | None, each: Sequence[str], prompt: str, cwd: Path
) -> list[Task]:
    """The tasks in `given`, or one for each folder that `each` matches, or else one in `cwd`.

    Each comes back checked, with a prompt and a full path. Relative paths start at `cwd`.
    """
    if given is not None and each:
        raise BadRequest("a batch takes tasks or folders, but not both")
    found: Iterable[tuple[str, Task]]
    if isinstance(given, str | os.PathLike):
        found = _read_file(Path(given))
    elif given is not None:
        found = ((f"task {number}", task) for number, task in enumerate(given, 1))
    else:
        tasks = _folders(each, cwd) if each else [Task(cwd.resolve().name or "/")]
        found = (("", task) for task in tasks)
    gathered: dict[str, Task] = {}
    for place, task in found:
        try:
            if task.id in gathered:
                raise BadRequest(f"the id {task.id!r:.100} is used twice; give each task its own")
            gathered[task.id] = _completed(task, prompt, cwd)
        except BadRequest as error:
            raise BadRequest(f"{place}: {error}" if place else error, hint=error.hint) from None
    if not gathered:
        raise BadRequest(f"there is no task; a line of a tasks file looks like {_EXAMPLE}")
    return list(gathered.values())


def _completed(task: Task, prompt: str, start: Path) -> Task:
    if not task.id.strip() or len(task.id) > MAX_ID_LENGTH:
        raise BadRequest(f"an id must have 1 to {MAX_ID_LENGTH:,} characters")
    prompt = prompt if task.prompt is None else task.prompt
    if not prompt.strip():
        raise BadRequest("there is no prompt", hint=("batch_prompt",))
    lines = [task.verify] if isinstance(task.verify, str) else task.verify
    if lines is not None and not (lines and all(line.strip() for line in lines)):
        raise BadRequest("`verify` is empty; give a shell line, or leave it out")
    cwd = start / os.path.expanduser(task.cwd or "")  # noqa: PTH111
    if not os.path.isdir(cwd):  # noqa: PTH112 (`Path` raises for a name that is too long)
        raise BadRequest(f"{str(cwd)!r:.300} is not a folder; correct `cwd`")
    return replace(task, prompt=prompt, cwd=cwd.resolve())


def _folders(patterns: Sequence[str], start: Path) -> list[Task]:
    """A folder that several patterns match, or that has several names, is one task."""
    found: dict[Path, Task] = {}
    for pattern in map(os.path.expanduser, patterns):
        # A folder's own name may have a bracket in it.
        exact = [pattern] if pattern and os.path.isdir(start / pattern) else []  # noqa: PTH112
        matches = exact or glob.glob(pattern, root_dir=start, recursive=True)  # noqa: PTH207
        if not (folders := sorted(name for name in matches if (start / name).is_dir())):
            raise BadRequest(f"no folder matches {pattern!r:.300} in {start.absolute()}")
        for name in folders:
            found.setdefault((start / name).resolve(), Task(os.path.normpath(name), cwd=name))
    return list(found.values())


def _read_file(file: Path) -> Iterator[tuple[str, Task]]:
    try:
        data = read_at_most(file, MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadRequest(f"cannot read the tasks file {file}: {error.strerror}") from error
    if len(data) > MAX_FILE_BYTES:
        raise BadRequest(f"{file} is past the limit of {MAX_FILE_BYTES // 1024**2} MiB; split it")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadRequest(f"{file}, line {line}: this is not UTF-8; save the file as that") from None
    if text.lstrip().startswith("["):
        entries = enumerate(_parsed(text, file, 1), 1)
        yield from (_placed(f"{file}, task {number}", entry) for number, entry in entries)
        return
    for number, line_text in enumerate(re.split(r"\r\n?|\n", text), 1):
        # Files that were joined with `cat` have a byte order mark in the middle.
        line_text = line_text.lstrip("\ufeff").strip()
        if line_text and not line_text.startswith(("#", "//")):
            yield _placed(f"{file}, line {number}", _parsed(line_text, file, number))


def _parsed(text: str, file: Path, first_line: int) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except BadRequest as error:
        raise BadRequest(f"{file}, line {first_line}: {error}") from None
    except json.JSONDecodeError as error:
        place = f"{file}, line {first_line + error.lineno - 1}"
        raise BadRequest(f"{place}: this is not JSON at column {error.colno}; {_FORM}") from None
    except (ValueError, RecursionError):
        raise BadRequest(f"{file}, line {first_line}: this is not JSON; {_FORM}") from None


def _placed(place: str, entry: Any) -> tuple[str, Task]:
    try:
        return place, _task_from(entry)
    except BadRequest as error:
        raise BadRequest(f"{place}: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entry := dict(pairs)) < len(pairs):
        raise BadRequest(f"a key is given twice in the task {entry.get('id')!r:.100}; keep one")
    return entry


def _task_from(entry: Any) -> Task:
    if not isinstance(entry, dict) or entry.get("id") is None:
        raise BadRequest(f"a task is an object with an `id`, such as {_EXAMPLE}")
    if (version := entry.pop("version", VERSION)) != VERSION:
        raise BadRequest(f"this Contenox reads tasks of version {VERSION}, not {version!r:.20}")
    keys = [field.name for field in fields(Task)]
    if type(entry["id"]) is int:
        entry["id"] = str(entry["id"])
    for key, value in entry.items():
        if key not in keys:
            raise BadRequest(f"{key!r:.100} is no key of a task; use {', '.join(keys)}")
        texts = value if key == "verify" and isinstance(value, list) else [value]
        if value is not None and not all(isinstance(text, str) for text in texts):
            raise BadRequest(f"`{key}` must be a string{', or a list of them' * (key == 'verify')}")
        if key == "verify" and value and any("\xa0" in text for text in texts):
            raise BadRequest("`verify` has a no-break space, as from a web page; type it again")
        if value and any(map(_NOT_TEXT.search, texts)):
            raise BadRequest(f"`{key}` has a NUL or half of a surrogate pair; remove that")
    return Task(**entry)
