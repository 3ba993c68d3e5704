"""Passes the hooks on to a child process whose variables its parent has chosen.

tox gives its commands only a few variables, and a script may set PYTHONPATH for the runner that it
starts. The children of a test are left as they are, unless they could import the original's code.
"""

from __future__ import annotations

import os
from functools import wraps

from . import imports, journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HOOKS = os.path.dirname(os.path.dirname(__file__))
_OURS = {n: os.environ[n] for n in (journal.ANCESTORS, "CONTENOX_REPORTS") if n in os.environ}


def attach(subprocess: Any) -> None:
    start = subprocess.Popen.__init__

    @wraps(start)
    def wrapper(*args: Any, **kwargs: Any) -> None:
        try:
            if len(args) <= 11:  # Otherwise `env` is among them.
                kwargs["env"] = _with_hooks(kwargs.get("env"))
        except Exception:
            pass  # Whatever is wrong with the variables, Popen will say it better.
        start(*args, **kwargs)

    subprocess.Popen.__init__ = wrapper


def _with_hooks(chosen: Any) -> Any:
    env = os.environ if chosen is None else chosen
    path = os.fspath(env.get("PYTHONPATH", ""))
    added = {}
    is_outermost = journal.is_outermost()
    if path.split(os.pathsep)[0] != _HOOKS and (is_outermost or imports.are_redirected()):
        added["PYTHONPATH"] = _HOOKS + os.pathsep + path if path else _HOOKS
    if is_outermost:
        added.update({name: value for name, value in _OURS.items() if name not in env})
    return {**env, **added} if added else chosen
