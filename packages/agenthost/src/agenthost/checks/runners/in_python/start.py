"""Installs the hooks. Each waits until its runner is imported, so other programs are left alone."""

from __future__ import annotations

import os
import sys

from . import imports, journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# For each module that we wait for, our module whose `attach` is then called with it.
_HOOKS = {"_pytest.config": "for_pytest", "unittest": "for_unittest", "subprocess": "children"}


def install(folder: str) -> None:
    imports.redirect(folder)
    journal.join(os.path.dirname(folder))
    sys.meta_path.insert(0, _Watcher())
    for name in _HOOKS.keys() & sys.modules.keys():  # A .pth file may have imported it.
        _attach(sys.modules[name])


def _attach(module: ModuleType) -> None:
    try:
        name = f"{__package__}.{_HOOKS[module.__name__]}"
        __import__(name)
        sys.modules[name].attach(module)
    except Exception:
        pass  # An unknown version of the runner must still run.


class _Watcher:
    """An import finder that finds nothing itself, but learns when a module has been executed."""

    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Another finder may also pass the question on to all the rest, which includes us.
        if name not in _HOOKS or name in self._asking:
            return None
        self._asking.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._asking.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module is executed."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _attach(module)
