"""A chat at a terminal: the editor, the screen and the view put together."""

import signal
import sys
import time
from contextlib import nullcontext, redirect_stderr

import anyio
from rich.text import Text

from agenthost import Connection, Failure, Session
from agenthost.toolkit import AgentFiles, Control, events
from contenoxcli.chat import slash
from contenoxcli.chat.editor import Editor
from contenoxcli.chat.loop import ChatLoop
from contenoxcli.chat.mentions import FileNames
from contenoxcli.chat.screen import Notes, Screen
from contenoxcli.chat.view import ChatView, styled
from contenoxcli.terminal import progress
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.running import run_async
from contenoxcli.terminal.text import inert, one_line
from libacp import background_tasks

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_QUEUED_ROWS = 3


def chat_at_terminal(loop: ChatLoop) -> None:
    run_async(lambda control: _Interactive(loop, control).run(), (signal.SIGTERM, signal.SIGHUP))


class _Interactive:
    """The `Front` for a terminal."""

    def __init__(self, loop: ChatLoop, control: Control) -> None:
        self._loop = loop
        self._control = control
        self._name = loop.job.agent_name
        self._editor = Editor(interrupt=self._interrupt, leave=loop.leave, busy=lambda: loop.busy)
        self._screen = Screen(self._editor, self._live_rows, self._toolbar)
        self.sink = self._view = ChatView(self._name, self._screen, self._editor, self._explain)
        self._session: Session | None = None

    async def run(self) -> None:
        if self._loop.job.prompt.strip():
            self._editor.messages.add(self._loop.job.prompt)
        with redirect_stderr(Notes(self._screen)) if sys.stderr.isatty() else nullcontext():
            try:
                async with background_tasks() as tasks:
                    tasks.start_soon(self._take_keys)
                    tasks.start_soon(self._take_signals)
                    tasks.start_soon(self._animate)
                    await self._loop.run(self)
            finally:
                self._finish()

    def opened(self, conn: Connection, session: Session, files: AgentFiles) -> None:
        self._session = self._editor.completer.session = session
        self._view.files, self._editor.completer.files = files, FileNames(files)
        info, named = conn.info, self._loop.job.options.session
        about = f" ({one_line(f'{info.title or info.name} {info.version}')})" if info else ""
        where = f"{about} in {session.cwd}" + (f", session {named}" if named else "")
        where += f", {self._loop.place}" if self._loop.place else ""
        self._screen.print([Text.assemble((inert(self._name), "bold"), (inert(where), "dim"))])

    def show_recap(self, lines: list[str]) -> None:
        self._screen.say("\n".join(lines), "dim")

    def started_anew(self, session: Session) -> None:
        self._session = self._editor.completer.session = session
        self._view.usage = None
        self.tell("This is a new session.")

    async def next_message(self) -> str | None:
        self._view.note(events.Waiting(""))
        message = await self._editor.messages.take()
        self._view.end_turn()
        self._view.make_way("message")
        self._screen.gap()
        body = inert(message or "").replace("\n", "\n  ")
        self._screen.print([Text.assemble(("> ", "bold cyan"), (body, "bold"))])
        return message

    def turn_ended(self) -> None:
        self._view.end_turn()
        if names := self._editor.completer.files:
            names.forget()
        if self._session and self._session.turn.usage:
            self._view.make_way("outcome")
            self._screen.say(progress.usage_line(self._session.turn.usage), "dim")

    def tell(self, text: str) -> None:
        self._view.make_way("outcome")
        self._screen.say(text)

    def show_patch(self, lines: list[str]) -> None:
        self._view.make_way("outcome")
        self._screen.print(styled(lines))

    def turn_failed(self, failure: Failure) -> None:
        self._view.make_way("outcome")
        self._screen.say(f"error: {advised(failure.message, failure.hint)}", "red")

    def _finish(self) -> None:
        self._view.end_turn()
        if self._editor.draft.text.strip():
            self._editor.messages.add(self._editor.draft.text)
        self._drop_queue()
        self._screen.flush()

    def _drop_queue(self) -> None:
        while self._editor.messages.waiting:
            self._screen.say(f"not sent: {self._editor.messages.waiting.popleft()}", "yellow")

    def _explain(self, message: str) -> None:
        self._editor.messages.add_first(message)
        self._loop.interrupt()

    def _interrupt(self) -> None:
        if self._loop.interrupt():
            return
        if self._editor.answers:
            self._editor.answers.add(None)
        elif self._view.awaited:
            self._control.stop(Failure("interrupted", "stopped by Ctrl-C"))
        else:
            # A message may have been entered just before this Ctrl-C, and not yet been sent.
            self._drop_queue()
            self._editor.draft.reset()

    async def _take_keys(self) -> None:
        try:
            await self._screen.app.run_async(handle_sigint=False, set_exception_handler=False)
        except (EOFError, OSError):
            self._control.stop(Failure("hangup", "the terminal was closed"))

    async def _take_signals(self) -> None:
        with anyio.open_signal_receiver(signal.SIGINT) as signals:
            async for _ in signals:
                self._interrupt()

    async def _animate(self) -> None:
        while True:
            await anyio.sleep(0.1)
            if self._view.awaited:
                self._screen.app.invalidate()

    def _live_rows(self) -> list[Text]:
        if self._editor.answers:
            return [Text(), *self._view.person.reminder()]
        rows = [*self._view.live_rows(), Text()]
        if self._view.awaited:
            rows.append(self._status())
        queued = self._editor.messages.waiting
        for message in list(queued)[:_QUEUED_ROWS]:
            rows.append(Text(f"queued: {inert(one_line(message or ''))}", "dim"))
        if len(queued) > _QUEUED_ROWS:
            rows.append(Text(f"queued: {len(queued) - _QUEUED_ROWS} more", "dim"))
        return rows

    def _status(self) -> Text:
        seconds = time.monotonic() - self._view.awaited_since
        spinner = (f"{_SPINNER[int(seconds * 10) % len(_SPINNER)]} ", "cyan")
        if self._editor.question_waits and self._editor.draft.text:
            return Text.assemble(spinner, ("A question waits for a pause in your typing", "yellow"))
        line = f"Waiting for {self._view.awaited} ({seconds:.0f} s)"
        room = self._screen.console.width - len(line) - 6
        if room > 10 and (thought := " ".join(self._view.thought.split())):
            line += f" · {thought[-room:]}"
        return Text.assemble(spinner, (inert(line), "dim"))

    def _toolbar(self) -> str:
        session, usage = self._session, self._view.usage
        parts = [self._name]
        if session:
            models = [o for o in session.options if getattr(o, "category", None) == "model"]
            parts += [session.mode or "", *(str(getattr(o, "current_value", "")) for o in models)]
        if usage and usage.size:
            parts.append(f"{usage.used / usage.size:.0%} of context")
        if self._view.awaited:
            parts.append("Esc cancels" if self._loop.busy else "Ctrl-C cancels")
        else:
            parts += [slash.spelling(session, "help"), "Ctrl-D ends"]
        return "  " + " · ".join(one_line(part, 40) for part in parts if part)
