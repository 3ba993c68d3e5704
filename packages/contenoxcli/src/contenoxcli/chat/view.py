"""The view of a chat: what the agent says and does, shown as it happens."""

import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial

import anyio
from rich.text import Text

from agenthost import Event, Question, ToolCall
from agenthost.toolkit import AgentFiles, Sink, events, output_of
from contenoxcli.chat import denials
from contenoxcli.chat.editor import Editor
from contenoxcli.chat.edits import widen_from
from contenoxcli.chat.markdown import MarkdownStream
from contenoxcli.chat.screen import Screen
from contenoxcli.terminal import progress
from contenoxcli.terminal.diffs import diff_lines
from contenoxcli.terminal.person import Person
from contenoxcli.terminal.text import inert, note, one_line
from libacp import schema as s

_SLICE = 8192
_OUTPUT_LINES = 6
_RUNNING_ROWS = 4
_LINE_STYLES = {
    "  +++ ": "bold",
    "  --- ": "bold",
    "  +": "green",
    "  -": "red",
    "  @@": "cyan",
    "  $ ": "bold",
    "  [x]": "dim",
    "  [>]": "bold",
    "  host: ": "bold",
    "  warning: ": "yellow",
}
_MARKS = {"completed": ("✓ ", "green"), "failed": ("✗ ", "red")}


def styled(lines: Iterable[str]) -> list[Text]:
    """Colour the lines of a diff, a plan or a question by how they start."""
    return [
        Text(line, next((v for k, v in _LINE_STYLES.items() if line.startswith(k)), ""))
        for line in inert("\n".join(lines)).split("\n")
    ]


class ChatPerson(Person):
    """Asks the agent's questions in the chat's transcript and editor."""

    def __init__(self, screen: Screen, editor: Editor, view: "ChatView") -> None:
        super().__init__()
        self._screen = screen
        self._editor = editor
        self._view = view
        self._headline = ""
        self._shown_up_to = 0
        self._hinted = False

    @asynccontextmanager
    async def attention(self) -> AsyncIterator[None]:
        async with super().attention(), self._editor.asking(self._screen.app):
            self._view.make_way("question")
            self._headline = ""
            yield

    def reminder(self) -> list[Text]:
        """Return a line that repeats the open question, if other output has followed it."""
        if self._screen.lines_printed == self._shown_up_to:
            return []
        return styled([f"Still open, from above: {self._headline}"])

    def describe(self, question: Question) -> list[str]:
        return progress.question_lines(question, widen_from(self._view.files))

    async def read_decision(self, question: Question, prompt: str) -> str | None:
        if not self._hinted:
            self._hinted = True
            self._screen.say(denials.HINT, "dim")
        answer = await self.read_line(prompt)
        if message := denials.explanation(question.title, answer or ""):
            self._view.explain(message)
            return "n"
        return answer

    def show(self, text: str) -> None:
        self._screen.print(styled([text]))
        self._headline = self._headline or one_line(text.partition("\n")[0])

    async def read_line(self, prompt: str) -> str | None:
        assert self._editor.answers is not None
        self._editor.prompt = inert(prompt)
        self._shown_up_to = self._screen.lines_printed
        self._screen.app.invalidate()
        line = await self._editor.answers.take()
        self._screen.print([Text.assemble((inert(prompt), "yellow"), inert(line or ""))])
        return line


