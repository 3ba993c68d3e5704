"""Makes exported names show the module that users import them from."""

import sys
from collections.abc import Callable
from importlib import import_module
from inspect import isclass, isfunction
from typing import ForwardRef


def claim_exports(name: str) -> None:
    """Set `__module__` on the classes and functions in the `__all__` of the module `name`.

    Tracebacks, `repr` and pickles then name the public module, so the file behind it can move.
    """
    module = sys.modules[name]
    for export in map(vars(module).get, getattr(module, "__all__", ())):
        if isclass(export) and export.__module__ != name:
            _tie_annotations_to_home(export)
        if isclass(export) or isfunction(export):
            export.__module__ = name


def _tie_annotations_to_home(cls: type) -> None:
    """Keep the annotations of a class readable once its `__module__` has changed.

    With `from __future__ import annotations` they are strings, which `typing.get_type_hints` and
    pydantic evaluate in that module. The public module lacks the names that they use.
    """
    annotations = vars(cls).get("__annotations__", {})
    fields = vars(cls).get("__dataclass_fields__", {})
    for name, text in annotations.items():
        if isinstance(text, str):
            annotations[name] = ForwardRef(text, module=cls.__module__, is_class=True)
            if name in fields:
                fields[name].type = annotations[name]


def exported_on_demand(exporter: str, **homes: str) -> Callable[[str], object]:
    """A `__getattr__` for the module `exporter`, which imports each of these names from its home.

    A home is named as in a relative import, without the dot.
    """

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {exporter!r} has no attribute {name!r}")
        module = sys.modules[exporter]
        export = getattr(import_module(f".{homes[name]}", module.__package__), name)
        setattr(module, name, export)
        claim_exports(exporter)
        return export

    return load
