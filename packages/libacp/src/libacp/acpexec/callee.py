"""The program that `bounded.py` runs. It reads a call from stdin, and answers with one line."""

import json
import os
import resource
import signal
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


class HomeFinder:
    """Finds a module that is not in the standard library where the caller found it."""

    def __init__(self, homes: dict[str, str]) -> None:
        self._homes = homes

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._homes[name]]) if name in self._homes else None


def lower(limit: int, most: int) -> None:
    soft, hard = resource.getrlimit(limit)
    if soft == resource.RLIM_INFINITY or most < soft:
        with suppress(ValueError, OSError):  # macOS has no limit on memory.
            resource.setrlimit(limit, (most, hard))


def answer(call: dict[str, Any]) -> str:
    try:
        sys.meta_path.append(HomeFinder(call["homes"]))
        function = getattr(import_module(call["module"]), call["name"])
        signal.signal(signal.SIGXCPU, signal.SIG_DFL)
        lower(resource.RLIMIT_CORE, 0)
        lower(resource.RLIMIT_CPU, call["cpu_seconds"])
        lower(resource.RLIMIT_AS, call["mebibytes"] * 1024**2)
        return json.dumps({"result": function(*json.load(sys.stdin))})
    except MemoryError:
        problem = f"it needs more than the limit of {call['mebibytes']} MiB"
    except Exception as error:
        problem = f"{error!s:.2000}"
    return json.dumps({"error": problem})


if __name__ == "__main__":
    print(answer(json.loads(sys.stdin.readline())), flush=True)
    os._exit(0)  # The caller is waiting, and there is nothing to save.