class ChatView(Sink):
    """Shows a job's events in a chat.

    A tool call stays among the live rows while it runs, and is printed once, when it ends.
    `explain` is called with the message for the agent when a person gives a reason for a denial.
    """

    needs_text = False
    files: AgentFiles | None = None

    def __init__(
        self, agent: str, screen: Screen, editor: Editor, explain: Callable[[str], None]
    ) -> None:
        self.explain = explain
        self.person = ChatPerson(screen, editor, self)
        self.ask, self.elicit = self._put, partial(self.person.elicit, agent=agent)
        self.awaited, self.awaited_since = "", time.monotonic()
        self._screen = screen
        self._reply = MarkdownStream(screen.console)
        self._progress = progress.Progress()
        self._section = ""
        self._running: dict[ToolCall, None] = {}
        self._printed: dict[ToolCall, str] = {}
        self._diffed: dict[ToolCall, list[s.Diff]] = {}
        self._edits_shown: dict[ToolCall, list[str]] = {}
        self._last_lines: list[str] = []
        self._keys_read = time.monotonic()
        self.thought = ""
        """The last characters of the agent's current thought, for the status line."""
        self.usage: s.UsageUpdate | None = None

    def make_way(self, section: str) -> None:
        """Print the reply so far, and then a blank line if `section` is a new kind of output."""
        self._print_reply(self._reply.flush())
        self._enter(section)

    def end_turn(self) -> None:
        self._print_reply(self._reply.flush())
        for call in list(self._running):
            self._print_call(call)
        self._reply = MarkdownStream(self._screen.console)
        self._printed.clear()
        self._diffed.clear()
        self._edits_shown.clear()
        self._last_lines, self.thought = [], ""

    def live_rows(self) -> list[Text]:
        rows = self._reply.preview()
        if rows and self._section != "reply":
            rows.insert(0, Text())
        return rows + [self._call_line(call) for call in list(self._running)[-_RUNNING_ROWS:]]

    async def update(self, event: events.Updated) -> None:
        match update := event.update:
            case _ if event.reply is not None:
                self.thought, text = "", event.reply
                for start in range(0, len(text), _SLICE):
                    self._print_reply(self._reply.feed(text[start : start + _SLICE]))
                    await self._let_keys_in()
            case s.AgentThoughtChunk(content=s.TextContent(text=text)):
                self.thought = (self.thought + text[-200:])[-200:]
            case _ if event.tool_call:
                self._follow(event.tool_call)
            case s.UsageUpdate():
                self.usage = update
            case _:
                lines = self._progress.lines(event)
                if lines and lines != self._last_lines:
                    self._last_lines = lines
                    self.make_way("work")
                    self._screen.print(styled(lines))
        self._screen.app.invalidate()
        await self._let_keys_in()

    def note(self, event: Event) -> None:
        if isinstance(event, events.Starting):
            self.person.mask = event.secrets.mask_keys
        if isinstance(event, events.Waiting):
            self.awaited, self.awaited_since = event.awaited, time.monotonic()
            self._screen.app.invalidate()
        elif isinstance(event, events.Notice):
            note(self._progress.event_line(event) or "")
        elif line := self._progress.event_line(event):
            denial = isinstance(event, events.Decided)
            self.make_way("question" if denial else "work")
            self._screen.say(line, "red" if denial else "bold red")

    async def _put(self, question: Question) -> bool | s.PermissionOption:
        edits = list(diff_lines(question.diffs, progress.DIFF_LINES, widen_from(self.files)))
        answer = await self.person.ask(question)
        if question.tool_call:
            self._edits_shown[question.tool_call] = edits
            self._diffed[question.tool_call] = list(question.diffs)
        return answer

    async def _let_keys_in(self) -> None:
        """Pause now and then, so that Ctrl-C is read even while an agent floods us with updates."""
        if time.monotonic() - self._keys_read > 0.02:
            await anyio.sleep(0.001)
            self._keys_read = time.monotonic()

    def _follow(self, call: ToolCall) -> None:
        self.thought = ""
        if call.ended:
            self._print_call(call)
        elif call not in self._running:
            self._print_reply(self._reply.flush())
            self._running[call] = None

    def _print_call(self, call: ToolCall) -> None:
        self._running.pop(call, None)
        if self._printed.get(call) != call.status:
            self._printed[call] = call.status
            self.make_way("work")
            self._screen.print([self._call_line(call)])
            if call.status == "failed" or call.kind == "execute":
                shown = _output(call, self._progress.mask)
                self._screen.print(Text(f"  {inert(line)}", "dim") for line in shown)
        if call not in self._diffed and (plan := self._progress.plan_in(call)):
            self._screen.print(styled(plan))
        if call.diffs and self._diffed.get(call) != call.diffs:
            self._diffed[call] = call.diffs
            self._print_edits(call)

    def _print_edits(self, call: ToolCall) -> None:
        widen = widen_from(self.files, applied=call.status == "completed")
        lines = list(diff_lines(call.diffs, progress.DIFF_LINES, widen))
        # claude sends an approved edit again with context, which the question already showed.
        if lines and lines != self._edits_shown.get(call):
            self._screen.print(styled(f"  {self._progress.mask(line)}" for line in lines))

    def _print_reply(self, lines: list[Text]) -> None:
        if self._section != "reply":
            first = next((n for n, line in enumerate(lines) if line.plain.strip()), len(lines))
            lines = lines[first:]
        if lines:
            self._enter("reply")
            self._screen.print(lines)

    def _enter(self, section: str) -> None:
        if section != self._section:
            self._section = section
            self._screen.gap()

    def _call_line(self, call: ToolCall) -> Text:
        line = inert(self._progress.tool_line(call))
        return Text.assemble(_MARKS.get(call.status, ("· ", "dim")), line)


def _output(call: ToolCall, mask: Callable[[str], str]) -> list[str]:
    """Return the last lines of a tool call's output."""
    text = mask(output_of(call))
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("```")]
    earlier = [f"… {len(lines) - _OUTPUT_LINES} more above"] * (len(lines) > _OUTPUT_LINES)
    return earlier + [one_line(line) for line in lines[-_OUTPUT_LINES:]]
