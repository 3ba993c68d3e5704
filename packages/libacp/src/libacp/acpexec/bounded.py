"""Calls a function in a process of its own, with limits on its time and memory.

A regular expression that backtracks, or a template that loops, cannot be interrupted in the event
loop, nor in a thread. A process can be killed, so timeouts and signals keep working.
"""

import json
import math
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from inspect import getattr_static
from pathlib import Path
from typing import Any

import anyio

from libacp.acpexec.agent_process import ProcessGone, spawn
from libacp.acpexec.tree import SpawnFailed

_CALLEE = [sys.executable, "-ISB", str(Path(__file__).with_name("callee.py"))]


class CallFailed(Exception):
    """The call raised, or went past a limit. The message is a clause that says which."""


async def call_bounded(
    function: Callable[..., Any], *arguments: Any, cpu_seconds: int, mebibytes: int
) -> Any:
    """`function` is imported by its name. Its arguments and its result travel as JSON.

    It can import the standard library, and the packages that this process has imported.
    """
    call = {
        "homes": _homes_of_modules(),
        "module": function.__module__,
        "name": function.__name__,
        "cpu_seconds": cpu_seconds,
        "mebibytes": mebibytes,
    }
    output = bytearray()
    try:
        async with spawn(_CALLEE, cwd="/") as process:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                await process.send(f"{json.dumps(call)}\n{json.dumps(arguments)}".encode())
            await process.send_eof(patience=math.inf)
            try:
                while not output.endswith(b"\n"):
                    output += await process.receive()
            except ProcessGone as gone:
                if gone.returncode == -signal.SIGXCPU:
                    raise CallFailed(f"it took more than the limit of {cpu_seconds} s") from None
                raise CallFailed(f"its process {gone.reason}") from gone
    except SpawnFailed as error:
        raise CallFailed(f"its process cannot start: {error.reason}") from error
    answer = json.loads(output)
    if "error" in answer:
        raise CallFailed(answer["error"])
    return answer["result"]


def _homes_of_modules() -> dict[str, str]:
    """The folder in which each of our top-level modules was found.

    The callee gets these, and not `sys.path`. That may include a folder in which an agent has since
    put a module of the same name.
    """
    homes = {}
    for name, module in sys.modules.copy().items():
        # Asking a lazy module for an attribute in the usual way would load it.
        spec = None if "." in name else getattr_static(module, "__spec__", None)
        if isinstance(spec, ModuleSpec) and spec.has_location and spec.origin:
            homes[name] = str(Path(spec.origin).parents[bool(spec.submodule_search_locations)])
    return homes
