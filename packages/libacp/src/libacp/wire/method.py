"""A method's name, paired with the types that travel under it."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, Literal, TypeVar

from libacp.wire.declarations import created

P = TypeVar("P")
R = TypeVar("R")

Side = Literal["agent", "client", "protocol"]


_created = cache(created)


class _Kind:
    """A field that holds a type. One of the schema's is created when the field is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, method: object, kind: Any) -> None:
        vars(method)[self._name] = kind

    def __get__(self, method: object, owner: type) -> Any:
        if method is None:  # `dataclass` looks for a default, and there is none.
            raise AttributeError(self._name)
        return _created(method.__dict__[self._name])


@dataclass(frozen=True, eq=False)
class Notification(Generic[P]):
    """A method that gets no answer. `side` is the one that receives it."""

    name: str
    side: Side
    params: Any = _Kind()


@dataclass(frozen=True, eq=False)
class Request(Generic[P, R]):
    """A method that gets one answer. `side` is the one that serves it."""

    name: str
    side: Side
    params: Any = _Kind()
    result: Any = _Kind()
