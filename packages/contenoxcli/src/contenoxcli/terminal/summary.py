"""How a job ended, in a few lines: its verdict, what it changed, and the commands that follow."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from agenthost import Changes, FileChange, Result
from agenthost.toolkit import evidence_in, repository_of
from contenoxcli.terminal.evidence import evidence_lines
from contenoxcli.terminal.text import note, one_line

LISTED_FILES = 10
MARKED_ROLES = ("harness", "dependencies", "automation")
"""The roles of the changed files that a reviewer should look at first."""
_NOT_TO_APPLY = ("denied", "apply_failed")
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
    yield from evidence_lines(evidence_in(result))
    if not (changes and changes.files):
        return
    yield from _file_lines(changes.files, most_files)
    if job_id:
        yield from _next_steps(result, changes)


def _next_steps(result: Mapping[str, Any], changes: Changes) -> Iterator[str]:
    """The commands that can follow a job with a patch. None is offered that would refuse."""
    job_id, error = result["job_id"], result["error"]
    yield f"To see the patch:  contenox job diff {job_id}"
    if changes.branch:
        yield f"It is on the branch {one_line(changes.branch)}"
    if changes.applied:
        yield f"To take it back:   contenox job undo {job_id}"
    if changes.applied or changes.branch:
        return
    if not error:
        yield f"To apply it:       contenox job apply {job_id}"
        if repository_of(Path(result["cwd"])):
            yield f"To make a branch:  contenox job commit {job_id}"
    elif error["kind"] not in _NOT_TO_APPLY:
        yield f"To apply anyway:   contenox job apply {job_id}"


def verify_lines(result: Result) -> Iterator[str]:
    """The summary of `contenox verify`, which has a verdict and no job."""
    files = result.changes.files if result.changes else ()
    yield f"{result.verdict}, {_count_files(files)}, {result.seconds:.1f} s"
    yield from evidence_lines(evidence_in(result.as_json()))
    yield from _file_lines(files, LISTED_FILES)


def stat_lines(files: Sequence[FileChange]) -> Iterator[str]:
    counts = [f"+{file.lines_added:,} -{file.lines_removed:,}" for file in files]
    width = max(map(len, counts), default=0)
    yield from (f"{n:>{width}}{_file_line(file)}" for n, file in zip(counts, files, strict=True))
    yield _count_files(files)


def patch_lines(patch: bytes) -> list[str]:
    """A patch for reading: indented as a tool's diff is, without ids or binary content."""
    text = _FOR_GIT_ONLY.sub("", patch.decode(errors="backslashreplace"))
    lines = [f"  {line:.1000}" for line in text.split("\n")[:-1]] or ["Nothing has changed."]
    more = len(lines) - _PATCH_LINES
    return lines[:_PATCH_LINES] + [f"  … and {more:,} more lines"] * (more > 0)


def verdict_of(result: Mapping[str, Any]) -> str:
    """How a job stands, in a word or two: its state, its kind of failure, or its verdict."""
    if (state := result.get("state", "done")) != "done":
        return str(state)
    kind, verdict = (result["error"] or {}).get("kind"), result.get("verdict")
    if kind and not (kind == verdict == "weakened"):
        return f"failed ({kind})"
    # A record of version 1 has no verdict. All that it knows is that its check exited with 0.
    return str(verdict or ("passed" if result["verify"] else "done"))


def count_changes(changes: Changes) -> str:
    counted = _count_files(changes.files)
    if changes.applied or not changes.files:
        return counted
    return f"{counted}, {'committed' if changes.branch else 'not applied'}"


def files_changed(files: int, added: int, removed: int) -> str:
    if not files:
        return "no file changed"
    return f"{files:,} file{'s' * (files > 1)} changed (+{added:,} -{removed:,})"


def _count_files(files: Sequence[FileChange]) -> str:
    added, removed = sum(f.lines_added for f in files), sum(f.lines_removed for f in files)
    return files_changed(len(files), added, removed)


def _file_lines(files: Sequence[FileChange], most: int | None) -> Iterator[str]:
    if most and len(files) > most:
        # Do not let the files that deserve a look be among those that are cut off.
        files = sorted(files, key=lambda file: file.role not in MARKED_ROLES)
    yield from map(_file_line, files[:most])
    if most and len(files) > most:
        yield f"  … and {len(files) - most} more"


def _file_line(file: FileChange) -> str:
    names = " -> ".join(one_line(path) for path in file.paths)
    left_out = "" if file.kept else " (not in the patch)"
    role = f" ({file.role})" if file.role in MARKED_ROLES else ""
    return f"  {file.status:9}{names}{role}{left_out}"
