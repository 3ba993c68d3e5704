"""The models of a chain file.

`checker` passes the file's task ids as pydantic's validation context, so that validators can check
the names in templates and transitions.
"""

import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from contenoxcli.chains.errors import suggest

VERSION = 1
END = "end"
INPUT = "input"
MODEL_VARIABLE = "CONTENOX_MODEL"

Handler = Literal["noop", "raise_error", "chat_completion", "route", "agent", "command"]
Operator = Literal[
    "equals", "contains", "starts_with", "ends_with", "edge_traversed_at_least", "default"
]
ToolName = Literal["read_file", "list_files", "write_file", "edit_file", "run_command", "mcp"]

_SECONDS = {"": 1.0, "ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}


def is_plain(source: str) -> bool:
    """Whether a template is just text, so that Jinja need not be loaded for it."""
    return re.search(r"\{[{%#]", source) is None


def _known(word: str, info: ValidationInfo) -> Mapping[str, Any]:
    """The names that are valid here: the file's task ids, and one reserved word."""
    return ChainMap(info.context or {}, {word: None})


def _template(source: str, info: ValidationInfo) -> str:
    if not is_plain(source):
        from contenoxcli.chains.templates import check

        check(source, _known(INPUT, info))
    return source


def _target(name: str, info: ValidationInfo) -> str:
    if name not in (known := _known(END, info)):
        raise ValueError(f"no task is called {name!r}; {suggest(name, known)}")
    return name


def _task_id(name: str) -> str:
    if name in (END, INPUT):
        raise ValueError(f"{name!r} is reserved; choose another id")
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError("use only letters, digits, '_' and '-'")
    return name


def _duration(value: Any) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|)", str(value))
    if not match or not float(match[1]):
        raise ValueError("give a time above zero: seconds, or such as 500ms, 30s, 5m or 1h")
    return float(match[1]) * _SECONDS[match[2]]


Name = Annotated[str, Field(min_length=1)]
Template = Annotated[str, AfterValidator(_template)]
Target = Annotated[str, AfterValidator(_target)]


class _Part(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        coerce_numbers_to_str=True,
        # This looks like no constraint, but any constraint makes pydantic refuse a string with a
        # lone surrogate, which could not be sent as UTF-8.
        str_min_length=0,
    )

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


class Branch(_Part):
    operator: Operator
    when: str | None = Field(default=None, validate_default=True)
    goto: Target

    @field_validator("when")
    @classmethod
    def _suits_the_operator(cls, when: str | None, info: ValidationInfo) -> str | None:
        operator = info.data.get("operator")
        if operator == "edge_traversed_at_least" and not re.fullmatch(r"[0-9]{1,9}", when or ""):
            raise ValueError(f"{operator} needs a whole number here")
        if when is None and operator not in (None, "default"):
            raise ValueError(f"{operator} needs the text to compare with")
        if when and operator == "default":
            raise ValueError("default always matches; remove this field or change the operator")
        return when


class Transition(_Part):
    on_failure: Target | None = None
    branches: tuple[Branch, ...] = ()


class ExecuteConfig(_Part):
    model: Name | None = None
    tools: tuple[ToolName, ...] = ()
    agent: Name = ""
    argv: tuple[Template, ...] = ()


class Task(_Part):
    id: Annotated[str, AfterValidator(_task_id)]
    description: str = ""
    handler: Handler
    print: Template | None = None
    prompt_template: Template | None = None
    system_instruction: Template | None = None
    execute_config: ExecuteConfig = Field(default_factory=ExecuteConfig)
    timeout: Annotated[float, BeforeValidator(_duration)] | None = None
    transition: Transition = Field(default_factory=Transition)

    @property
    def title(self) -> str:
        return self.description or self.id


class Chain(_Part):
    """A checked chain. A turn starts at its first task."""

    version: int = VERSION
    id: Name
    description: str = ""
    tasks: tuple[Task, ...]
