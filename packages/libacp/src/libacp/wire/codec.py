"""Between plain JSON values and typed models."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, overload

from pydantic import TypeAdapter, ValidationError

from libacp.errors import InvalidMessage
from libacp.wire.model import LENIENT, Model, completed

M = TypeVar("M", bound=Model)

_PROBLEMS_SHOWN = 3


@overload
def decode(kind: type[M], value: object, *, strict: bool = False) -> M: ...
@overload
def decode(kind: Any, value: object, *, strict: bool = False) -> Any: ...
def decode(kind: Any, value: object, *, strict: bool = False) -> Any:
    """Read a JSON value as one of the schema's classes or unions, or raise `InvalidMessage`.

    With `strict`, nothing is forgiven: the value must be what the schema allows.
    """
    try:
        return validator(kind)(value, context=None if strict else LENIENT)
    except ValidationError as error:
        raise invalid(error) from error


def encode(model: Model) -> dict[str, Any]:
    """The JSON value that a model is on the wire."""
    return model.model_dump(exclude_unset=True)


@cache
def validator(kind: Any) -> Callable[..., Any]:
    if isinstance(kind, type) and issubclass(kind, Model):
        return completed(kind).__pydantic_validator__.validate_python
    return TypeAdapter(kind).validator.validate_python


def invalid(error: ValidationError) -> InvalidMessage:
    """Name the places and causes, but no input: it may be large, or a secret."""
    problems = []
    for problem in error.errors(include_input=False, include_url=False)[:_PROBLEMS_SHOWN]:
        # A step that starts with a capital is the variant that a union chose, not a field.
        place = ".".join(str(step) for step in problem["loc"] if not str(step)[:1].isupper())
        cause = problem["msg"].removeprefix("Value error, ")
        problems.append(f"{place}: {cause}" if place else cause)
    return InvalidMessage("; ".join(problems))
