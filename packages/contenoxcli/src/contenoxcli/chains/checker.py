"""Finds every mistake in a chain document at once, and names the task and field of each."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from contenoxcli.chains import spec
from contenoxcli.chains.errors import ChainError, suggest

Place = tuple[int | str, ...]
Mistake = tuple[Place, str]

_SETTINGS = {"chat_completion": ("model", "tools"), "route": ("model",)}
_REQUIRED_SETTING = {"agent": "agent", "command": "argv"}
_PARTS: dict[int | str, type[BaseModel]] = {
    "tasks": spec.Task,
    "transition": spec.Transition,
    "branches": spec.Branch,
    "execute_config": spec.ExecuteConfig,
}
_PARENT_FIELD = {
    field: part for part in ("transition", "execute_config") for field in _PARTS[part].model_fields
}
_CHOICES: dict[int | str, Any] = {
    "handler": spec.Handler,
    "operator": spec.Operator,
    "tools": spec.ToolName,
}
_WORDING = {
    "missing": "is missing",
    "model_type": "should be an object with named fields",
    "string_type": "should be text; put it in quotes",
    "string_too_short": "should not be empty",
    "string_unicode": "holds half of a surrogate pair; write the character itself",
    "tuple_type": "should be a list",
}


def check(document: Any, source: str) -> spec.Chain:
    """The chain that the document describes, or a ChainError with one line for each mistake."""
    _check_version(document, source)
    tasks = _member(document, "tasks", list)
    ids = Counter(name for task in tasks if (name := _member(task, "id", str)))
    mistakes: list[Mistake] = []
    if _member(document, "tasks", object) == []:
        mistakes.append((("tasks",), "should list at least one task"))
    for index, task in enumerate(tasks):
        mistakes += [(("tasks", index, *place), text) for place, text in _conflicts(task, ids)]
    try:
        chain = spec.Chain.model_validate(document, context=ids)
    except ValidationError as error:
        mistakes += map(_reword, error.errors())
    if mistakes:
        mistakes.sort(key=lambda mistake: [part for part in mistake[0] if isinstance(part, int)])
        raise ChainError(
            "\n".join(f"{source}: {_locate(place, tasks)}: {text}" for place, text in mistakes)
        )
    return chain


def unreachable(chain: spec.Chain) -> list[spec.Task]:
    """The tasks that no transition leads to from the first task."""
    left = {task.id: task for task in chain.tasks}
    ahead: list[str | None] = [chain.tasks[0].id]
    while ahead:
        if task := left.pop(ahead.pop() or spec.END, None):
            ahead += [task.transition.on_failure, *(b.goto for b in task.transition.branches)]
    return list(left.values())


def _check_version(document: Any, source: str) -> None:
    """Check the version first, since a later version's fields would be reported as mistakes."""
    version = document.get("version") if isinstance(document, dict) else None
    # YAML's values are all text.
    if version is not None and str(version) != str(spec.VERSION):
        raise ChainError(
            f"{source}: version {version!s:.40} is not supported; this release reads version "
            f"{spec.VERSION}. Upgrade Contenox if the chain was written for a later one"
        )


def _member(holder: Any, key: str, kind: type) -> Any:
    """A field of an unchecked document, or an empty value if it has the wrong shape."""
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, kind) else kind()


def _conflicts(task: Any, ids: Counter[str]) -> Iterator[Mistake]:
    """Mistakes between a task's fields, each of which may be valid alone."""
    if ids[_member(task, "id", str)] > 1:
        yield ("id",), "another task has the same id"
    branches = _member(_member(task, "transition", dict), "branches", list)
    operators = [_member(branch, "operator", str) for branch in branches]
    if "default" in operators[:-1]:
        place = ("transition", "branches", operators.index("default"))
        yield place, "the branches after this default can never be taken; put it last"
    handler = _member(task, "handler", str)
    if handler not in get_args(spec.Handler):
        return
    if handler == "route" and "equals" not in operators:
        yield ("transition", "branches"), "route needs `equals` branches for the model to pick from"
    config = _member(task, "execute_config", dict)
    required = _REQUIRED_SETTING.get(handler)
    if required and config.get(required) in (None, []):
        yield ("execute_config", required), f"is missing; the {handler} handler needs it"
    for key in spec.ExecuteConfig.model_fields:
        if config.get(key) is not None and key not in _SETTINGS.get(handler, (required,)):
            yield ("execute_config", key), f"the {handler} handler does not use it; remove it"


def _reword(error: ErrorDetails) -> Mistake:
    place, kind = error["loc"], error["type"]
    fields = [part for part in place if isinstance(part, str)]
    if kind == "extra_forbidden":
        holder = _PARTS[fields[-2]] if len(fields) > 1 else spec.Chain
        if holder is spec.Task and fields[-1] in _PARENT_FIELD:
            return place, f"belongs under {_PARENT_FIELD[fields[-1]]}"
        return place, f"unknown field; {suggest(fields[-1], holder.model_fields)}"
    if kind == "literal_error":
        value = str(error["input"])[:100]
        return place, f"{value!r} is unknown; {suggest(value, get_args(_CHOICES[fields[-1]]))}"
    return place, _WORDING.get(kind, error["msg"].removeprefix("Value error, "))


def _locate(place: Place, tasks: list[Any]) -> str:
    words = []
    if len(place) > 1 and isinstance(index := place[1], int) and index < len(tasks):
        name = _member(tasks[index], "id", str)
        words.append(f"task {name!r}" if name else f"task number {index + 1}")
        place = place[2:]
    if place:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
        words.append(path.removeprefix("."))
    return ": ".join(words) or "the chain"
