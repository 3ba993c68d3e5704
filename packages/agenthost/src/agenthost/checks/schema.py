"""A reply that must be JSON of a given shape: asking for it, finding it, and checking it."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NoReturn
from urllib.parse import quote

import jsonschema_rs
import pydantic_core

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
        _validator(schema)
    except OSError as error:
        raise BadRequest(f"cannot read {name}: {error.strerror}") from error
    except jsonschema_rs.ValidationError as error:
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
            problem = f"{name} refers to something that is not in it, and nothing is fetched"
            advice = "copy that part under `$defs`"
            raise BadRequest(f"{problem}; {advice} ({error.message:.300})") from None
        raise BadRequest(f"{name} is not valid at {_described(error)}") from None
    except (ValueError, TypeError, RecursionError) as error:
        if "recursion" in str(error).lower():
            raise BadRequest(f"{name} is nested too deeply") from None
        raise BadRequest(f"{name} is not valid JSON: {error}") from error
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
        # Some schemas take exponential time, so the reply is read in a process with limits.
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
        problems = list(map(_described, islice(validator.iter_errors(value), _SHOWN_ERRORS)))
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


def _validator(schema: Any) -> jsonschema_rs.Validator:
    # By default the library fetches a `$ref` that it does not know, and for old drafts it enforces
    # `format`, which is only an annotation in the newer ones.
    schema = _with_valid_uris(schema)
    return jsonschema_rs.validator_for(schema, retriever=_fetch_nothing, validate_formats=False)


def _with_valid_uris(part: Any, key: str = "") -> Any:
    """Generators write references such as `#/definitions/Page<Item>`, which a URI must escape."""
    match part:
        case str() if key in ("$ref", "$id"):
            return quote(part, safe="%/#:?=&@!$'()*+,;")
        case list() if key != "enum" and key != "const":
            return [_with_valid_uris(item) for item in part]
        case dict() if key != "const":
            return {name: _with_valid_uris(item, name) for name, item in part.items()}
    return part


def _fetch_nothing(uri: str) -> NoReturn:
    raise LookupError(uri)


def _described(error: jsonschema_rs.ValidationError) -> str:
    """The place of an error, and its message. That quotes the value first, so its middle is cut."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    message = error.message
    shown = message if len(message) <= 300 else f"{message[:100]} … {message[-200:]}"
    return f"${''.join(steps):.200}: {shown}"
