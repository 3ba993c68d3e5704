"""Makes exported names show the module that users import them from."""

import sys
from collections.abc import Callable
from importlib import import_module
from inspect import isclass, isfunction


def claim_exports(name: str) -> None:
    """Set `__module__` on the classes and functions in the `__all__` of the module `name`.

    Tracebacks, `repr` and pickles then name the public module, so the file behind it can move.
    """
    module = sys.modules[name]
    for export in map(vars(module).get, getattr(module, "__all__", ())):
        if isclass(export) or isfunction(export):
            export.__module__ = name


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
