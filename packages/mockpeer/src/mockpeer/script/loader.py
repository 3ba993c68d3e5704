"""From a path or a shipped name to a checked script."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ValidationError

from libacp import Notification
from libacp.schema import methods as m
from mockpeer.errors import BadSetting
from mockpeer.frames import compact, depth
from mockpeer.script import steps as st
from mockpeer.script.templates import TemplateError, variables_in

SHIPPED = Path(__file__).parent / "shipped"
VERSION = 1
MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 64

_SECTIONS = ("version", "description", "start", "turn", "on", "end")
_BUILT_IN = ("session", "cwd", "params", "id", "prompt", "i", "pid")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NO_TEMPLATES = {"comment", "steps", "together", "framing"}


@dataclass(frozen=True)
class Script:
    """`on` holds, for each method, the steps of its first call, its second, and so on."""

    start: list[st.Step]
    on: dict[str, list[list[st.Step]]]
    end: list[st.Step]


def load_script(source: str) -> Script:
    return _Parser(source).script(_read(source))


def _read(source: str) -> Any:
    shipped = {path.stem: path for path in SHIPPED.glob("*.json")}
    try:
        with shipped.get(source, Path(source)).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is past the limit of {MAX_BYTES >> 20} MiB")
        return json.loads(data.decode("utf-8-sig"), object_pairs_hook=_without_repeats)
    except FileNotFoundError:
        problem = f"no such file or shipped script{_hint(source, sorted(shipped))}"
    except OSError as error:
        problem = f"cannot read it: {error.strerror}"
    except UnicodeDecodeError as error:
        problem = f"byte {error.start} is not UTF-8; save the file as UTF-8"
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno}: not JSON: {error.msg}"
    except RecursionError:
        problem = f"it nests deeper than the limit of {MAX_DEPTH}"
    except ValueError as error:
        problem = str(error)
    raise BadSetting(f"{source}: {problem}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f'an object has "{key[:60]}" twice; each step is an object of its own')
        members[key] = value
    return members


def _hint(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = get_close_matches(word[:60], choices, n=1)
    return f'; did you mean "{close[0]}"?' if close else f"; use one of {', '.join(choices)}"


@dataclass(frozen=True)
class _Where:
    has_request: bool
    in_together: bool = False


class _Parser:
    def __init__(self, source: str) -> None:
        self._source = source
        self._used: dict[str, str] = {}
        self._awaited: dict[str, str] = {}
        self._saved: set[str] = set()
        self._requests: set[str] = set()

    def script(self, document: Any) -> Script:
        if not isinstance(document, dict):
            self._fail("top level", 'must be an object, such as {"version": 1, "turn": []}')
        if depth(document) > MAX_DEPTH:
            self._fail("top level", f"it nests deeper than the limit of {MAX_DEPTH}")
        if type(document.get("version")) is not int or document["version"] != VERSION:
            self._fail("version", f'this mockpeer reads scripts with "version": {VERSION}')
        for key in document:
            if key not in _SECTIONS:
                self._fail(key, f"unknown section{_hint(key, _SECTIONS)}")
        script = Script(
            start=self._steps(document.get("start", []), "start", _Where(has_request=False)),
            on=self._handlers(document),
            end=self._steps(document.get("end", []), "end", _Where(has_request=False)),
        )
        self._check_names()
        return script

    def _check_names(self) -> None:
        for name, place in self._used.items():
            if name not in _BUILT_IN and name not in self._saved:
                hint = _hint(name, [*_BUILT_IN, *sorted(self._saved)])
                self._fail(place, f"unknown variable {name}{hint} (a plain ${{ is written $${{)")
        for name, place in self._awaited.items():
            if name not in self._requests:
                self._fail(place, f'no request has "save": "{name}"')

    def _handlers(self, document: dict[str, Any]) -> dict[str, list[list[st.Step]]]:
        on = document.get("on", {})
        if not isinstance(on, dict):
            self._fail("on", "must be an object, from method to steps")
        served = [name for name, method in m.BY_NAME.items() if method.side == "agent"]
        served.append("session/set_model")  # It has left ACP, but agents still serve it.
        handlers: dict[str, list[list[st.Step]]] = {
            m.INITIALIZE.name: [[]],
            m.SESSION_NEW.name: [[]],
        }
        for name, steps in on.items():
            if name == m.SESSION_PROMPT.name:
                self._fail(f"on.{name}", 'put these steps in "turn"')
            if name not in served and not name.startswith("_"):
                problem = f"not a method of agents{_hint(name, served)}"
                self._fail(f"on.{name}", f"{problem} (an extension's name starts with _)")
            has_request = not isinstance(m.BY_NAME.get(name), Notification)
            handlers[name] = self._calls(steps, f"on.{name}", _Where(has_request))
        turn = document.get("turn", [{"default_turn": True}])
        return handlers | {m.SESSION_PROMPT.name: self._calls(turn, "turn", _Where(True))}

    def _calls(self, value: Any, place: str, where: _Where) -> list[list[st.Step]]:
        if isinstance(value, list) and value and isinstance(value[0], list):
            return [self._steps(call, f"{place}[{n}]", where) for n, call in enumerate(value)]
        return [self._steps(value, place, where)]

    def _steps(self, value: Any, place: str, where: _Where) -> list[st.Step]:
        if not isinstance(value, list):
            self._fail(place, 'must be a list of steps, such as [{"say": "hello"}]')
        return [self._step(item, f"{place}[{n}]", where) for n, item in enumerate(value)]

    def _step(self, value: Any, place: str, where: _Where) -> st.Step:
        step = self._validate(value, place)
        if isinstance(step, st.Answer) and not where.has_request:
            self._fail(place, "there is no request to answer here")
        if isinstance(step, st.Answer) and _SURROGATE.search(compact(value)):
            self._fail(place, 'an answer cannot hold half a surrogate pair; write it with "raw"')
        if where.in_together and not _fits_one_write(step):
            self._fail(place, '"together" holds only steps that write, and do not wait')
        self._note_names(step, value, place)
        if isinstance(step, st.Group):
            step.steps = self._steps(step.steps, f"{place}.steps", where)
        elif isinstance(step, st.Together):
            inside = replace(where, in_together=True)
            step.together = self._steps(step.together, f"{place}.together", inside)
        return step

    def _validate(self, value: Any, place: str) -> st.Step:
        if not isinstance(value, dict) or not value:
            self._fail(place, 'a step is an object with a verb, such as {"say": "hello"}')
        verbs = [key for key in value if key in st.BY_VERB]
        if not verbs:
            first = next(iter(value))
            self._fail(place, f'"{first[:60]}" is not a verb{_hint(first, st.BY_VERB)}')
        if len(verbs) > 1:
            self._fail(place, f"has the verbs {' and '.join(verbs)}; make each a step of its own")
        kind = st.BY_VERB[verbs[0]]
        keys = [field.alias or key for key, field in kind.model_fields.items() if key != "place"]
        for key in value:
            if key not in keys:
                self._fail(place, f'"{key[:60]}" is no option of {verbs[0]}{_hint(key, keys)}')
        try:
            step = kind.model_validate(value)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            cause = problem["msg"].removeprefix("Value error, ")
            cause = "must be an object" if problem["type"] == "model_type" else cause
            self._fail(".".join([place, *map(str, problem["loc"])]), cause)
        step.place = f"{self._source}: {place}"
        return step

    def _note_names(self, step: st.Step, value: dict[str, Any], place: str) -> None:
        for key in value.keys() - _NO_TEMPLATES:
            try:
                self._used |= dict.fromkeys(variables_in(value[key]), f"{place}.{key}")
            except TemplateError as error:
                self._fail(f"{place}.{key}", str(error))
        if isinstance(step, st.Await):
            self._awaited[step.name] = place
        elif isinstance(step, st.Request | st.Spawn) and step.save:
            if step.save in _BUILT_IN:
                self._fail(f"{place}.save", f"{step.save} is built in; choose another name")
            self._saved.add(step.save)
            if isinstance(step, st.Request):
                self._requests.add(step.save)

    def _fail(self, place: str, problem: str) -> NoReturn:
        raise BadSetting(f"{self._source}: {place[:300]}: {problem}")


def _fits_one_write(step: st.Step) -> bool:
    is_open_request = isinstance(step, st.Request) and not step.wait
    writes = is_open_request or isinstance(step, st.WritingStep | st.Answer | st.Group)
    return writes and type(step.repeat) is int
