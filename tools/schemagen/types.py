"""Writes one model for each object of the schema, and one alias for each union and enum."""

from collections import Counter

from pydantic.alias_generators import to_camel, to_pascal, to_snake

from tools.schemagen.docstrings import Uses, link
from tools.schemagen.shapes import Node, Shape, alternatives, reference, tag

PREAMBLE = '''"""The types of ACP v1. Import them from `libacp.schema`.

A type checker reads these classes as pydantic models. At run time they are only declarations, from
which `libacp.schema` creates each model on first use. `libacp.wire.declarations` says how.
"""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from libacp.wire.declarations import Tagged
from libacp.wire.model import (
    NULL_IS_DEFAULT, NULL_IS_EMPTY, OR_DEFAULT, OR_EMPTY, SKIP_INVALID, UNKNOWN_TAG, Enumerated,
    empty_dict, empty_list,
)

if TYPE_CHECKING:
    from libacp.wire.model import Model
else:
    from libacp.wire.declarations import Declaration as Model

'''

# Variants that the schema leaves without a name of their own, or with a misleading one.
VARIANT_NAMES = {
    ("SessionUpdate", "tool_call_update"): "ToolCallProgress",
    ("RequestPermissionOutcome", "cancelled"): "CancelledPermissionOutcome",
    ("CreateElicitationRequest", "form"): "FormElicitation",
    ("CreateElicitationRequest", "url"): "UrlElicitation",
    ("CreateElicitationRequest", "other"): "UnknownElicitation",
    ("CreateElicitationResponse", "accept"): "ElicitationAccepted",
    ("CreateElicitationResponse", "decline"): "ElicitationDeclined",
    ("CreateElicitationResponse", "cancel"): "ElicitationCancelled",
    ("CreateElicitationResponse", "other"): "UnknownElicitationResponse",
    ("SetSessionConfigOptionRequest", "boolean"): "SetBooleanOptionRequest",
    ("SetSessionConfigOptionRequest", "value_id"): "SetSelectOptionRequest",
    ("StateUpdate", "other"): "OtherStateUpdate",
}
# The variants that make up a chunk of a reply, which is nearly all of the protocol's traffic.
USUAL_TAGS = {"SessionUpdate": "agent_message_chunk", "ContentBlock": "text"}
# What an absent enum means. The schema says it in prose only.
ENUM_DEFAULTS = {"ToolKind": "other", "ToolCallStatus": "pending"}
SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
BOUNDS = {"minimum": "ge", "maximum": "le", "minLength": "min_length"}


