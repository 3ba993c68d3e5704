"""What Tab offers: slash commands, their arguments, and files after an `@`."""

from collections.abc import AsyncGenerator, Iterator

import anyio.to_thread
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from agenthost import Session
from contenoxcli.chat import slash
from contenoxcli.chat.mentions import FileNames, unfinished_mention
from contenoxcli.terminal.text import inert, one_line


class ChatCompleter(Completer):
    session: Session | None = None
    files: FileNames | None = None

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        typed = unfinished_mention(document.current_line_before_cursor)
        if typed is None or self.files is None:
            for completion in self.get_completions(document, complete_event):
                yield completion
            return
        # Listing a large repository takes a moment, during which typing must go on.
        offers = await anyio.to_thread.run_sync(self.files.offers, typed, abandon_on_cancel=True)
        for name in offers:
            yield Completion(name, -len(typed))

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        if not text.startswith("/"):
            return
        typed, offers = text, slash.commands(self.session)
        if " " in text and self.session and (ours := slash.our_command(self.session, text)):
            typed, offers = text.partition(" ")[2], slash.arguments(self.session, ours[0])
        for word, about in offers.items():
            # The agent supplies these words. Never insert its control characters into the draft.
            if word.startswith(typed) and word.isprintable():
                yield Completion(word, -len(typed), display_meta=inert(one_line(about)))
