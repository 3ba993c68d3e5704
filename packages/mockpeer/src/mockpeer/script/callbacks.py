"""A script's requests. They are matched here, not by `Conn`, as a script may choose any id."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import anyio

from mockpeer.errors import give_up
from mockpeer.frames import brief, compact, tapped_answer
from mockpeer.patterns import difference
from mockpeer.script import steps as st

# Clear of the ids that `Conn` gives to the default turn's requests.
_FIRST_ID = 1_000_001


@dataclass
class Callback:
    """`expected` is a pattern for the whole answer: empty, or with `result` or `error`."""

    step: st.Request
    id: Any
    expected: dict[str, Any]
    answered: anyio.Event = field(default_factory=anyio.Event)

    def fail(self, problem: str) -> None:
        give_up(f"{self.step.place}: {self.step.request}: {problem}")

    async def enforce_deadline(self) -> None:
        with anyio.move_on_after(self.step.within):
            await self.answered.wait()
        if not self.answered.is_set():
            self.fail(f"no answer within {self.step.within:g} s")

    def check(self, answer: dict[str, Any]) -> None:
        got = "result" if answer.get("error") is None else "error"
        for wanted, pattern in self.expected.items():
            value = answer.get(got)
            if wanted != got:
                self.fail(f"expected the {wanted} {brief(pattern)}, got the {got} {brief(value)}")
            if problem := difference(
                pattern, {} if value is None and pattern == {} else value, got
            ):
                self.fail(problem)


class Callbacks:
    def __init__(self, saved: dict[str, Any]) -> None:
        self.ids = count(_FIRST_ID)
        self.by_name: dict[str, Callback] = {}
        self._saved = saved
        self._open: dict[str, deque[Callback]] = defaultdict(deque)

    def open(self, callback: Callback) -> None:
        self._open[compact(callback.id)].append(callback)
        if callback.step.save:
            self.by_name[callback.step.save] = callback

    def tap(self, direction: str, line: bytes) -> None:
        if self._open and (answer := tapped_answer(direction, line)):
            self._resolve(answer)

    def _resolve(self, answer: dict[str, Any]) -> None:
        key = compact(answer["id"])
        if key not in self._open:
            # The usual slip is to turn "0" into 0, or 0 into "0".
            for callback, *_ in self._open.values():
                if str(callback.id) == str(answer["id"]):
                    callback.fail(f"sent with the id {brief(callback.id)}, answered with {key}")
            return
        callback = self._open[key].popleft()
        if not self._open[key]:
            del self._open[key]
        callback.check(answer)
        if callback.step.save:
            self._saved[callback.step.save] = answer.get("error") or answer.get("result")
        callback.answered.set()

    def input_ended(self) -> None:
        for callbacks in self._open.values():
            for callback in callbacks:
                if callback.expected:
                    callback.fail("the client left without answering")
