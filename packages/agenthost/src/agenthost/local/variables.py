"""Picks variables from an environment, and expands them in paths."""

import os
import re
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from fnmatch import fnmatchcase
from pathlib import Path

from agenthost.errors import SandboxError

INHERITED: ContextVar[Mapping[str, str]] = ContextVar("agenthost.variables", default=os.environ)
"""The variables that agents and checks inherit. A job on a Dask worker gets fewer than we have."""

CACHES = "${XDG_CACHE_HOME:-~/.cache}"
"""The user's folder of caches, to `expand`."""

SHIMS = "contenox-shims"
"""The name of the folder at the front of a check's PATH, whose scripts wrap the test runners."""

_INNERMOST_VARIABLE = re.compile(r"\$\{(\w+):-([^{}]*)\}")


def named_in(env: Mapping[str, str], globs: Iterable[str]) -> dict[str, str]:
    """Return the variables of `env` whose names match one of the globs."""
    return {name: env[name] for glob in globs for name in env if fnmatchcase(name, glob)}


def substitute(text: str, env: Mapping[str, str]) -> str:
    """Replace each `${NAME:-DEFAULT}`, as a shell with the environment `env` would."""
    for _ in range(text.count("${")):
        text = _INNERMOST_VARIABLE.sub(lambda found: env.get(found[1]) or found[2], text)
    return text


def expand(folder: str, env: Mapping[str, str]) -> Path:
    """Expand `${NAME:-DEFAULT}` and `~` in a path, as a shell with the environment `env` would."""
    folder = substitute(folder, env)
    if folder.startswith("~/") and "HOME" in env:
        return Path(env["HOME"], folder[2:])
    try:
        return Path(folder).expanduser().absolute()
    except RuntimeError:
        raise SandboxError(f"{folder}: there is no such home folder; give the full path") from None
