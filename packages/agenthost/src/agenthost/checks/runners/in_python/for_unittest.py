"""Listens to unittest, and to the runners that are built on it, such as Django's.

unittest has no plugins. But every runner calls a suite with a result object, so we wrap that call,
and listen to the one result object that the outermost call is given.
"""

from __future__ import annotations

import os
import sys
from functools import partial, wraps

from . import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

__unittest = True  # unittest leaves the frames of such a module out of its tracebacks.

_STATUSES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "xfailed",
    "addSubTest": "failed",
}
_asked_for: list[str] = []
"""The dotted names on the command line."""


def attach(unittest: Any) -> None:
    unittest.TestProgram.createTests = _while_loading(unittest.TestProgram.createTests)
    unittest.BaseTestSuite.__call__ = _while_running(unittest.BaseTestSuite.__call__)
    unittest.TestSuite.run = _while_running(unittest.TestSuite.run)


def _while_loading(load: Callable[..., Any]) -> Callable[..., Any]:
    """Keep a journal while the test modules are imported, in case the process ends there."""

    @wraps(load)
    def wrapper(program: Any, *args: Any, **kwargs: Any) -> Any:
        if (record := journal.begin("unittest")) is None:
            return load(program, *args, **kwargs)
        _asked_for[:] = getattr(program, "testNames", None) or ()
        has_loaded = False
        try:
            loaded, has_loaded = load(program, *args, **kwargs), True
            return loaded
        except Exception:
            record.write("error")
            record.write("end", "stopped")
            raise
        finally:
            record.close(keep=not has_loaded)

    return wrapper


def _while_running(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def wrapper(suite: Any, result: Any, *args: Any, **kwargs: Any) -> Any:
        record = journal.begin("unittest") if hasattr(result, "__dict__") else None
        if record is None:
            return run(suite, result, *args, **kwargs)
        listener = _Listener(record, suite, result)
        try:
            returned = run(suite, result, *args, **kwargs)
            listener.end()
            return returned
        except KeyboardInterrupt:
            record.write("end", "stopped")
            raise
        finally:
            listener.detach()
            record.close()

    return wrapper


class _Listener:
    """Puts itself in front of the methods by which one result object learns of outcomes."""

    def __init__(self, record: journal.Journal, suite: Any, result: Any) -> None:
        self._record, self._result = record, result
        script = getattr(sys.modules.get("__main__"), "__file__", None) or "__main__"
        self._script = os.path.splitext(os.path.basename(script))[0]
        self._unreached: set[str] = set()
        self._members: dict[str, list[str]] = {}
        """The tests of each class and of each module."""
        for test in _tests_in(suite):
            self._unreached.add(name := self._id(test.id()))
            module = type(test).__module__
            for group in (module, f"{module}.{type(test).__qualname__}"):
                self._members.setdefault(group, []).append(name)
        self._wrapped = [m for m in _STATUSES if hasattr(result, m) and m not in vars(result)]
        for method in self._wrapped:
            setattr(result, method, partial(self._hear, method, getattr(result, method)))

    def detach(self) -> None:
        for method in self._wrapped:
            vars(self._result).pop(method, None)

    def end(self) -> None:
        if not (self._unreached and getattr(self._result, "shouldStop", False)):
            self._record.write("end", "complete")
        elif not self._result.wasSuccessful():
            self._record.write("end", "stopped")

    def _hear(self, method: str, add: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            # A subtest that has passed is added with None for its error.
            if method != "addSubTest" or args[2] is not None:
                self._note(args[0], _STATUSES[method])
        except Exception:
            pass  # A runner may report objects that are not like unittest's own.
        return add(*args, **kwargs)

    def _note(self, test: Any, status: str) -> None:
        kind = type(test).__name__
        if kind == "_SubTest":  # If a subtest is skipped, nothing more is said of its test.
            test = test.test_case
        names = [self._id(test.id())]
        self._unreached.discard(names[0])
        if type(test).__module__ == "unittest.loader":  # It stands for a module that did not load.
            module = _in_full(test._testMethodName)
            self._record.write("error" if status == "failed" else status, module)
            return
        if kind == "_ErrorHolder":  # Its id is like "setUpClass (module.Class)".
            group = test.id().partition("(")[2].rstrip(")")
            names = self._members.get(group, names)
            self._unreached.difference_update(names)
        for name in names:
            self._record.note(name, status)

    def _id(self, name: str) -> str:
        """Two scripts would both call their tests `__main__.…`, so use the script's name."""
        module, dot, rest = name.partition(".")
        return self._script + dot + rest if module == "__main__" else name


def _tests_in(suite: Any) -> Iterator[Any]:
    """A suite may make its tests lazily, and iterating would use them up. So read only its list."""
    tests = getattr(suite, "_tests", None)
    if isinstance(tests, list):
        for test in tests:
            yield from _tests_in(test)
    elif hasattr(suite, "id"):
        yield suite


def _in_full(module: str) -> str:
    """If `tests.test_a` is asked for and cannot be imported, unittest names only `test_a`."""
    for parts in (name.split(".") for name in _asked_for):
        if module in parts:
            return ".".join(parts[: parts.index(module) + 1])
    return module