class TypesModule:
    """Each type is written when first needed, so that none refers forward."""

    def __init__(self, definitions: Node) -> None:
        self._definitions = definitions
        self._written: dict[str, str] = {}
        self._classes: dict[str, tuple[str, list[str]]] = {}
        self._uses = Uses()
        self._references = Counter(
            reference(use)
            for node in definitions.values()
            for use in (*node.get("properties", {}).values(), *alternatives(node))
        )

    def render(self) -> str:
        self._written["ErrorCode"] = self._error_codes()
        for name, node in self._definitions.items():
            if "x-method" in node:
                self._uses.add_message(self._named(name), node["x-method"])
        # A docstring says where its class is used, which is known only now.
        for name, (base, body) in self._classes.items():
            lines = [f"class {name}({base}):", f'"""{self._uses.docstring(name)}"""', "", *body]
            self._written[name] = "\n    ".join(lines)
        exports = f"__all__ = {sorted(self._written)}\n\n"
        return PREAMBLE + exports + "\n\n".join(self._written.values()) + "\n"

    def _error_codes(self) -> str:
        codes = [c for c in alternatives(self._definitions["ErrorCode"]) if "const" in c]
        members = [f"    {c['title'].upper().replace(' ', '_')} = {c['const']}" for c in codes]
        docstring = f'    """The codes that an `RpcError` may have. {link("schema")}"""'
        return "\n".join(["class ErrorCode(IntEnum):", docstring, "", *members])

    def _named(self, name: str) -> str:
        """The annotation for a definition. Ids are plain strings and numbers."""
        node = self._definitions[name]
        choices = alternatives(node)
        if name == "ErrorCode":
            return "int"
        if name == "RequestId" or (node.get("type", "object") != "object" and not choices):
            return self._annotation(node)
        if name not in self._written:
            if any("const" in choice for choice in choices):
                source = self._enum(name, choices)
            elif any(map(tag, choices)):
                source = self._tagged_union(name, node)
            elif choices:
                annotation = self._annotation(node)
                self._uses.add_kinds(name, annotation)
                source = f"{name} = {annotation}"
            else:
                source = self._model(name, self._shape(node))
            self._written[name] = source
        return name

    def _enum(self, name: str, choices: list[Node]) -> str:
        values = [choice["const"] for choice in choices if "const" in choice]
        if len(values) < len(choices):
            return f"{name} = Annotated[Literal{values} | str, Enumerated(open=True)]"
        return f"{name} = Annotated[Literal{values} | str, Enumerated()]"

    def _tagged_union(self, union: str, node: Node) -> str:
        variants = alternatives(node)
        key = next(found[0] for found in map(tag, variants) if found)
        members = [self._variant(union, node, variant) for variant in variants if tag(variant)]
        untagged = [variant for variant in variants if not tag(variant)]
        if not untagged:
            unknown = {"title": "other", "required": [key], "properties": {key: {"x-unknown": 1}}}
            untagged = [unknown]
        members += [self._variant(union, node, variant) for variant in untagged]
        annotation = " | ".join(members)
        self._uses.add_kinds(union, annotation)
        usual = f", usual={USUAL_TAGS[union]!r}" if union in USUAL_TAGS else ""
        return f"{union} = Annotated[{annotation}, Tagged({to_snake(key)!r}{usual})]"

    def _variant(self, union: str, common: Node, variant: Node) -> str:
        found, extends = tag(variant), reference(variant)
        label = found[1] if found else variant["title"]
        shared = extends is not None and self._references[extends] > 1
        name = VARIANT_NAMES.get((union, label))
        if name is None and label == "other":
            name = f"Unknown{union}"
        elif name is None:
            name = to_pascal(label) if shared or extends is None else extends
        shape = Shape()
        if extends and shared:
            shape.add(variant)
            self._written[name] = self._model(name, shape, self._named(extends))
        else:
            shape.add(common)
            shape.add_composed(variant, self._definitions)
            self._written[name] = self._model(name, shape)
        return name

    def _shape(self, node: Node) -> Shape:
        shape = Shape()
        shape.add_composed(node, self._definitions)
        return shape

    def _model(self, name: str, shape: Shape, base: str = "Model") -> str:
        """Collect a class. Its source stays empty until `render` has its docstring."""
        body = [self._field(k, prop, k in shape.required) for k, prop in shape.properties.items()]
        for field in body:
            self._uses.add_field(name, field)
        self._uses.add_base(name, base)
        if shape.needs_one_of:
            body.append(f"_needs_one_of = {tuple(map(to_snake, shape.needs_one_of))}")
        self._classes[name] = base, body
        return ""

    def _field(self, key: str, prop: Node, required: bool) -> str:
        name = to_snake(key)
        assert to_camel(name) == key, f"{key} needs an explicit alias"
        if "const" in prop:
            return f"{name}: Literal[{prop['const']!r}] = {prop['const']!r}"
        if "x-unknown" in prop:
            return f"{name}: Annotated[str, UNKNOWN_TAG]"
        annotation = self._annotation(prop)
        default = None if required else self._default(prop, annotation)
        if default == "None" and not annotation.endswith(("None", "Any")):
            annotation += " | None"
        if leniency := _leniency(prop, annotation, required):
            annotation = f"Annotated[{annotation}, {', '.join(leniency)}]"
        return f"{name}: {annotation}" + (f" = {default}" if default else "")

    def _default(self, prop: Node, annotation: str) -> str:
        if prop.get("type") in ("array", "object"):
            return f"Field(default_factory=empty_{annotation.partition('[')[0]})"
        if isinstance(prop.get("default"), dict):
            return f"Field(default_factory={annotation})"
        return repr(prop.get("default", ENUM_DEFAULTS.get(annotation)))

    def _annotation(self, node: Node) -> str:
        if name := reference(node):
            return self._named(name)
        if choices := alternatives(node):
            members = sorted(map(self._annotation, choices), key=lambda member: member == "None")
            return " | ".join(members)
        kind = node.get("type")
        if isinstance(kind, list):
            return " | ".join(self._annotation(node | {"type": each}) for each in kind)
        if kind == "array":
            return f"list[{self._annotation(node['items'])}]"
        if kind == "object":
            values = node.get("additionalProperties")
            return f"dict[str, {self._annotation(values) if isinstance(values, dict) else 'Any'}]"
        if kind is None:
            return "Any"
        bounds = ", ".join(f"{word}={node[key]}" for key, word in BOUNDS.items() if key in node)
        if bounds and kind != "null":
            return f"Annotated[{SCALARS[kind]}, Field({bounds})]"
        return SCALARS[kind]


def _leniency(prop: Node, annotation: str, required: bool) -> list[str]:
    """What the schema's `x-deserialize-*` annotations forgive, innermost first."""
    marks = []
    if prop.get("x-deserialize-skip-invalid-items"):
        marks.append("SKIP_INVALID")
    if prop.get("x-deserialize-default-on-error") and annotation != "Any":
        marks.append("OR_EMPTY" if required else "OR_DEFAULT")
    if prop.get("x-deserialize-default-on-null"):
        marks.append("NULL_IS_EMPTY" if required else "NULL_IS_DEFAULT")
    return marks
