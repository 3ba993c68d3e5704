"""An agent's work in words: tool calls, diffs, plans, usage and decisions."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from textwrap import indent

from agenthost import Event, Permission, Question, ToolCall, Verification
from agenthost.toolkit import (
    CHANGING_KINDS,
    Secrets,
    as_line,
    events,
    is_metadata_service,
    read_call,
)
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.diffs import Widen, as_sent, diff_lines
from contenoxcli.terminal.text import one_line
from libacp import schema as s

DIFF_LINES = 200
_VERIFY_LINES = 20
_PLAN_MARKS = {"completed": "x", "in_progress": ">"}


class Progress:
    """Describes updates. A plan's step is shown again only when it has changed."""

    def __init__(self) -> None:
        self._shown: dict[ToolCall, bool] = {}
        """For each tool call that has its line, whether that says that it has failed."""
        self._pending: dict[ToolCall, None] = {}
        self._denied: set[str | None] = set()
        self._diffed: dict[ToolCall, list[s.Diff]] = {}
        self._steps: set[str] = set()
        self._planned: set[ToolCall] = set()
        self.mask = Secrets().mask

    def lines(self, event: events.Updated) -> list[str]:
        if event.tool_call:
            return self._tool_lines(event.tool_call)
        match update := event.update:
            case s.Plan(entries=entries) | s.PlanUpdate(plan=s.PlanItems(entries=entries)):
                return self._plan_lines(entries)
            case s.PlanUpdate(plan=s.PlanMarkdown(content=content)):
                return ["plan:", *(f"  {line}" for line in self.mask(content).splitlines())]
            case s.AgentMessageChunk(content=s.TextContent(text=banner)):
                return [line for line in self.mask(banner).splitlines() if line.strip()]
            case s.AgentMessageChunk(content=content):
                where = getattr(getattr(content, "resource", content), "uri", None)
                return [self._line(f"the reply includes {content.type}: {where or 'inline'}", 260)]
            case s.Notice():
                return [self._line(f"{update.severity}: {update.title} {update.description or ''}")]
        return []

    def _plan_lines(self, entries: Iterable[s.PlanEntry]) -> list[str]:
        steps = [f"  [{_PLAN_MARKS.get(e.status, ' ')}] {self._line(e.content)}" for e in entries]
        changed = [step for step in steps if step not in self._steps]
        self._steps = set(steps)
        return ["plan:", *changed] if changed else []

    @property
    def pending_call(self) -> str | None:
        """The latest tool call with no line yet. Some agents never say that one has begun."""
        return self.tool_line(next(reversed(self._pending))) if self._pending else None

    def lines_held_back(self) -> list[str]:
        """At the end of a turn, the lines of the tool calls that have neither begun nor ended."""
        held, self._pending = self._pending, {}
        return [line for call in held for line in self._show(call)]

    def _tool_lines(self, call: ToolCall) -> list[str]:
        """A call gets one line, when it begins to run or else when it ends. A failure adds one.

        Until then, an agent may rename it several times, as its model writes the arguments.
        """
        if call.status == "pending" and call not in self._shown:
            self._pending[call] = None
            return self.plan_in(call)
        self._pending.pop(call, None)
        return self._show(call) + self.plan_in(call)

    def _show(self, call: ToolCall) -> list[str]:
        lines, has_failed = [], call.status == "failed"
        if call not in self._shown or (has_failed and not self._shown[call]):
            self._shown[call] = has_failed
            # The line about its denial has said it all.
            lines += [] if has_failed and call.id in self._denied else [self.tool_line(call)]
        if call.diffs and self._diffed.get(call) != call.diffs:
            self._diffed[call] = call.diffs
            lines += self.diff_lines(call)
        return lines

    def plan_in(self, call: ToolCall) -> list[str]:
        """Return the plan in a request to leave the plan mode. It is sent nowhere else."""
        if call.kind != "switch_mode" or call in self._planned:
            return []
        reading = read_call(call, Path())
        given = reading.arguments.get("plan") if isinstance(reading.arguments, dict) else None
        if plan := "\n".join([given] if isinstance(given, str) else reading.texts):
            self._planned.add(call)
        return [f"  {line}" for line in self.mask(plan).splitlines()]

    def tool_line(self, call: ToolCall) -> str:
        outcome = f" ({call.status})" if call.ended else ""
        return f"[{self._line(call.kind)}] {self._line(call.title or call.id)}{outcome}"

    def _denial_line(self, permission: Permission, *, hint: bool) -> str:
        what = f"[{self._line(permission.kind)}] {self._line(permission.title)}"
        line = f"denied: {what}: {self.mask(permission.reason)}"
        if not hint:
            return line
        options = [f"--allow {permission.allowing_kind}"] if permission.allowing_kind else []
        if permission.allowing_folder:
            options += ["--add-dir", self._line(shlex.quote(str(permission.allowing_folder)), 4096)]
        if options:
            effect = "allow it" if permission.allowing_kind else "add its folder"
            line += f"; {' '.join(options)} would {effect}"
        if rules := permission.allowing_rules:
            line += f". A --policy file can allow just this:\n{indent(rules, '  ')}"
        return self.mask(line)

    def event_line(self, event: Event, *, hint: bool = True) -> str | None:
        """Return the line to show for an event other than an update, if there is one."""
        match event:
            case events.Starting(secrets):
                self.mask = secrets.mask
            case events.Decided(permission) if permission.outcome == "denied":
                self._denied.add(permission.tool_call_id)
                return self._denial_line(permission, hint=hint)
            case events.WentUnasked(call):
                # A change of files can fail the job by itself, and its error then says so.
                may_fail = event.stops_turn or call.kind in CHANGING_KINDS
                effect = "" if may_fail else ", which fails a job only with --strict"
                return f"unasked: {self.tool_line(call)}; it ran without permission{effect}"
            case events.Verified(verification, hides_failure):
                return verification_lines(verification, hides_failure=hides_failure)
            case events.Blocked(host) if is_metadata_service(host):
                return f"blocked: {host}, where a cloud machine gets its own credentials"
            case events.Blocked(host):
                return f"blocked: {host}; --allow-host {shlex.quote(host)} would allow it"
            case events.Declined(question):
                needs = "the agent's question needs a person at a terminal"
                return f"declined: {needs}: {self._line(question)}"
            case events.Notice():
                return f"notice: {advised(event.message, event.hint)}"
        return None

    def diff_lines(self, call: ToolCall) -> list[str]:
        return [f"  {self.mask(line)}" for line in diff_lines(call.diffs, DIFF_LINES)]

    def _line(self, text: str, width: int = 200) -> str:
        """Mask secrets, then shorten. A secret that was cut in half would not be found."""
        return one_line(self.mask(text), width)


