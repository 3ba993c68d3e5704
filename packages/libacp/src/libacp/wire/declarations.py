"""Creates each of the schema's classes when it is first used.

pydantic takes far longer to create a class, and then its validator, than Python takes for a plain
class. The schema has well over a hundred, and a turn needs few. So the generated module holds plain
classes, called declarations, and `created` makes the pydantic model of one when it is wanted.

A model would still need all the classes that its fields can hold: `SessionNotification` alone
reaches a third of the schema. So two kinds of field keep the declarations in their annotation: a
tagged union, and an optional model. Such a field creates a class when it first meets a value of it,
and leaves that value to the class's own validator and serializer.
"""

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from threading import RLock
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, TypeAdapter, create_model
from pydantic_core import CoreSchema, core_schema

from libacp.wire.model import BUILDING, LENIENT, Model, completed, tags_of, wire_name

_PUBLIC_MODULE = "libacp.schema"
_DUMP_OPTIONS = (
    "mode",
    "include",
    "exclude",
    "by_alias",
    "exclude_unset",
    "exclude_defaults",
    "exclude_none",
)

# Held while a class is created. pydantic has a lock of its own for building validators, and asks
# for classes while it holds that. So building a validator under this lock could deadlock.
_creating = RLock()
_models: dict[type["Declaration"], type[Model]] = {}
_declarations: dict[type[Model], type["Declaration"]] = {}


class Declaration:
    """The base of the generated classes at run time. Each describes a model, and stands for it."""

    _needs_one_of: tuple[str, ...] = ()

    def __new__(cls) -> Any:
        """A declaration may be a field's default factory, which gives an instance of the model."""
        return _model_of(cls)()

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, build: GetCoreSchemaHandler) -> CoreSchema:
        return _delegating(lambda value: _model_of(cls), key="")

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, build: GetJsonSchemaHandler) -> Any:
        return build(TypeAdapter(_model_of(cls)).core_schema)


@dataclass(frozen=True)
class Tagged:
    """Marks a union whose variants are told apart by one field.

    Any other value of that field selects the variant that declares it as a plain string, and its
    absence selects the last. So a broken known variant is an error, and never passes for unknown.

    The variant with the tag `usual` is in every chunk of a reply. Its class is created along with
    the field's validator, which then reads it directly and so a little faster.
    """

    field: str
    usual: str | None = None

    def __get_pydantic_core_schema__(self, source: Any, build: GetCoreSchemaHandler) -> CoreSchema:
        field, key = self.field, wire_name(self.field)
        variants = [_declarations.get(variant, variant) for variant in get_args(source)]
        known = {getattr(each, field): each for each in variants if hasattr(each, field)}
        others = [each for each in variants if not hasattr(each, field)]

        def select(value: Any) -> type[Model]:
            tag = value.get(key) if isinstance(value, dict) else getattr(value, field, None)
            variant = known.get(tag, others[0]) if type(tag) is str else others[-1]
            model = _model_of(variant)
            if not isinstance(value, (dict, model)):
                _explain_wrong_class(value, variants)
            return model

        schema = _delegating(select, key)
        if self.usual:
            schema = _with_short_cut(schema, key, self.usual, build, _model_of(known[self.usual]))
        return {**schema, "metadata": {"variants": variants}}

    def __get_pydantic_json_schema__(self, schema: CoreSchema, build: GetJsonSchemaHandler) -> Any:
        models = map(_model_of, schema["metadata"]["variants"])
        return {"anyOf": [build(TypeAdapter(model).core_schema) for model in models]}


def created(annotation: Any, *, for_field: bool = False) -> Any:
    """An annotation with models in place of declarations, bar those that a field can leave."""
    if _is_declaration(annotation):
        return _model_of(annotation)
    origin, parts = get_origin(annotation), get_args(annotation)
    if for_field and parts and _can_wait(parts):
        return annotation
    if origin not in (Annotated, Union, UnionType, list, dict):
        return annotation
    replaced = tuple(created(part, for_field=for_field) for part in parts)
    if all(map(operator.is_, replaced, parts)):
        return annotation
    return reduce(operator.or_, replaced) if origin in (Union, UnionType) else origin[replaced]


def _is_declaration(annotation: Any) -> bool:
    return type(annotation) is type and issubclass(annotation, Declaration)


def _can_wait(parts: tuple[Any, ...]) -> bool:
    is_optional_model = _is_declaration(parts[0]) and parts[1:] == (NoneType,)
    return is_optional_model or isinstance(parts[-1], Tagged)


def _model_of(declaration: type[Declaration]) -> type[Model]:
    if declaration not in _models:
        # Two threads must not each make their own class, or `isinstance` would fail for one.
        with _creating:
            if declaration not in _models:
                model = _create(declaration)
                _declarations[model] = declaration
                _models[declaration] = model
    return _models[declaration]


