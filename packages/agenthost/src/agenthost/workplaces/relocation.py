"""Moves paths, variables and rules to a copy, so that none leads back to the original."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from agenthost.local.folders import outside_of, real_path
from agenthost.policy import Policy, extended
from agenthost.policy.rules import with_meanings

# With the original's virtual environment, tests would import the original's source.
SEARCH_PATHS = (
    *("PATH", "PYTHONPATH", "NODE_PATH"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT"),
)
# These tools would make an environment in the user's cache for each copy, and never remove it.
_ENVIRONMENTS_IN_THE_PROJECT = {"POETRY_VIRTUALENVS_IN_PROJECT": "1", "PIPENV_VENV_IN_PROJECT": "1"}


@dataclass(frozen=True)
class Relocation:
    """Maps paths, variables and policy rules from the user's folder to its copy."""

    original: Path
    copy: Path

    def of(self, path: Path) -> Path:
        """Return the corresponding path in the copy. A path outside the original is unchanged."""
        real = real_path(path)
        inside = real.is_relative_to(self.original)
        return self.copy / real.relative_to(self.original) if inside else path

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        kept = {name: env[name] for name in env if name not in ("PWD", "OLDPWD")}
        for name in kept.keys() & SEARCH_PATHS:
            if entries := outside_of(self.original, kept.pop(name)):
                kept[name] = os.pathsep.join(entries)
        return _ENVIRONMENTS_IN_THE_PROJECT | kept

    def policy(self, policy: Policy) -> Policy:
        """Extend each rule with an absolute path in the original to cover the copy too."""
        more = []
        for rule, paths in (pair for each in policy._rules for pair in with_meanings(each)):
            texts = (text.replace("\\ ", " ") for text in paths)
            named = (Path(os.path.expanduser(text)) for text in texts)  # noqa: PTH111
            full = [path for path in named if path.is_absolute() and self.of(path) != path]
            more += [replace(rule, paths=[str(self.of(path)) for path in full])] if full else []
        return extended(policy, more)
