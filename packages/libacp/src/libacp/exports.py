"""Makes exported names show the module that users import them from."""

import sys
from inspect import isclass, isfunction


def claim_exports(name: str) -> None:
    """Set `__module__` on the classes and functions in the `__all__` of the module `name`.

    Tracebacks, `repr` and pickles then name the public module, so the file behind it can move.
    """
    module = sys.modules[name]
    for export in map(vars(module).get, module.__all__):
        if isclass(export) or isfunction(export):
            export.__module__ = name