def _create(declaration: type[Declaration]) -> type[Model]:
    names, (base,) = vars(sys.modules[declaration.__module__]), declaration.__bases__
    fields: dict[str, Any] = {
        name: (created(eval(text, names), for_field=True), vars(declaration).get(name, ...))
        for name, text in declaration.__annotations__.items()
    }
    return create_model(
        declaration.__name__,
        __base__=Model if base is Declaration else _model_of(base),
        __doc__=declaration.__doc__,
        __module__=_PUBLIC_MODULE,
        __validators__=_validators(declaration._needs_one_of),
        **fields,
    )


def _validators(needs_one_of: tuple[str, ...]) -> dict[str, Any]:
    """The check of a model that the schema lets choose among sets of fields."""
    if not needs_one_of:
        return {}
    from pydantic import model_validator

    def check(model: Model) -> Model:
        if all(getattr(model, field) is None for field in needs_one_of):
            raise ValueError(f"needs {' or '.join(map(wire_name, needs_one_of))}")
        return model

    return {"_scoped": model_validator(mode="after")(check)}


def _delegating(select: Callable[[Any], type[Model]], key: str) -> CoreSchema:
    """A schema that hands each value to the model which `select` chooses for it.

    This runs for most updates of a turn, so it remembers the choices: the classes that it has
    accepted, and the validator for each known tag that it has read under `key`.
    """
    accepted: set[type] = set()
    by_tag: dict[str, Callable[..., Any]] = {}

    def validate(value: Any, info: core_schema.ValidationInfo) -> Any:
        if type(value) is dict:
            tag = value.get(key)
            if type(tag) is str and tag in by_tag and info.context is LENIENT:
                return by_tag[tag](value, context=LENIENT)
        elif type(value) in accepted:
            return value
        return choose_and_validate(value, info.context)

    def choose_and_validate(value: Any, context: Any) -> Any:
        model = completed(select(value))
        accepted.add(model)
        if context is BUILDING and isinstance(value, dict):
            return model(**value)
        read = model.__pydantic_validator__.validate_python
        by_tag.update(dict.fromkeys(tags_of(model).values(), read))
        return read(value, context=context)

    return core_schema.with_info_plain_validator_function(validate, serialization=_by_own_class())


def _with_short_cut(
    others: CoreSchema, key: str, tag: str, build: GetCoreSchemaHandler, model: type[Model]
) -> CoreSchema:
    """A schema that validates values with this tag as `model`, and the rest by `others`."""
    name = model.__name__

    def select(value: Any) -> str:
        is_usual = value.get(key) == tag if type(value) is dict else type(value) is model
        return name if is_usual else "Variant"

    choices: Any = {name: build.generate_schema(model), "Variant": others}
    return core_schema.tagged_union_schema(choices, select, serialization=_by_own_class())


def _by_own_class() -> core_schema.SerSchema:
    # A wrapping serializer would pass `include` and `exclude` on, but converts each value twice.
    return core_schema.plain_serializer_function_ser_schema(_serializable, info_arg=True)


def _serializable(value: Any, info: core_schema.SerializationInfo) -> Any:
    """The value, which pydantic then writes with the serializer of its own class."""
    kind: Any = type(value)
    if kind in _declarations:
        # If the value came out of a pickle, its class may have no serializer yet.
        completed(kind)
    elif isinstance(value, Model):
        value = _without_subclass_fields(value)
    else:
        return value
    if info.include is None and info.exclude is None:
        return value
    return value.model_dump(**{option: getattr(info, option) for option in _DUMP_OPTIONS})


def _without_subclass_fields(value: Model) -> Model:
    """A program's own subclass of a model may have fields that the peer must not see."""
    model = completed(next(base for base in type(value).__mro__ if base in _declarations))
    fields = (value.model_extra or {}) | {name: getattr(value, name) for name in model.model_fields}
    return model.model_construct(value.model_fields_set & fields.keys(), **fields)


def _explain_wrong_class(value: Any, variants: list[type[Declaration]]) -> None:
    """Left alone, pydantic would ask for the union's `Unknown…` class, which nobody means."""
    if not isinstance(value, Model):
        raise ValueError("Input should be an object")
    given = _declarations.get(type(value), type(value))
    # The likely mistake is to give a base class, as `ToolCallUpdate` for `ToolCallProgress`.
    meant = [each for each in variants if issubclass(each, given)] or variants
    names = [each.__name__ for each in meant if not each.__name__.startswith(("Unknown", "Other"))]
    raise ValueError(f"expected {' or '.join(names)}, not {given.__name__}")
