"""The types of value that an option can have. Each reads what was typed, or what Python gave."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agenthost.policy import Policy
from agenthost.state.roles import Roles

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class ValueType:
    """`read` raises `ValueError` or `TypeError` for a value that is not what is `expected`."""

    read: Callable[[Any], Any]
    expected: str
    default: Any = None
    repeats: bool = False
    """Whether the option may be given several times."""
    is_path: bool = False


def _only(*kinds: type) -> Callable[[Any], Any]:
    def read(given: Any) -> Any:
        if not isinstance(given, kinds):
            raise TypeError
        return given

    return read


def _several(read: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    """Accept one value where several may be given."""
    return lambda given: tuple(
        map(read, [given] if isinstance(given, str | os.PathLike) else given)
    )


def _not_negative(number: float) -> float:
    if not 0 <= number < math.inf:
        raise ValueError
    return number


def _seconds(given: str | float) -> float:
    unit = _SECONDS_IN.get(str(given)[-1:])
    if not (seconds := _not_negative(float(str(given)[:-1]) * unit if unit else float(given))):
        raise ValueError
    return seconds


def _line(given: str) -> str:
    if not str.strip(given):
        raise ValueError
    return given


def _glob(given: str) -> str:
    if not str.strip(given) or os.path.isabs(given) or ".." in given.split("/"):  # noqa: PTH117
        raise ValueError
    Roles([given])
    return given


def comma_separated(texts: Iterable[str]) -> list[str]:
    """The words of an option such as `--allow`, which may be repeated, or have commas in it."""
    return [word.strip() for text in texts for word in text.split(",") if word.strip()]


def _accepted(given: str | Iterable[str]) -> tuple[str, ...]:
    words = [word.strip() for text in _several(_only(str))(given) for word in text.split(",")]
    if not {"changed-tests", "old-failures"}.issuperset(words):
        raise ValueError
    return tuple(words)


def _variable(name: str) -> str:
    if "=" in name:
        raise ValueError
    return name


def _settings(given: Mapping[str, str | bool] | Iterable[str]) -> tuple[tuple[str, Any], ...]:
    if isinstance(given, Mapping):
        return tuple(given.items())
    split = [text.partition("=") for text in _several(_only(str))(given)]
    if not all(key and equals for key, equals, _ in split):
        raise ValueError
    return tuple((key, value) for key, _, value in split)


def _path_or(*kinds: type) -> Callable[[Any], Any]:
    return lambda given: given if isinstance(given, kinds) else Path(given)


SWITCH = ValueType(bool, "true or false", False)
TEXT = ValueType(_only(str), "text")
TEXTS = ValueType(_several(_only(str)), "text", (), repeats=True)
LINE = ValueType(_line, "a shell line that is not empty, such as `pytest -q`")
LINES = ValueType(_several(_line), LINE.expected, (), repeats=True)
GLOBS = ValueType(_several(_glob), "a glob in the repository, such as `qa/*.sh`", (), repeats=True)
ACCEPTED = ValueType(_accepted, "`changed-tests` or `old-failures`", (), repeats=True)
VARIABLES = ValueType(_several(_variable), "a name alone; export its value first", (), repeats=True)
SETTINGS = ValueType(_settings, "a name, `=` and a value: NAME=VALUE", (), repeats=True)
PATH = ValueType(Path, "a path", is_path=True)
PATHS = ValueType(_several(Path), "a path", (), repeats=True, is_path=True)
POLICY = ValueType(_path_or(Policy), "a path or a `Policy`", is_path=True)
SCHEMA = ValueType(_path_or(Mapping, bool), "a path or a JSON Schema", is_path=True)
COUNT = ValueType(lambda given: _not_negative(int(str(given))), "a whole number, 0 or more")
AMOUNT = ValueType(lambda given: _not_negative(float(given)), "a number, 0 or more")
DURATION = ValueType(_seconds, "a number of seconds above 0, or a duration such as 90s, 15m or 2h")
