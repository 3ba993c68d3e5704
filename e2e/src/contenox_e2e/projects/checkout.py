"""A downloaded project on a developer's machine: in a home folder, installed, built and tested."""

import os
import shutil
import socket
import subprocess
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from ..box import Box
from ..package_index import PackageIndex
from ..real_agents.namespace import Namespace
from ..shell import Shell
from .table import Project

GATE = "ACP_PROJECTS"
INSTALL_HINT = "run .ci/install-projects, then source .cache/projects/env"
WORKSPACE = "code/project"
# A guard against hangs. One job may install and build a project several times.
DEADLINE_SECONDS = 600
# A cache is filed under its registry's address, so a mirror must be named even when offline.
REGISTRY_VARIABLES = ("UV_DEFAULT_INDEX", "PIP_INDEX_URL", "npm_config_registry", "GOPROXY")


@dataclass(frozen=True)
class Checkout:
    """A project in a home folder of its own, whose caches hold all that the project needs."""

    project: Project
    home: Path

    @property
    def workspace(self) -> Path:
        return self.home / WORKSPACE

    @property
    def env(self) -> dict[str, str]:
        """The variables of the developer's shell."""
        folders = [self.home.parent / "programs", downloads() / "bin", "/usr/bin", "/bin"]
        env = {name: os.environ[name] for name in REGISTRY_VARIABLES if name in os.environ}
        if self.project.name == "maven":  # One of its tests fails without this variable.
            env["JAVA_HOME"] = str((downloads() / "bin/java").resolve().parents[1])
        if self.project.activated:
            env["VIRTUAL_ENV"] = str(self.workspace / ".venv")
            folders.insert(0, self.workspace / ".venv/bin")
        path = os.pathsep.join(map(str, folders))
        return env | {"HOME": str(self.home), "PATH": path, "LANG": "C.UTF-8"}

    @contextmanager
    def registries(self, listener: socket.socket) -> Iterator[dict[str, str]]:
        """Stand in for the registries, and yield the variables that make tools use the stand-ins.

        Most tools are told to use their caches. Poetry cannot, so a mirror serves it on `listener`.
        This is for what has a network in real life: the developer's own commands, and a plain copy.
        An isolated job must do without it.
        """
        with PackageIndex(listener) as mirror:
            for wheel in self.home.glob(".cache/pypoetry/artifacts/**/*.whl"):
                mirror.add_wheel(wheel)
            yield self.pip_offline | {
                "UV_OFFLINE": "1",
                "npm_config_offline": "true",
                "POETRY_PYPI_MIRROR_URL": f"{mirror.url}/simple/",
            }

    @property
    def pip_offline(self) -> dict[str, str]:
        """The variables that make pip install from the project's downloaded `wheels` alone."""
        return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(self.home / "wheels")}

    def enter(self, box: Box) -> Box:
        """Return a box with the bubblewrap, the user and the network of `box`, in this project."""
        bubblewrap = Path(shutil.which("bwrap", path=box.env["PATH"]) or "").parent
        env = {**box.env, **self.env, "PATH": f"{bubblewrap}{os.pathsep}{self.env['PATH']}"}
        return replace(
            box,
            workspace=self.workspace,
            home=self.home,
            env=env,
            deadline_seconds=DEADLINE_SECONDS,
        )

    def install_and_test(self, shell: Shell) -> None:
        """Do what a developer does in a fresh clone, and see the bug fail its test."""
        if self.project.activated:
            shell.run(["python", "-m", "venv", ".venv"])
        shell.run(["sh", "-c", self.project.set_up])
        tested = shell.run(["sh", "-c", self.project.test], expect=None)
        output = tested.stdout + tested.stderr
        assert tested.returncode != 0 and self.project.bug.failing_test in output, output


def downloads() -> Path:
    """The folder that `.ci/install-projects` fills. Skips the test if the gate is unset."""
    if not os.environ.get(GATE):
        pytest.skip(f"set {GATE} ({INSTALL_HINT})")
    return Path(os.environ[GATE])


def set_up(project: Project, folder: Path) -> Checkout:
    """Set the project up in the empty `folder`, with no network. Its last commit is the bug.

    Virtual environments and build folders hold their own paths, so they cannot be copied from
    elsewhere. Only the repository and the caches are copied, and the rest is built here.
    """
    downloaded = downloads() / "homes" / project.name
    if not downloaded.is_dir():
        pytest.fail(f"{downloaded} is missing ({INSTALL_HINT})", pytrace=False)
    checkout = Checkout(project, folder / "home")
    subprocess.run(["cp", "--archive", downloaded, checkout.home], check=True)
    # Contenox's own environment stays off PATH, since its pytest and tox could stand in unnoticed.
    (folder / "programs").mkdir()
    for name in ("contenox", "mockpeer"):
        (folder / "programs" / name).symlink_to(Path(sysconfig.get_path("scripts"), name))
    with Namespace() as namespace, checkout.registries(namespace.listen()) as stand_ins:
        env = checkout.env | stand_ins
        checkout.install_and_test(
            Shell(checkout.workspace, env, namespace.prefix, DEADLINE_SECONDS)
        )
    return checkout
