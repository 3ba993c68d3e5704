"""A reply that must be JSON of a given shape: asking for it, finding it, and checking it."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import count, islice
from typing import Any

import pydantic_core
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from jsonschema_specifications import REGISTRY as METASCHEMAS  # type: ignore[import-untyped]
from referencing import Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from agenthost.checks.check import Attempt, Outcome
from agenthost.errors import BadRequest
from agenthost.local.folders import PathLike
from agenthost.state.result import Failure
from agentregistry.toolkit import read_at_most
from libacp.toolkit import CallFailed, call_bounded

MAX_SCHEMA_BYTES = 1024**2
MAX_CANDIDATES = 200
CHECK_SECONDS = 20
CHECK_MEBIBYTES = 2048
_SHOWN_ERRORS = 10
_TRIED_REFERENCES = 10_000
_REFERENCES = ("$ref", "$dynamicRef")
_UNUSABLE = "the schema cannot be applied to it"
_FENCE = re.compile(r"(?m)^[ \t]*+(?:```++|~~~++)[^`\n]*+$")
_OPENING = re.compile(r"[\[{]")

Schema = Mapping[str, Any] | bool


def load_schema(given: Schema | PathLike) -> Any:
    """Load a JSON Schema from a value or a file, and raise `BadRequest` if it is unusable.

    It is checked thoroughly here, so that a bad one is refused before the agent does any work.
    """
    name = f"the schema {given}" if isinstance(given, str | os.PathLike) else "the schema"
    try:
        if isinstance(given, str | os.PathLike):
            text: str | bytes = read_at_most(given, MAX_SCHEMA_BYTES + 1)
        else:
            text = json.dumps(given, default=dict)
        if len(text) > MAX_SCHEMA_BYTES:
            raise BadRequest(f"{name} is past the limit of {MAX_SCHEMA_BYTES // 1024**2} MiB")
        schema: Any = json.loads(text)
        if type(schema) not in (dict, bool) or not isinstance(_dialect(schema), str):
            raise BadRequest(f'{name} must be an object, such as {{"type": "array"}}')
        _validator(schema).check_schema(schema)
        _check_references(schema, name)
        _try_out(schema)
    except OSError as error:
        raise BadRequest(f"cannot read {name}: {error.strerror}") from error
    except SchemaError as error:
        raise BadRequest(
            f"{name} is not valid at {error.json_path}: {error.message:.300}"
        ) from None
    except Unresolvable as error:
        problem = f"{name} refers to {error.ref!r:.200}, which is not in it, and nothing is fetched"
        raise BadRequest(f"{problem}; copy that part under `$defs`") from None
    except (ValueError, TypeError) as error:
        raise BadRequest(f"{name} is not valid JSON: {error}") from error
    except RecursionError:
        raise BadRequest(f"{name} is nested too deeply, or is defined as itself") from None
    return schema


class SchemaCheck:
    """`--schema`: the agent's last message must hold JSON that fits."""

    name, reads_files = "the check of the reply", False

    def __init__(self, schema: Schema, mask: Callable[[str], str]) -> None:
        self._schema, self._mask = schema, mask
        self.instructions = (
            "Your last message must be JSON, with nothing around it, that fits this JSON Schema:"
            f"\n\n{json.dumps(schema, ensure_ascii=False)}"
        )

    async def __call__(self, attempt: Attempt) -> Outcome:
        # A `pattern` can take exponential time, so the reply is read in a process with limits.
        limits = {"cpu_seconds": CHECK_SECONDS, "mebibytes": CHECK_MEBIBYTES}
        try:
            value, problems = await call_bounded(read_reply, self._schema, attempt.reply, **limits)
        except CallFailed as error:
            value, problems = None, [f"{_UNUSABLE}: {error}"]
        if not problems:
            return Outcome(value=value)
        listed = "".join(f"\n  {problem}" for problem in problems)
        problem = f"the last message does not fit the schema:{self._mask(listed)}"
        feedback = f"Your last message does not fit the schema:{listed}"
        return Outcome(Failure("invalid_reply", problem), feedback)


def read_reply(schema: Schema, message: str) -> tuple[Any, list[str]]:
    """Find a value in a message that fits the schema. Returns it, or None and the problems."""
    validator, first_problems = _validator(schema), None
    for value in _candidates(message):
        try:
            errors = islice(validator.iter_errors(value), _SHOWN_ERRORS)
            problems = [f"{e.json_path:.200}: {_shortened(e.message)}" for e in errors]
        except (RecursionError, Unresolvable, re.error, ArithmeticError) as error:
            problems = [f"{_UNUSABLE}: {error}"]
        if not problems:
            return value, []
        first_problems = first_problems or problems
    return None, first_problems or ["it holds no valid JSON"]


