"""Reading JSON Schema: what a node refers to, and which properties an object ends up with."""

from dataclasses import dataclass, field
from typing import Any

Node = dict[str, Any]


def reference(node: Node) -> str | None:
    """The definition that a node stands for, or extends."""
    target = node["allOf"][0] if "allOf" in node else node
    return target["$ref"].rpartition("/")[2] if "$ref" in target else None


def alternatives(node: Node) -> list[Node]:
    found: list[Node] = node.get("oneOf") or node.get("anyOf") or []
    return found


def tag(variant: Node) -> tuple[str, str] | None:
    """The property and constant that tell a variant from its siblings."""
    for name, prop in variant.get("properties", {}).items():
        if "const" in prop:
            return name, prop["const"]
    return None


@dataclass
class Shape:
    """An object's properties, gathered from all that it is composed of."""

    properties: dict[str, Node] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)
    needs_one_of: list[str] = field(default_factory=list)

    def add(self, node: Node) -> None:
        """Take a node's own properties. Every model has `_meta` already."""
        self.properties |= {k: v for k, v in node.get("properties", {}).items() if k != "_meta"}
        self.required.update(node.get("required", ()))

    def add_composed(self, node: Node, definitions: Node) -> None:
        """Take all of a node's properties. Those of its alternatives become optional."""
        self.add(node)
        if name := reference(node):
            self.add_composed(definitions[name], definitions)
        choices = [Shape() for _ in alternatives(node)]
        for choice, alternative in zip(choices, alternatives(node), strict=True):
            choice.add_composed(alternative, definitions)
            self.properties = self.properties | choice.properties | self.properties
        if choices and all(choice.required for choice in choices):
            self.needs_one_of = [name for choice in choices for name in sorted(choice.required)]
