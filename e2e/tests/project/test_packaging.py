"""The packages, installed as users install them: outside the checkout, with nothing extra."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from contenox_e2e.manual import blocks
from contenox_e2e.peers import OLD_BUBBLEWRAP, ROOT
from contenox_e2e.transcripts import TUTORIAL, open_reader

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


def assert_it_drives_its_own_agent(shell, venv):
    command = ["agent", "add", "self", "--check", "--", "contenox", "acp"]
    # With this PATH, the agent `contenox` can only be the one that was just installed.
    result = shell.run([venv / "bin" / "contenox", *command], env={"PATH": os.defpath})
    assert "CONTENOX_MODEL" in result.stdout


@pytest.mark.parametrize(("name", "module"), MODULE_BY_WHEEL.items())
def test_a_package_installs_alone_from_its_wheel(name, module, wheels, install, shell, venv):
    install("--find-links", wheels, *wheels.glob(f"{name}-*.whl"))

    result = shell.run([venv / "bin" / "python", "-c", IMPORT_PUBLIC_NAMES.format(module)])
    assert Path(result.stdout.strip()).is_relative_to(venv)


def test_the_cli_runs_when_installed_from_wheels(wheels, install, shell, venv):
    install("--find-links", wheels, *wheels.glob("contenox_cli-*.whl"))

    assert_it_drives_its_own_agent(shell, venv)


@pytest.fixture
def newcomer(shell, tmp_path):
    """A shell with uv, git and python3, and nothing of the checkout. REPO is the checkout's URL.

    What is installed from there is the last commit, not the working tree.
    """
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "python3").symlink_to(Path(sys.executable).resolve())
    for name in ("uv", "git"):
        (programs / name).symlink_to(shutil.which(name))
    shell.env = {k: v for k, v in shell.env.items() if k != "VIRTUAL_ENV"} | {
        "PATH": f"{programs}:{os.defpath}",
        "REPO": ROOT.as_uri(),
        "TMPDIR": str(tmp_path),
        "UV_PYTHON": str(programs / "python3"),
        "UV_TOOL_DIR": str(tmp_path / "tools"),
        "UV_TOOL_BIN_DIR": str(programs),
    }
    return shell


@pytest.fixture
def follow_the_tutorial(newcomer, use_peer):
    def follow():
        with open_reader(newcomer.env, *use_peer(OLD_BUBBLEWRAP)) as reader:
            reader.follow(TUTORIAL, after="git checkout -qf fix-leap && python3 -m unittest")

    return follow


@pytest.mark.timeout(400)  # It installs every development dependency first.
def test_the_readme_gives_a_verified_branch_in_a_fresh_clone(newcomer, sh, follow_the_tutorial):
    first_command = blocks("README.md", "sh")[0].splitlines()[0]
    assert ": verified, " in sh(f'git clone -q "$REPO" .\nexec 2>&1\n{first_command}')

    [install] = re.findall(r"`(uv tool install \..*?)`", (ROOT / "README.md").read_text("utf-8"))
    [install_mockpeer] = re.findall(
        r"`(uv tool install .*?)`", (ROOT / "docs/tutorial.md").read_text("utf-8")
    )
    sh(f"{install}\n{install_mockpeer}")
    follow_the_tutorial()


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    "way", ["in a clone", pytest.param("from the URL", marks=pytest.mark.exhaustive)]
)
def test_pip_installs_every_package_at_once(way, newcomer, venv):
    [in_a_clone] = re.findall(r"`(pip install .*?)`", (ROOT / "README.md").read_text("utf-8"))
    [from_the_url] = blocks("README.md", "bash")
    line = f'git clone -q "$REPO" . && {in_a_clone}' if way == "in a clone" else from_the_url
    newcomer.run(["uv", "venv", "--quiet", "--seed", venv])
    newcomer.run(["bash", "-ec", f"source {venv}/bin/activate; {line}"], env={"PIP_COMPILE": "0"})
    assert len(list(venv.glob("lib/*/site-packages/contenox_*/direct_url.json"))) == 5
    assert_it_drives_its_own_agent(newcomer, venv)


def test_the_readme_gives_a_verified_branch_when_installed_from_a_git_url(
    newcomer, sh, tmp_path, follow_the_tutorial
):
    sh(f"uv init --quiet --bare\n{blocks('README.md', 'sh')[-1]}")

    for environment in (tmp_path / "tools/contenox-cli", tmp_path / "tools/contenox-mockpeer"):
        assert_all_came_from_the_repository(environment)
    assert_all_came_from_the_repository(newcomer.workspace / ".venv")
    assert_it_drives_its_own_agent(newcomer, tmp_path)
    follow_the_tutorial()


@pytest.mark.parametrize("module", MODULE_BY_WHEEL.values())
def test_the_install_lines_of_a_packages_readme_work(module, newcomer, sh, tmp_path):
    readme = (ROOT / "packages" / module / "README.md").read_text("utf-8")
    sh("\n".join(["uv init --quiet --bare", *re.findall(r"`(uv .*git\+.*?)`", readme)]))

    [environment] = [*tmp_path.glob("tools/contenox-*"), *newcomer.workspace.glob(".venv")]
    newcomer.run([environment / "bin/python", "-c", IMPORT_PUBLIC_NAMES.format(module)])
    assert_all_came_from_the_repository(environment)


def assert_all_came_from_the_repository(environment):
    """A package's siblings must not be looked up by name in an index."""
    installed = list(environment.glob("lib/*/site-packages/contenox_*.dist-info"))
    assert installed
    for package in installed:
        assert ROOT.as_uri() in (package / "direct_url.json").read_text()
