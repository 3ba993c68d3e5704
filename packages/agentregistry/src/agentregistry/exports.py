"""Makes exported names show the module that users import them from, so that files can move."""

import sys
from inspect import isclass, isfunction


def claim_exports(name: str) -> None:
    module = sys.modules[name]
    for export in map(vars(module).get, module.__all__):
        if isclass(export) or isfunction(export):
            export.__module__ = name
