"""Makes the `contenox` process cheaper to start and to end. A short command does little else.

Each measure here changes the whole process, which a library must not do. So only `entry.py` uses
this module, and a program that imports agenthost is not affected.
"""

import atexit
import dataclasses
import gc
import os
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from types import FunctionType, ModuleType
from typing import Any


@contextmanager
def tuned_process() -> Iterator[None]:
    """Run the whole program in this block, including its imports. It must end with `sys.exit`."""
    _collect_garbage_later()
    _load_no_pydantic_plugins()
    if sys.version_info < (3, 13):
        _compile_dataclass_methods_on_first_use()
    if sys.version_info < (3, 14):
        _compile_each_annotation_once()
    with _exiting_without_teardown():
        yield


@contextmanager
def _exiting_without_teardown() -> Iterator[None]:
    """As Python exits, it takes every module and class apart. The kernel frees them far quicker.

    Exit handlers run in reverse order, so those of the libraries run before the one given here.
    """
    code: object = None

    def leave() -> None:
        if isinstance(code, int):
            with suppress(OSError, ValueError):  # Python's own exit deals with a broken stream.
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(code)

    atexit.register(leave)
    try:
        yield
    except SystemExit as ended:
        code = ended.code
        raise


def _collect_garbage_later() -> None:
    """Imports create a great many objects and almost no garbage, so looking for it is a waste.

    The first collection waits until there are more objects than a short command ever has. Those
    that survive it are mostly classes and functions, and later collections pass over them.
    """
    usual = gc.get_threshold()

    def resume(phase: str, _: object) -> None:
        if phase == "stop":
            gc.freeze()
            gc.set_threshold(*usual)
            gc.callbacks.remove(resume)

    gc.callbacks.append(resume)
    gc.set_threshold(150_000)


def _load_no_pydantic_plugins() -> None:
    """pydantic looks for plugins in every installed package, before it builds its first validator.

    Its own switch is a variable, which every agent and check would inherit. So replace the module
    that does the looking.
    """
    loader = ModuleType("pydantic.plugin._loader")
    vars(loader)["get_plugins"] = tuple
    sys.modules[loader.__name__] = loader


def _compile_each_annotation_once() -> None:
    """Before Python 3.14, `typing` compiles each annotation of a `TypedDict` as it is defined.

    pydantic defines hundreds of them, with the same few texts over and over.
    """
    vars(typing)["compile"] = cache(compile)


def _compile_dataclass_methods_on_first_use() -> None:
    """`@dataclass` writes up to six methods as text, and compiles them anew in every process.

    Before Python 3.13 it compiles each by itself. A job imports over 150 dataclasses, from pydantic
    and anyio too, so that is a fifth of its start-up. Few of those methods are ever called.
    """
    create = vars(dataclasses)["_create_fn"]

    def postpone(name: str, *arguments: Any, **options: Any) -> _UncompiledMethod:
        return _UncompiledMethod(name, partial(create, name, *arguments, **options))

    vars(dataclasses)["_create_fn"] = postpone


class _UncompiledMethod:
    """Stands in a class for one of its methods, and replaces itself when it is first looked up."""

    def __init__(self, name: str, create: Callable[[], FunctionType]) -> None:
        self.__name__, self._create = name, create

    @cached_property
    def _function(self) -> Any:
        return self._create()

    def __get__(self, instance: object, owner: type) -> Any:
        for cls in owner.__mro__:
            if vars(cls).get(self.__name__) is self:
                self._function.__qualname__ = f"{cls.__qualname__}.{self.__name__}"
                setattr(cls, self.__name__, self._function)
        return self._function.__get__(instance, owner)

    def __call__(self, *arguments: object) -> Any:
        """`__repr__` is not looked up, but called by a wrapper that guards against recursion."""
        return self._function(*arguments)
