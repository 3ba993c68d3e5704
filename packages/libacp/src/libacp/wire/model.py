"""What the generated types stand on: they are built strictly, and read leniently."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema, PydanticUseDefault, ValidationError, core_schema

# The validation context of a lenient read. Without it, nothing is forgiven.
LENIENT = object()
# The validation context of a constructor, where fields go by their Python names.
BUILDING = object()

Validate = Callable[[Any], Any]


@dataclass(frozen=True)
class Forgiving:
    """Marks a field whose invalid value a lenient read replaces by what `recover` gives."""

    recover: Callable[[Any, Validate], Any]

    def __get_pydantic_core_schema__(self, source: Any, build: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_wrap_validator_function(self._validate, build(source))

    def _validate(self, value: Any, validate: Validate, info: core_schema.ValidationInfo) -> Any:
        try:
            return validate(value)
        except ValidationError:
            if info.context is not LENIENT:
                raise
            return self.recover(value, validate)


def _default(value: Any, validate: Validate) -> Any:
    raise PydanticUseDefault


def _valid_items(value: Any, validate: Validate) -> Any:
    if not isinstance(value, list):
        return validate(value)
    kept = []
    for item in value:
        try:
            kept += validate([item])
        except ValidationError:
            continue
    return kept


OR_DEFAULT = Forgiving(_default)
OR_EMPTY = Forgiving(lambda value, validate: [])
SKIP_INVALID = Forgiving(_valid_items)
NULL_IS_DEFAULT = Forgiving(lambda v, validate: _default(v, validate) if v is None else validate(v))
NULL_IS_EMPTY = Forgiving(lambda value, validate: [] if value is None else validate(value))


@dataclass(frozen=True)
class Enumerated:
    """Marks `Literal[…] | str`. Another string passes if the enum is open or the read lenient."""

    open: bool = False

    def __get_pydantic_core_schema__(self, source: Any, build: GetCoreSchemaHandler) -> CoreSchema:
        known = [value for member in get_args(source) for value in get_args(member)]

        def check(value: str, info: core_schema.ValidationInfo) -> str:
            if value in known or info.context is LENIENT:
                return value
            raise ValueError(f"{value!r} is not " + (f"one of {known}" if known else "defined"))

        text = core_schema.str_schema(strict=True)
        return text if self.open else core_schema.with_info_after_validator_function(check, text)


UNKNOWN_TAG = Enumerated()


# pydantic reads the signature of each default factory. For the built-in `list` and `dict`, Python
# first has to compile its tokenizer, which takes as long as creating several models.
def empty_list() -> list[Any]:
    return []


def empty_dict() -> dict[str, Any]:
    return {}


@cache
def wire_name(field: str) -> str:
    return "_meta" if field == "meta" else to_camel(field)


class Model(BaseModel):
    """A value of the protocol. Only the fields that were given are sent.

    Fields that a peer sent and this version does not know are kept in `model_extra`.
    """

    model_config = ConfigDict(
        alias_generator=wire_name,
        defer_build=True,
        extra="allow",
        frozen=True,
        protected_namespaces=(),
        serialize_by_alias=True,
        strict=True,
    )

    meta: Annotated[dict[str, Any] | None, OR_DEFAULT] = None

    def __init__(self, /, **fields: Any) -> None:
        validate, tags = _constructor(type(self))
        validate(
            tags | fields,
            self_instance=self,
            context=BUILDING,
            by_alias=False,
            by_name=True,
            extra="forbid",
        )

    # Without this mark pydantic would also read the wire through `__init__`.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        return [pair for pair in super().__repr_args__() if pair[0] in self.model_fields_set]


@cache
def completed(model: type[Model]) -> type[Model]:
    """The same class, once pydantic has built its validator and its serializer."""
    model.model_rebuild()
    return model


@cache
def _constructor(model: type[Model]) -> tuple[Callable[..., Any], dict[str, Any]]:
    return completed(model).__pydantic_validator__.validate_python, tags_of(model)


@cache
def tags_of(model: type[Model]) -> dict[str, Any]:
    """The fields that have one possible value. They are always sent."""
    fields = model.model_fields.items()
    return {name: f.default for name, f in fields if get_origin(f.annotation) is Literal}
