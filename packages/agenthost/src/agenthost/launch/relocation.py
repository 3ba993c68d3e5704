"""Adapts a launch to `--copy`, so that no path or variable leads the agent to the original."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from agenthost.local.folders import outside_of
from agenthost.policy import Policy, extended

# With the original's virtual environment, tests would import the original's source.
_SEARCH_PATHS = (
    *("PATH", "PYTHONPATH", "NODE_PATH"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT"),
)
# git sets these for its hooks. If we run from one, they point at the original repository.
_GIT_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


@dataclass(frozen=True)
class Relocation:
    """Maps paths, variables and policy rules from the user's folder to its copy."""

    original: Path
    copy: Path

    def of(self, path: Path) -> Path:
        """Return the corresponding path in the copy. A path outside the original is unchanged."""
        real = Path(os.path.realpath(path))
        inside = real.is_relative_to(self.original)
        return self.copy / real.relative_to(self.original) if inside else path

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        kept = {name: env[name] for name in env if name not in (*_GIT_PLACES, "PWD", "OLDPWD")}
        for name in kept.keys() & _SEARCH_PATHS:
            if entries := outside_of(self.original, kept.pop(name)):
                kept[name] = os.pathsep.join(entries)
        return kept

    def policy(self, policy: Policy) -> Policy:
        """Extend each rule with an absolute path in the original to cover the copy too."""
        more = []
        for rule in policy._rules:
            named = (Path(os.path.expanduser(text)) for text in rule.paths)  # noqa: PTH111
            full = [path for path in named if path.is_absolute() and self.of(path) != path]
            more += [replace(rule, paths=[str(self.of(path)) for path in full])] if full else []
        return extended(policy, more)
