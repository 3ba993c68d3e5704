"""What was typed in earlier chats, in a file that only its owner can read."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from prompt_toolkit.history import FileHistory

from agentregistry import state_folder
from contenoxcli.terminal.text import note


class PrivateHistory(FileHistory):
    """The messages that Up and Ctrl-R recall. If the file is unusable, we warn once and go on."""

    def __init__(self) -> None:
        self._path = state_folder() / "chat-history-v1"
        self._warned = False
        super().__init__(self._path)

    def load_history_strings(self) -> Iterable[str]:
        with self._trying():
            return super().load_history_strings()
        return ()

    def store_string(self, string: str) -> None:
        if not string.startswith(" "):
            with self._trying():
                self._path.touch(0o600)
                super().store_string(string)

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._warned:
                self._warned = True
                note(f"warning: typed messages are not saved in {self._path}: {error.strerror}")
