"""A check: a rule of the spec, and the function that holds a peer to it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from libacp.report.results import Level
from libacp.report.traffic import Frame

S = TypeVar("S")
T = TypeVar("T")


class Skip(Exception):
    """The rule was not put to the test. The message says why."""


class Broken(Exception):
    """The peer broke the rule. If something else may be to blame, it is `doubtful` and warns."""

    def __init__(self, problem: str, frame: Frame | None = None, *, doubtful: bool = False) -> None:
        super().__init__(problem)
        self.frame = frame
        self.doubtful = doubtful


@dataclass(frozen=True)
class Check(Generic[S]):
    """`run` returns if the rule held, and otherwise raises `Broken` or `Skip`."""

    id: str
    level: Level
    page: str
    rule: str
    run: Callable[[S], Any]

    @property
    def spec(self) -> str:
        return f"https://agentclientprotocol.com/protocol/v1/{self.page}"


class Checks(Generic[S]):
    """Checks in the order that they run. Call it to decorate the function of one more."""

    def __init__(self) -> None:
        self._checks: list[Check[S]] = []

    def __iter__(self) -> Iterator[Check[S]]:
        return iter(self._checks)

    def __call__(
        self, check_id: str, level: Level, page: str, rule: str
    ) -> Callable[[Callable[[S], T]], Callable[[S], T]]:
        def add(run: Callable[[S], T]) -> Callable[[S], T]:
            self._checks.append(Check(check_id, level, page, rule, run))
            return run

        return add


def require(holds: object, problem: str, frame: Frame | None = None) -> None:
    """Raise `Broken` unless the rule holds."""
    if not holds:
        raise Broken(problem, frame)


def some(subjects: Iterable[T], otherwise: str) -> list[T]:
    """What a check is to judge. With nothing to judge it is skipped, never passed."""
    if found := list(subjects):
        return found
    raise Skip(otherwise)
