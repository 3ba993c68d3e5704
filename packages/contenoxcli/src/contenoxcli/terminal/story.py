"""A saved job, told for a terminal or as the body of a pull request."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agenthost import SavedJob, ToolCall, Verification
from agenthost.toolkit import (
    as_line,
    evidence_in,
    output_of,
    prompts_of,
    read_call,
    record_of,
    recorded_outcomes,
    replayed,
    tasks_of,
)
from contenoxcli.terminal.declarations import local_time
from contenoxcli.terminal.evidence import as_block, as_code, evidence_markdown
from contenoxcli.terminal.progress import verification_lines
from contenoxcli.terminal.summary import MARKED_ROLES
from contenoxcli.terminal.text import one_line
from libacp import schema as s

_OUTPUT_LINES = 40
# GitHub takes a body of up to 65,536 characters.
_QUOTED_CHARACTERS, _LISTED_FILES = 10_000, 50


def story(job: SavedJob, shown: Mapping[str, Any], with_commands: bool) -> Iterator[str]:
    """The lines of `job show` above its summary. `shown` is the job as JSON."""
    yield f"{job.agent} in {job.cwd}, {local_time(job.created_at)}"
    for prompt in prompts_of(record_of(job)):
        yield from ("", *(f"> {line}" for line in prompt.splitlines()))
    told = replayed(record_of(job)).result(job.agent)
    events = job.events() if with_commands else ()
    terminals = {each["terminal_id"]: each for each in events if each["type"] == "terminal"}
    for call, outcome in zip(told.tool_calls, recorded_outcomes(told), strict=True):
        yield f"[{one_line(call.kind)}] {one_line(call.title or call.id)} ({outcome})"
        if with_commands and call.kind == "execute":
            yield from _command_of(call, terminals)
    for terminal in terminals.values():  # No tool call has named these.
        yield from _command_lines(terminal["command"], terminal["output"])
    for each in shown["permissions"]:
        if each["outcome"] == "denied" and each["tool_call_id"] is None:
            yield f"[{one_line(each['kind'])}] {one_line(each['title'])} (denied)"
    if shown["text"]:
        yield shown["text"].rstrip("\n")
    # The summary that follows has the checks that passed.
    if shown["verify"] and not (shown["verdict"] and shown["verify"]["exit_code"] == 0):
        yield verification_lines(Verification(**shown["verify"]))
    if shown["error"]:
        yield f"error: {shown['error']['message']}"


def pull_request(job: SavedJob, shown: Mapping[str, Any]) -> Iterator[str]:
    """The lines of `job show --markdown`.

    The task and the reply are set as code, so that GitHub takes nothing for a mention, link or tag.
    """
    yield from _section("Task", "\n\n".join(tasks_of(record_of(job))))
    yield from _section(f"Reply of {as_code(job.agent)}", "".join(shown["messages"][-1:]))
    yield from ("### Checks", "")
    if shown["verdict"]:
        yield from evidence_markdown(evidence_in(shown))
    else:
        yield "No check has judged this patch."
    if (saved := record_of(job).saved_changes) and saved.is_unchecked:
        yield from ("", "**The checks ran with uncommitted work, which this branch lacks.**")
    if shown["error"]:
        yield from ("", f"The job did not succeed: {as_code(shown['error']['message'])}")
    files = job.changes.files if job.changes else ()
    if files:
        yield from ("", "### Files", "")
    for file in sorted(files, key=lambda file: file.role not in MARKED_ROLES)[:_LISTED_FILES]:
        role = f", **{file.role}**" if file.role in MARKED_ROLES else ""
        names = " → ".join(map(as_code, file.paths))
        yield f"- {names}: {file.status} (+{file.lines_added:,} -{file.lines_removed:,}){role}"
    if len(files) > _LISTED_FILES:
        yield f"- and {len(files) - _LISTED_FILES:,} more"


def _section(heading: str, text: str) -> Iterator[str]:
    if text := text.strip():
        more = "…" * (len(text) > _QUOTED_CHARACTERS)
        yield from (f"### {heading}", "", *as_block(text[:_QUOTED_CHARACTERS] + more), "")


def _command_of(call: ToolCall, terminals: dict[str, Any]) -> Iterator[str]:
    """A command ran either in a terminal of ours, which the call names, or in the agent's own."""
    named = [part.terminal_id for part in call.content if isinstance(part, s.Terminal)]
    if ours := [terminals.pop(id) for id in named if id in terminals]:
        for terminal in ours:
            yield from _command_lines(terminal["command"], terminal["output"])
        return
    command = read_call(call, Path()).action.command or call.title
    yield from _command_lines(as_line(command), output_of(call))


def _command_lines(command: str, output: str) -> Iterator[str]:
    yield from (f"  $ {line}" for line in command.splitlines())
    lines = [line for line in output.rstrip().splitlines() if not line.startswith("```")]
    if len(lines) > _OUTPUT_LINES:
        yield f"    … {len(lines) - _OUTPUT_LINES:,} more lines above"
    yield from (f"    {line:.1000}" for line in lines[-_OUTPUT_LINES:])
