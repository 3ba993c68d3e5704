"""How a job ended, in a few lines: its verdict, what it changed, and the commands that follow."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from agenthost import Changes, FileChange, Result
from contenoxcli.terminal.text import note, one_line

LISTED_FILES = 10
_PATCH_LINES = 500
_FOR_GIT_ONLY = re.compile(r"(?m)^(index .*\n|(literal|delta) \d+\n(.+\n)*+\n)")


def show_summary(result: Result) -> None:
    """Print a job's summary, unless the job was refused before it began."""
    if result.job_id or result.session_id:
        note("\n".join(summary_lines(result.as_json(), result.changes, LISTED_FILES)))


def summary_lines(
    result: Mapping[str, Any], changes: Changes | None, most_files: int | None = None
) -> Iterator[str]:
    job_id, tokens, seconds = result["job_id"], result["tokens"], result["seconds"]
    facts = [verdict_of(result), *([count_changes(changes)] if changes else [])]
    facts += [f"{tokens['input'] + tokens['output']:,} tokens"] if tokens else []
    facts += [f"{seconds:.1f} s"] if seconds is not None else []
    yield f"job{f' {job_id}' if job_id else ''}: {', '.join(facts)}"
    if not (changes and changes.files):
        return
    yield from map(_file_line, changes.files[:most_files])
    if most_files and len(changes.files) > most_files:
        yield f"  … and {len(changes.files) - most_files} more"
    if job_id:
        yield f"To see the patch:  contenox job diff {job_id}"
        if changes.applied:
            yield f"To take it back:   contenox job undo {job_id}"
        elif (result["error"] or {}).get("kind") != "denied":
            label = "To apply anyway:" if result["error"] else "To apply it:"
            yield f"{label:18} contenox job apply {job_id}"


def patch_lines(patch: bytes) -> list[str]:
    """A patch for reading: indented as a tool's diff is, without ids or binary content."""
    text = _FOR_GIT_ONLY.sub("", patch.decode(errors="backslashreplace"))
    lines = [f"  {line:.1000}" for line in text.split("\n")[:-1]] or ["Nothing has changed."]
    more = len(lines) - _PATCH_LINES
    return lines[:_PATCH_LINES] + [f"  … and {more:,} more lines"] * (more > 0)


def verdict_of(result: Mapping[str, Any]) -> str:
    if (state := result.get("state", "done")) != "done":
        return str(state)
    if result["error"]:
        return f"failed ({result['error']['kind']})"
    return "verified" if result["verify"] else "done"


def count_changes(changes: Changes) -> str:
    files = changes.files
    added, removed = sum(f.lines_added for f in files), sum(f.lines_removed for f in files)
    where = ", not applied" if files and not changes.applied else ""
    return files_changed(len(files), added, removed) + where


def files_changed(files: int, added: int, removed: int) -> str:
    if not files:
        return "no file changed"
    return f"{files:,} file{'s' * (files > 1)} changed (+{added:,} -{removed:,})"


def _file_line(file: FileChange) -> str:
    names = " -> ".join(one_line(path) for path in file.paths)
    left_out = "" if file.kept else " (not in the patch)"
    return f"  {file.status:9}{names}{left_out}"
