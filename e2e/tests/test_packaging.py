"""The packages, installed as users install them: outside the checkout, with nothing extra."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from contenox_e2e.peers import ROOT

pytestmark = pytest.mark.packaging

MODULE_BY_WHEEL = {
    "contenox_libacp": "libacp",
    "contenox_agentregistry": "agentregistry",
    "contenox_agenthost": "agenthost",
    "contenox_mockpeer": "mockpeer",
    "contenox_cli": "contenoxcli",
}
IMPORT_PUBLIC_NAMES = """
from importlib.resources import files
from {0} import *
assert (files("{0}") / "py.typed").is_file()
print(files("{0}"))
"""


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    subprocess.run(["uv", "build", "--all-packages", "--wheel", "-o", folder], cwd=ROOT, check=True)
    return folder


@pytest.fixture
def venv(tmp_path):
    return tmp_path / "venv"


@pytest.fixture
def install(shell, venv):
    def install(*what):
        shell.run(["uv", "venv", "--python", sys.executable, venv])
        shell.run(["uv", "pip", "install", "--python", venv, *what])

    return install


def assert_first_command_works(shell, venv):
    readme = (ROOT / "README.md").read_text("utf-8")
    first_command = readme.partition("```sh\nuv run contenox ")[2].splitlines()[0].split()
    # With this PATH, the agent `contenox` can only be the one that was just installed.
    result = shell.run([venv / "bin" / "contenox", *first_command], env={"PATH": os.defpath})
    assert "CONTENOX_MODEL" in result.stdout


@pytest.mark.parametrize(("name", "module"), MODULE_BY_WHEEL.items())
def test_a_package_installs_alone_from_its_wheel(name, module, wheels, install, shell, venv):
    install("--find-links", wheels, *wheels.glob(f"{name}-*.whl"))

    result = shell.run([venv / "bin" / "python", "-c", IMPORT_PUBLIC_NAMES.format(module)])
    assert Path(result.stdout.strip()).is_relative_to(venv)


def test_the_cli_runs_when_installed_from_wheels(wheels, install, shell, venv):
    install("--find-links", wheels, *wheels.glob("contenox_cli-*.whl"))

    assert_first_command_works(shell, venv)


def test_the_cli_runs_when_installed_from_a_git_url(install, shell, venv):
    install(f"git+{ROOT.as_uri()}#subdirectory=packages/contenoxcli")

    assert_first_command_works(shell, venv)
