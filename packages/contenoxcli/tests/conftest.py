import os
import socket
import subprocess
import sys

import pytest


class Contenox:
    """Runs the real command, in a working folder, a home and a state folder of its own."""

    argv = (sys.executable, "-m", "contenoxcli")

    def __init__(self, folder, catalog_url):
        self.cwd = folder
        self.home = folder / "home"
        self.state = folder / "state"
        self.home.mkdir(exist_ok=True)
        ours = ("CONTENOX_", "ACP_MOCK_", "XDG_", "VISUAL", "EDITOR")
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
        self.env |= {
            "HOME": str(self.home),
            "CONTENOX_HOME": str(self.state),
            "CONTENOX_CATALOG_URL": catalog_url,
            "no_proxy": "127.0.0.1",
        }

    def __call__(self, *args, exits=None, env=None, input=""):
        """Returns the finished process. With `exits`, its exit code is asserted first."""
        done = subprocess.run(
            [*self.argv, *map(str, args)],
            cwd=self.cwd,
            env=self.env | (env or {}),
            input=input,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert exits in (None, done.returncode), f"exit {done.returncode}: {done.stderr}"
        return done


@pytest.fixture
def contenox(tmp_path):
    # A port that is held but not listened on: the catalog is offline unless a test serves one.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield Contenox(tmp_path, f"http://127.0.0.1:{closed.getsockname()[1]}/registry.json")
