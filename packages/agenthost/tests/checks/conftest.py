import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from agenthost.checks.running import run_check
from agenthost.sandbox.site import Site
from agenthost.workplaces.tree import Tree


@pytest.fixture
def anyio_backend():
    return "asyncio"


@dataclass
class Project:
    """A folder in which checks run, with this Python and its programs first on the PATH."""

    root: Path

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    async def check(self, line, original=None, **env):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = {"PATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **env}
        tree = Tree(original or self.root, self.root, self.root)
        run, _ = await run_check(line, Site((self.root,), env), tree, print)
        return run


@pytest.fixture
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project").resolve())
