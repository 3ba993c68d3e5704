"""Fails unless each dependency of our packages is installed at the lower bound that it declares.

A resolver quietly takes a newer version where the oldest conflicts with another package or has no
wheel. The tests would then pass without having tried the bound.
"""

import sys
import tomllib
from collections.abc import Iterator
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version


def untried_bounds() -> Iterator[str]:
    for project in Path(__file__).parents[1].glob("packages/*/pyproject.toml"):
        table = tomllib.loads(project.read_text("utf-8"))["project"]
        extras = table.get("optional-dependencies", {}).values()
        for needed in map(Requirement, chain(table["dependencies"], *extras)):
            [bound] = needed.specifier
            if Version(installed := version(needed.name)) != Version(bound.version):
                yield f"{project.parent.name} declares {needed}, but {installed} is installed"


if __name__ == "__main__":
    sys.exit("\n".join(untried_bounds()) or None)