def verification_lines(verification: Verification, *, hides_failure: bool = False) -> str:
    code, command = verification.exit_code, one_line(verification.command)
    verdict, output = "passed", []
    if code or hides_failure:
        verdict = f"exited with status {code}" + ", but a test failed" * hides_failure
        output = verification.output.rstrip().splitlines()[-_VERIFY_LINES:]
    return "\n".join([f"verify: {command}: {verdict}", *(f"  {line}" for line in output)])


def usage_line(usage: s.UsageUpdate) -> str:
    cost = f", {usage.cost.amount:g} {one_line(usage.cost.currency)}" if usage.cost else ""
    return f"context: {usage.used:,} of {usage.size:,} tokens{cost}"


def question_lines(question: Question, widen: Widen = as_sent) -> list[str]:
    """All that a person must see to decide. Nothing here is cut short but the title."""
    lines = _subject_lines(question, widen)
    for other in question.others:
        # A tool call may appear twice: as it was announced, and as the request describes it.
        if more := [line for line in _subject_lines(other, widen)[1:] if line not in lines]:
            lines += [f"And to {one_line(other.action.kind)}: {one_line(other.title)}", *more]
    return lines


def _subject_lines(question: Question, widen: Widen) -> list[str]:
    action = question.action
    verb = {"other": "use a tool", "switch_mode": "switch its mode"}.get(action.kind, action.kind)
    lines = [f"The agent asks to {one_line(verb)}: {one_line(question.title)}"]
    shown = {str(path) for path in action.paths} | {diff.new_text for diff in question.diffs}
    if action.command:
        command = as_line(action.command)
        lines += [f"  $ {line}" for line in command.split("\n")]
        shown.add(command)
    if action.env:
        lines.append(f"  with its own {', '.join(action.env)}")
    lines += [f"  {one_line(str(path), 4096)}" for path in action.paths]
    lines += [f"  {line}" for line in diff_lines(question.diffs, widen=widen)]
    shown |= {diff.old_text or "" for diff in question.diffs}
    return lines + [f"  {line}" for line in _other_details(question, shown)]


def _other_details(question: Question, shown: set[str]) -> Iterator[str]:
    """The arguments and texts that the lines above them do not already hold."""
    given = question.arguments
    for name, value in (given if isinstance(given, dict) else {"input": given}).items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if value is not None and text and text not in shown:
            shown.add(text)
            first, *rest = text.split("\n")
            yield f"{one_line(name)}: {first}"
            yield from (f"  {line}" for line in rest)
    for text in question.texts:
        if text not in shown and not (text.startswith("{") and _parsed(text) == given):
            yield from text.split("\n")


def _parsed(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
