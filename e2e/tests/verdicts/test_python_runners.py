"""Python's runners in a sandbox, behind other tools, and with real editable installs."""

import json
import os
import shutil
import sys
from pathlib import Path

import anyio
import pytest

import agenthost
from agenthost.checks.running import run_check
from agenthost.sandbox.site import Site
from agenthost.workplaces.tree import Tree
from contenox_e2e import peers

TESTS = "def test_a(): pass\ndef test_b(): assert 0\n"
OUTCOMES = {"test_a.py::test_a": "passed", "test_a.py::test_b": "failed"}
IN_A_SANDBOX = """
import anyio, dataclasses, json, os, pathlib, sys
from agenthost.checks.running import run_check
from agenthost.sandbox.site import Site
from agenthost.sandbox.view import View
from agenthost.workplaces.tree import Tree

line, mode, copy = sys.argv[1], sys.argv[2], pathlib.Path(sys.argv[3])
here, installed = pathlib.Path.cwd(), pathlib.Path(os.environ.pop("PYTHONPATH"))
if mode == "isolated":
    view = View(copy=(here, copy), layers=copy.with_name("layers"))
    site, tree = Site((here,), dict(os.environ), view=view, sealed=True), Tree(here, copy, here)
else:
    site = Site((here,), dict(os.environ), view=View(hidden=[installed]))
    tree = Tree(here, here, here)
run, _ = anyio.run(run_check, line, site, tree, print)
print(json.dumps(dataclasses.asdict(run)))
"""


def check(line, folder, original=None):
    tree = Tree(original or folder, folder, folder)
    return anyio.run(run_check, line, Site((folder,), dict(os.environ)), tree, print)[0]


@pytest.mark.parametrize("mode", ["sandbox", "isolated"])
def test_reports_leave_a_sandbox_that_hides_contenox(box, tmp_path, mode):
    installed, copy, temporary = box.home / "lib", tmp_path / "copy", box.home / "tmp"
    shutil.copytree(Path(agenthost.__file__).parent, installed / "agenthost")
    for folder in (copy, temporary):
        folder.mkdir()
    ((copy if mode == "isolated" else box.workspace) / "test_a.py").write_text(TESTS)
    xml = "echo '<testsuite><testcase name=\"x\"/></testsuite>' > $CONTENOX_REPORTS/x.xml"
    tests = "sh -c 'PYTHONPATH=. pytest --disable-plugin-autoload' | tail -3"
    line = f"test ! -e {installed}/agenthost/checks && {xml} && {tests} && true"
    driver = [sys.executable, "-c", IN_A_SANDBOX, line, mode, str(copy)]
    run = json.loads(
        box.run(["env", f"PYTHONPATH={installed}", f"TMPDIR={temporary}", *driver]).stdout
    )
    assert (run["exit_code"], run["stopped_at"]) == (1, tests), run["output"]
    assert run["report"]["tests"] == OUTCOMES | {"x": "passed"}
    assert list(temporary.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("line", ["uv run --no-project --offline pytest", "make -s", "tox -q"])
def test_pytest_behind_another_tool(tmp_path, line):
    if not shutil.which(line.split()[0]):
        pytest.skip("the tool is not installed")
    (tmp_path / "test_a.py").write_text(TESTS)
    (tmp_path / "Makefile").write_text("test:\n\tPYTHONPATH=src pytest\n")
    settings = ["skip_install = true", "set_env = PYTHONPATH=src", "allowlist_externals = pytest"]
    (tmp_path / "tox.ini").write_text("\n".join(["[testenv]", *settings, "commands = pytest"]))
    run = check(line, tmp_path.resolve())
    assert run.report and run.report.tests == OUTCOMES, run.output


@pytest.mark.parametrize("mode", ["lenient", "strict"])
def test_setuptools_editable_install_leads_to_the_copy(use_peer, shell, sh, tmp_path, mode):
    use_peer(peers.TYPESCRIPT_AGENT)  # Its gate is set along with that of the wheels.
    original, copy = shell.workspace.resolve(), tmp_path.resolve() / "copy"
    for folder in (original, copy):
        (folder / "app").mkdir(parents=True)
        (folder / "app/__init__.py").write_text(f"print({folder.name!r})")
    (original / "app/gone.py").touch()
    (original / "pyproject.toml").write_text('[project]\nname = "app"\nversion = "1"')
    options = f"--no-cache --no-index -f $ACP_WHEELS -C editable_mode={mode}"
    sh(f"uv venv -p {sys.executable}; uv pip install -p .venv {options} -e .")
    line = f"cd / && {original}/.venv/bin/python -u -c 'import app.gone'"
    said = check(line, copy, original).output.splitlines()
    assert (said[0], said[-1]) == ("copy", "ModuleNotFoundError: No module named 'app.gone'")