def _candidates(message: str) -> list[Any]:
    """The JSON values in a message that could be the answer, the most likely first.

    These are the whole message if it is JSON, or else its fenced blocks from last to first, or else
    the longest JSON within its prose. Shorter ones, such as `[1]`, are rarely the answer.
    """
    blocks = _FENCE.split(message)[1::2][::-1][:MAX_CANDIDATES]
    return (
        list(_parsed([message]))
        or list(_parsed(blocks))
        or list(_parsed(sorted(_spans(message), key=len)[-1:]))
    )


def _parsed(texts: list[str]) -> Iterator[Any]:
    for text in texts:
        with suppress(ValueError, TypeError):
            # Unlike `json`, this limits nesting, so that the value can be stored and printed.
            value = pydantic_core.from_json(text)
            json.dumps(value, allow_nan=False)
            yield value


def _spans(message: str) -> Iterator[str]:
    """Each object or array in some prose. A part of a broken one does not count."""
    position = 0
    for _ in range(MAX_CANDIDATES):
        if not (opening := _OPENING.search(message, position)):
            return
        try:
            _, position = json.JSONDecoder().raw_decode(message, opening.start())
            yield message[opening.start() : position]
        except (ValueError, RecursionError) as error:
            position = max(getattr(error, "pos", len(message)), opening.end())


def _dialect(schema: Schema) -> object:
    return "" if isinstance(schema, bool) else schema.get("$schema", "")


def _validator(schema: Any) -> Validator:
    # Without a registry of our own, jsonschema would fetch a `$ref` that it does not know.
    return validator_for(schema, Draft202012Validator)(schema, registry=METASCHEMAS)


def _check_references(schema: Any, name: str) -> None:
    """Each reference must lead to a valid schema.

    One may lead under a key that JSON Schema does not know, such as OpenAPI's `components`. Nothing
    has looked at what is there, so it is checked here, and its references are followed in turn.
    """
    dialect = type(_validator(schema))
    specification = specification_with(str(_dialect(schema)), default=DRAFT202012)
    root, seen = specification.create_resource(schema), set[int]()
    references = list(_references(root, METASCHEMAS.resolver_with_root(root), seen))
    for reference, resolver in references:
        try:
            target = resolver.lookup(reference)
        except (ValueError, TypeError, AttributeError):  # As for a word that indexes an array.
            raise Unresolvable(reference) from None
        if id(target.contents) in seen:
            continue
        try:
            is_object = isinstance(target.contents, dict)
            own = validator_for(target.contents, dialect) if is_object else dialect
            own.check_schema(target.contents)
        except SchemaError as error:
            problem = f"{name} refers to {reference!r:.200}, which is not a valid schema"
            raise BadRequest(f"{problem} at {error.json_path}: {error.message:.300}") from None
        part = Resource.from_contents(target.contents, specification)
        references += _references(part, target.resolver, seen)


def _references(part: Resource[Any], resolver: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """The references in a schema, each with the resolver that knows what it is relative to."""
    seen.add(id(part.contents))
    if isinstance(part.contents, dict):
        yield from ((part.contents[key], resolver) for key in _REFERENCES if key in part.contents)
        for inner in part.subresources():
            if isinstance(inner.contents, dict):
                yield from _references(inner, resolver.in_subresource(inner), seen)


def _try_out(schema: Any) -> None:
    """Raises RecursionError if a schema is defined as itself.

    Definitions that each use the next one twice take exponential time, so the trial is cut short.
    """
    dialect, followed = type(_validator(schema)), count()

    def limited(follow: Any) -> Any:
        return lambda *arguments: follow(*arguments) if next(followed) < _TRIED_REFERENCES else ()

    keywords = {k: limited(dialect.VALIDATORS[k]) for k in _REFERENCES if k in dialect.VALIDATORS}
    trial = extend(dialect, keywords)  # type: ignore[no-untyped-call]
    trial(schema, registry=METASCHEMAS).is_valid(None)


def _shortened(message: str) -> str:
    """Cut the middle out of a long error, since jsonschema quotes the value before the problem."""
    return message if len(message) <= 300 else f"{message[:100]} … {message[-200:]}"
