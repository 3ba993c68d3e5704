"""A method's name, paired with the types that travel under it."""

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

P = TypeVar("P")
R = TypeVar("R")

Side = Literal["agent", "client", "protocol"]


@dataclass(frozen=True, eq=False)
class Notification(Generic[P]):
    """A method that gets no answer. `side` is the one that receives it."""

    name: str
    side: Side
    params: Any


@dataclass(frozen=True, eq=False)
class Request(Generic[P, R]):
    """A method that gets one answer. `side` is the one that serves it."""

    name: str
    side: Side
    params: Any
    result: Any
