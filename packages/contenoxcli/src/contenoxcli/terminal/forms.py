"""Describes an agent's forms and links (ACP's elicitation), and parses the answers. No I/O."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from pydantic_core import CoreSchema, SchemaError, SchemaValidator, ValidationError, core_schema

from contenoxcli.terminal.text import one_line
from libacp import schema as s

Value: TypeAlias = "s.ElicitationContentValue"
_DATE = r"\d{4}-\d\d-\d\d"
# Each format's shape, a check of what the shape cannot tell, and an example.
_FORMATS: dict[str, tuple[str, Callable[[str], object], str]] = {
    "email": (r"[^@\s]+@[^@\s]+", str, "ada@example.com"),
    "uri": (r"[A-Za-z][A-Za-z0-9+.-]*:\S+", urlsplit, "https://example.com/page"),
    "date": (_DATE, date.fromisoformat, "2030-01-31"),
    "date-time": (
        _DATE + r"T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)",
        datetime.fromisoformat,
        "2030-01-31T09:30:00Z",
    ),
}


class Field:
    """One property of a form. `parse` raises a `ValueError` that tells a person what is wrong."""

    def __init__(self, name: str, schema: Any, *, required: bool) -> None:
        self.name = name
        self.required = required
        self.label = one_line(schema.title or name, 60)
        self._schema = schema
        self._choices = _choices(schema)
        self.default: Value | None = None
        if schema.default is not None:
            with suppress(ValueError):
                self.default = self._checked(schema.default)

    def lines(self) -> list[str]:
        traits = ", ".join([*self._traits(), "required" if self.required else "optional"])
        about = f": {self._schema.description}" if self._schema.description else ""
        choices = enumerate((self._choices or {}).values(), 1)
        return [f"{self.label} ({traits}){about}", *(f"  {n}. {text}" for n, text in choices)]

    def parse(self, typed: str) -> Value:
        if isinstance(self._schema, s.MultiSelectPropertySchema):
            words = [typed] if typed in (self._choices or ()) else typed.split(",")
            picked = [self._pick(word.strip()) for word in words if word.strip()]
            return self._checked(list(dict.fromkeys(picked)))
        return self._checked(typed if self._choices is None else self._pick(typed))

    def _pick(self, word: str) -> str:
        """Read a choice by its value or its number in the list. The value wins if it is a number
        too.
        """
        values = self._choices or {}
        numbered = {str(n): value for n, value in enumerate(values, 1)}
        return word if word in values else numbered.get(word, word)

    def _checked(self, given: Value) -> Value:
        if self._choices is not None:
            for item in given if isinstance(given, list) else [given]:
                if item not in self._choices:
                    raise ValueError(f"{item} is not offered; give a number from the list")
        try:
            value: Value = _validator(self._schema).validate_python(given)
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"]) from None
        if isinstance(value, str) and self._schema.format in _FORMATS:
            shape, check, example = _FORMATS[self._schema.format]
            if not re.fullmatch(shape, value):
                raise ValueError(f"Write it like {example}")
            check(value)
        return value

    def _traits(self) -> list[str]:
        match schema := self._schema:
            case s.BooleanPropertySchema():
                return ["y or n"]
            case s.MultiSelectPropertySchema():
                count = _bounds(schema.min_items, schema.max_items)
                return ["choices with commas between", *count]
            case s.StringPropertySchema() if self._choices is not None:
                return ["one choice"]
            case s.StringPropertySchema():
                length = _bounds(schema.min_length, schema.max_length, " characters")
                pattern = [f"matching {one_line(schema.pattern)}"] if schema.pattern else []
                return [one_line(schema.format or "text"), *length, *pattern]
        return [schema.type, *_bounds(schema.minimum, schema.maximum)]


def fields_of(form: s.ElicitationSchema) -> list[Field]:
    """Return the fields of known types. Raise `ValueError` if a required one is not among them."""
    required = form.required or ()
    fields = [
        Field(name, schema, required=name in required)
        for name, schema in form.properties.items()
        if not isinstance(schema, s.UnknownElicitationPropertySchema)
        and not isinstance(getattr(schema, "items", None), s.UnknownMultiSelectItems)
    ]
    if missing := set(required) - {field.name for field in fields}:
        raise ValueError(f"its required field {one_line(min(missing))} is of no known type")
    return fields


def spelled(value: Value | None) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(value) or "(none)"
    return "(left out)" if value is None else str(value)


def link_lines(url: str) -> list[str]:
    """The whole URL and its host, with a warning for each way in which it may mislead."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    host = parts.hostname or ""
    warnings = {
        "it is not an https address": parts.scheme != "https",
        "the host has letters that may imitate others": "xn--" in host or not host.isascii(),
        "what stands before the @ is not the host": "@" in parts.netloc,
        "a browser may read its spaces or backslashes as another host": re.search(r"[\s\\]", url),
    }
    whole = re.sub(r"\s", lambda space: ascii(space[0])[1:-1], url)
    lines = [f"  {whole}", f"  host: {host or 'none'}"]
    return lines + [f"  warning: {text}" for text, applies in warnings.items() if applies]


def _choices(schema: Any) -> dict[str, str] | None:
    """Each value that may be chosen, and how to show it."""
    titled: list[s.EnumOption] | None = None
    plain: list[str] | None = None
    match schema:
        case s.StringPropertySchema():
            titled, plain = schema.one_of, schema.enum
        case s.MultiSelectPropertySchema(items=s.TitledMultiSelectItems() as items):
            titled = items.any_of
        case s.MultiSelectPropertySchema(items=s.StringMultiSelectItems() as items):
            plain = items.enum
    if titled is not None:
        return {o.const: one_line(_described(o), 1000) for o in titled}
    return None if plain is None else {value: one_line(value, 1000) for value in plain}


def _described(option: s.EnumOption) -> str:
    named = option.title if option.title == option.const else f"{option.title} ({option.const})"
    return f"{named}: {option.description}" if option.description else named


def _validator(schema: Any) -> SchemaValidator:
    try:
        return SchemaValidator(_rules(schema))
    except SchemaError:
        # pydantic's regex engine runs in linear time, and refuses patterns that need backtracking.
        # The agent is left to check those.
        return SchemaValidator(_rules(schema.model_copy(update={"pattern": None})))


def _rules(schema: Any) -> CoreSchema:
    match schema:
        case s.BooleanPropertySchema():
            return core_schema.bool_schema()
        case s.IntegerPropertySchema():
            return core_schema.int_schema(ge=schema.minimum, le=schema.maximum)
        case s.NumberPropertySchema():
            return core_schema.float_schema(
                ge=schema.minimum, le=schema.maximum, allow_inf_nan=False
            )
        case s.MultiSelectPropertySchema():
            return core_schema.list_schema(min_length=schema.min_items, max_length=schema.max_items)
    return core_schema.str_schema(
        min_length=schema.min_length, max_length=schema.max_length, pattern=schema.pattern
    )


def _bounds(least: float | None, most: float | None, unit: str = "") -> list[str]:
    if least is not None and most is not None:
        return [f"{least} to {most}{unit}"]
    if least is not None:
        return [f"at least {least}{unit}"]
    return [] if most is None else [f"at most {most}{unit}"]
