"""The terminal during a chat: a transcript that scrolls, above a few rows that are redrawn."""

import io
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from prompt_toolkit.application import Application
from prompt_toolkit.formatted_text import ANSI, AnyFormattedText
from prompt_toolkit.layout import FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from rich.console import Console
from rich.text import Text

from contenoxcli.chat.editor import Editor
from contenoxcli.terminal.text import inert

_HELD_LINES = 500
# Arrow keys and Alt also start with Esc. It is a key of its own if nothing follows this soon.
_ESCAPE_SECONDS = 0.1
_STYLE = Style.from_dict(
    {
        "prompt": "bold ansicyan",
        "question": "bold ansiyellow",
        "toolbar": "ansibrightblack",
        "completion-menu": "bg:default fg:default",
        "completion-menu.completion": "ansicyan",
        "completion-menu.completion.current": "bg:default ansicyan reverse",
        "completion-menu.meta.completion": "bg:default ansibrightblack",
        "completion-menu.meta.completion.current": "bg:default fg:default",
    }
)


class Screen:
    """Draws a chat. `live` returns the rows above the editor, and `toolbar` the one below."""

    def __init__(
        self, editor: Editor, live: Callable[[], list[Text]], toolbar: Callable[[], str]
    ) -> None:
        device = io.BufferedWriter(_Device(sys.stdout.fileno(), "w", closefd=False))
        file = io.TextIOWrapper(device, sys.stdout.encoding, "backslashreplace")
        self.console = Console(
            file=file, markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        self.lines_printed = 0
        self._live = live
        self._held: list[Text] = []
        self._after_gap = True
        rows = [
            Window(FormattedTextControl(self._live_rows), dont_extend_height=True),
            editor.container,
            Window(FormattedTextControl(lambda: inert(toolbar())), height=1, style="class:toolbar"),
        ]
        output = Vt100_Output.from_pty(file, os.environ.get("TERM"), ColorDepth.from_env())
        # Do not ask the terminal for the cursor's position. Only a layout that fills the rest of
        # the screen needs it.
        output.enable_cpr = False
        self.app: Application[None] = Application(
            Layout(HSplit(rows), editor.draft),
            style=_STYLE,
            key_bindings=editor.bindings,
            erase_when_done=True,
            min_redraw_interval=0.03,
            before_render=lambda _: self.flush(),
            output=output,
        )
        self.app.ttimeoutlen = _ESCAPE_SECONDS
        self.app.key_processor.before_key_press += editor.key_pressed

    def print(self, lines: Iterable[Text]) -> None:
        """Add lines to the transcript. Any text from an agent must have been through `inert`."""
        for line in lines:
            self._held.append(line)
            self.lines_printed += 1
            self._after_gap = not line.plain.strip()
        if len(self._held) > _HELD_LINES or not self.app.is_running:
            self.flush()
        self.app.invalidate()

    def say(self, text: str, style: str = "") -> None:
        self.print(Text(line, style) for line in inert(text).split("\n"))

    def gap(self) -> None:
        if not self._after_gap:
            self.print([Text()])

    def flush(self) -> None:
        held, self._held = self._held, []
        if held and self.app.is_running:
            self.app.renderer.erase()
        with self.console:
            for line in held:
                self.console.print(line)

    def _live_rows(self) -> AnyFormattedText:
        room = max(self.console.height - 6, 2)
        with self.console.capture() as capture:
            self.console.print(Text("\n").join(self._live()[-room:]), end="")
        return ANSI(capture.get())


class _Device(io.FileIO):
    """The terminal's file. It ignores write errors, so that a chat ends cleanly after a hangup."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


class Notes(io.TextIOBase):
    """Stands in for stderr, so that warnings join the transcript and do not garble it."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    def write(self, text: str) -> int:
        if text.strip():
            self._screen.say(text.rstrip("\n"), "yellow")
        return len(text)
