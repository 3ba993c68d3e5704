"""The input of a chat at a terminal: the message being written, queued messages, and answers."""

import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
from prompt_toolkit.application import Application, get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, has_completions, has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, ConditionalContainer, HSplit, Window
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.layout.processors import BeforeInput
from prompt_toolkit.widgets import SearchToolbar

from contenoxcli.chat.completion import ChatCompleter
from contenoxcli.chat.history import PrivateHistory
from contenoxcli.terminal.person import PAUSE_SECONDS
from contenoxcli.terminal.stdin import from_words

# How long typing must stop before a question interrupts a half-written message. It is longer than
# the usual pause, since the person may only be thinking.
DRAFT_PAUSE_SECONDS = 1.5
_UNREAD_KEYS_SECONDS = 0.1


class Lines:
    """A queue of lines that were entered. None stands for the end of input."""

    def __init__(self) -> None:
        self.waiting: deque[str | None] = deque()
        self._added = anyio.Event()

    def add(self, line: str | None) -> None:
        self.waiting.append(line)
        self._added.set()

    def add_first(self, line: str) -> None:
        self.waiting.appendleft(line)
        self._added.set()

    async def take(self) -> str | None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        while not self.waiting:
            self._added = anyio.Event()
            await self._added.wait()
        return self.waiting.popleft()


class Editor:
    """The input field and its key bindings.

    Messages and answers have separate buffers and queues, so that text which was meant for a
    message can never approve a request.

    Ctrl-C calls `interrupt`, and so does Esc while `busy`. Ctrl-D calls `leave`.
    """

    def __init__(
        self, *, interrupt: Callable[[], None], leave: Callable[[], None], busy: Callable[[], bool]
    ) -> None:
        self._busy = busy
        self.messages = Lines()
        self.answers: Lines | None = None
        """Set while a question has the keyboard."""
        self.question_waits = False
        self.prompt = ""
        self.completer = ChatCompleter()
        self.draft = Buffer(
            history=PrivateHistory(), completer=self.completer, complete_while_typing=True
        )
        self._answer = Buffer(multiline=False)
        self._interrupt = interrupt
        self._leave = leave
        self._last_key = 0.0
        search = SearchToolbar()
        control = BufferControl(self.draft, search_buffer_control=search.control)
        writing = Window(
            control, wrap_lines=True, dont_extend_height=True, get_line_prefix=_draft_margin
        )
        prompt = BeforeInput(lambda: self.prompt, "class:question")
        answering = Window(
            BufferControl(self._answer, [prompt]), wrap_lines=True, dont_extend_height=True
        )
        asking = Condition(lambda: self.answers is not None)
        drafting = HSplit([writing, search, CompletionsMenu(max_height=8)])
        self.container = ConditionalContainer(answering, asking, drafting)
        self.bindings = self._bind()

    def key_pressed(self, _: object) -> None:
        self._last_key = time.monotonic()

    @asynccontextmanager
    async def asking(self, app: Application[None]) -> AsyncIterator[None]:
        """Switch the keyboard to the answer buffer for the block, once the person stops typing."""
        self.question_waits = True
        try:
            await anyio.sleep(_UNREAD_KEYS_SECONDS)
            while (pause := self._pause_left()) > 0:  # noqa: ASYNC110
                await anyio.sleep(min(pause, PAUSE_SECONDS))
        finally:
            self.question_waits = False
        before = app.layout.current_window
        self.answers, self.prompt = Lines(), ""
        app.layout.focus(self._answer)
        try:
            yield
        finally:
            self.answers = None
            self._answer.reset()
            app.layout.focus(before)
            app.invalidate()

    def _pause_left(self) -> float:
        pause = DRAFT_PAUSE_SECONDS if self.draft.text else PAUSE_SECONDS
        return self._last_key + pause - time.monotonic()

    def _bind(self) -> KeyBindings:
        keys, drafting = KeyBindings(), has_focus(self.draft)
        empty = Condition(lambda: not (self._answer if self.answers else self.draft).text)
        keys.add("enter", filter=drafting)(self._send)
        keys.add("escape", "enter", filter=drafting)(lambda _: self.draft.insert_text("\n"))
        keys.add("enter", filter=has_focus(self._answer))(self._reply)
        keys.add("c-c", filter=drafting | has_focus(self._answer))(self._cancel)
        # Alt-Enter arrives as Esc and Enter together, so only an Esc with no key behind it counts.
        alone = Condition(lambda: not get_app().key_processor.input_queue)
        cancels = alone & Condition(self._busy) & (drafting | has_focus(self._answer))
        keys.add("escape", filter=cancels & ~has_completions, eager=True)(self._cancel)
        keys.add("escape", filter=alone & has_completions, eager=True)(self._close_menu)
        keys.add("c-d", filter=empty)(self._end_input)
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        return keys

    def _send(self, _: KeyPressEvent) -> None:
        draft = self.draft
        if draft.document.char_before_cursor == "\\" and draft.cursor_position:
            draft.delete_before_cursor()
            draft.insert_text("\n")
        elif draft.text.strip():
            self.messages.add(from_words([draft.text]))
            draft.reset(append_to_history=True)

    def _reply(self, _: KeyPressEvent) -> None:
        if self.answers:
            self.answers.add(from_words([self._answer.text]))
        self._answer.reset()

    def _cancel(self, _: KeyPressEvent) -> None:
        # Clear the answer, or an Enter that arrives before the question closes could send a `y`.
        self._answer.reset()
        self._interrupt()

    def _close_menu(self, _: KeyPressEvent) -> None:
        self.draft.cancel_completion()

    def _end_input(self, _: KeyPressEvent) -> None:
        if self.answers:
            self.answers.add(None)
        else:
            self._leave()


def _draft_margin(line: int, wraps: int) -> StyleAndTextTuples:
    return [("class:prompt", "  " if line or wraps else "> ")]
