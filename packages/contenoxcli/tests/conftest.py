import os
import socket
import subprocess
import sys

import pytest

from contenoxcli.main import main


class Contenox:
    """Runs commands through `main(argv)`, in a working folder, home and state folder of their own.

    `argv` and `env` start the same command as a process.
    """

    argv = (sys.executable, "-m", "contenoxcli")

    def __init__(self, folder, catalog_url, capfd):
        self.cwd = folder
        self.home = folder / "home"
        self.state = folder / "state"
        self.home.mkdir(exist_ok=True)
        self._capfd = capfd
        ours = ("CONTENOX_", "ACP_MOCK_", "XDG_", "VISUAL", "EDITOR")
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
        self.env |= {
            "HOME": str(self.home),
            "CONTENOX_HOME": str(self.state),
            "CONTENOX_CATALOG_URL": catalog_url,
            "no_proxy": "127.0.0.1",
        }

    def __call__(self, *args, exits=None, env=None):
        """Returns what a finished process would. With `exits`, its exit code is asserted first."""
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.chdir(self.cwd)
            for name in os.environ.keys() - self.env.keys():
                patch.delenv(name)
            for name, value in (self.env | (env or {})).items():
                patch.setenv(name, value)
            main(list(map(str, args)))
        done = subprocess.CompletedProcess(args, ended.value.code or 0, *self._capfd.readouterr())
        assert exits in (None, done.returncode), f"exit {done.returncode}: {done.stderr}"
        return done


@pytest.fixture
def contenox(tmp_path, capfd):
    # A port that is held but not listened on: the catalog is offline unless a test serves one.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/registry.json"
        yield Contenox(tmp_path, url, capfd)
