"""A session's waits for a person, which the end of its turn cuts short."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio


class Questions:
    def __init__(self) -> None:
        self._open: set[anyio.CancelScope] = set()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Around one wait. After `withdraw`, the code that follows the block runs."""
        with anyio.CancelScope() as scope:
            self._open.add(scope)
            try:
                yield
            finally:
                self._open.remove(scope)

    def withdraw(self) -> None:
        for scope in self._open:
            scope.cancel()
