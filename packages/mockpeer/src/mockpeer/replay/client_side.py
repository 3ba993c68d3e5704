"""What the live client has sent and the replay has not yet come to."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import anyio

from libacp import Conn, current_request
from mockpeer.answers import OwedAnswer
from mockpeer.frames import tapped_answer


@dataclass(eq=False)
class Heard:
    """A request or a notification of the live client's."""

    method: str
    params: Any
    is_request: bool
    id: Any = None
    answer: OwedAnswer = field(default_factory=OwedAnswer)


class ClientSide:
    def __init__(self) -> None:
        self.heard: deque[Heard] = deque()
        self.answers: dict[str, dict[str, Any]] = {}
        self.left = False
        self._news = anyio.Event()

    def listen(self, conn: Conn) -> None:
        conn.on_other_request(self._request)
        conn.on_other_notification(self._notification)

    async def wait(self) -> None:
        """Until the client sends something more, or leaves."""
        self._news = anyio.Event()
        await self._news.wait()

    def tap(self, direction: str, line: bytes) -> None:
        if answer := tapped_answer(direction, line):
            self.answers[repr(answer["id"])] = answer
            self._news.set()

    async def _request(self, method: str, params: Any) -> Any:
        heard = Heard(method, params, is_request=True, id=current_request().id)
        self.heard.append(heard)
        self._news.set()
        return await heard.answer.handle()

    async def _notification(self, method: str, params: Any) -> None:
        self.heard.append(Heard(method, params, is_request=False))
        self._news.set()

    def leave(self) -> None:
        self.left = True
        self._news.set()
