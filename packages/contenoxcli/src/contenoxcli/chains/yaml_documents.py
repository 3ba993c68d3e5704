"""Parses a YAML chain file. It is a separate module so that a JSON chain never imports PyYAML."""

from collections.abc import Hashable
from typing import Any

import yaml

from contenoxcli.chains.documents import MAX_NESTING, TOO_DEEP, refuse_repeats

MAX_EXPANDED_CHARACTERS = 1024 * 1024


class _TextLoader(yaml.SafeLoader):
    """Keeps scalars as typed, so that `no`, `010` and `3.10` reach a command unchanged."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = (key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        refuse_repeats(keys, f"line {node.start_mark.line + 1}: ")
        return super().construct_mapping(node, deep)


def parse_yaml(text: str) -> Any:
    try:
        _measure(text)
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        hint = "; quote a value that starts with {{" if "unhashable" in str(error.problem) else ""
        raise ValueError(f"{place}not valid YAML: {error.problem}{hint}") from error
    except yaml.YAMLError as error:
        raise ValueError(f"not valid YAML: {' '.join(str(error).split())}") from error
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def _measure(text: str) -> None:
    """Refuse deep nesting, and aliases that multiply, before any value is built."""
    size = 0
    anchored: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        place = f"line {event.start_mark.line + 1}" if event.start_mark else "the file"
        if tag := getattr(event, "tag", None):
            raise ValueError(
                f"{place}: the tag {tag} has no use here; quote a value that has a '!'"
            )
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size_before = opened.pop()
            anchored[anchor] = size - size_before
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = len(event.value) + 1
            size += len(event.value) + 1
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                raise ValueError(f"{place}: *{event.anchor} names no value that ends before it")
            size += anchored[event.anchor]
        if len(opened) > MAX_NESTING:
            raise ValueError(f"{place}: {TOO_DEEP}")
        if size > MAX_EXPANDED_CHARACTERS:
            raise ValueError(
                f"{place}: aliases expand to more than {MAX_EXPANDED_CHARACTERS:,} characters"
            )
