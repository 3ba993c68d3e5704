"""In a plain copy, a check runs neither the original's code nor another job's build."""

import os
import subprocess
import sysconfig
from pathlib import Path
from venv import create as create_environment

import pytest

from agenthost.checks import cargo_output, redirects
from agenthost.workplaces.tree import Tree


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    home = tmp_path_factory.mktemp("home").resolve()
    for name in ("app/tests/a.py", "app/deleted.py", "app/.venv/bin/x", "copy/tests/a.py"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).touch()
    (home / "app/.gitignore").write_text(".venv")
    (home / "link").symlink_to("app")
    subprocess.run(["git", "init", "-q"], cwd=home / "app", check=True)
    return Tree(home / "app", home / "copy", home / "copy")


@pytest.mark.parametrize(
    ("line", "moved"),
    [
        ("cd @/app && x '@/app/tests/a.py::t'", "cd @/copy && x '@/copy/tests/a.py::t'"),
        ("x @/app/tests/test_*.py @/app/$NAME", "x @/copy/tests/test_*.py @/copy/$NAME"),
        ("A=a:@/app/tests/ x -I@/app --a=@/app", "A=a:@/copy/tests/ x -I@/copy --a=@/copy"),
        ("x @/app/deleted.py", "x @/copy/deleted.py"),
        ('x ~/app "$HOME/app/tests" @/link/tests', 'x @/copy "@/copy/tests" @/copy/tests'),
        ("@/app/.venv/bin/x --out @/app/new.xml", None),
        ("x @/app2 @/app/../other /mnt@/app '~/app' '$HOME/app' a/b / //", None),
    ],
)
def test_paths_in_the_line(tree, line, moved):
    home = str(tree.original.parent)
    env = {"HOME": home, "PATH": os.environ["PATH"]}
    found = redirects.line_in(tree, line.replace("@", home), env)
    assert found == (moved or line).replace("@", home)


@pytest.mark.parametrize(
    ("line", "moved"),
    [("x /my\\ app", "x '/my copy'"), ('x "/my app/"', """x ""'/my copy'"/\"""")],
)
def test_paths_with_spaces(tmp_path, line, moved):
    assert redirects.line_in(Tree(Path("/my app"), tmp_path, Path("/my copy")), line, {}) == moved


@pytest.mark.parametrize(
    ("env", "files", "moved"),
    [
        ({}, {}, []),
        ({"CARGO_TARGET_DIR": "/shared"}, {}, ["CARGO_TARGET_DIR"]),
        ({"CARGO_BUILD_TARGET_DIR": "../shared"}, {}, ["CARGO_TARGET_DIR"]),
        ({"CARGO_TARGET_DIR": "out"}, {"home": 'target-dir = "/shared"'}, []),
        ({}, {"home": 'target-dir = "shared"'}, ["CARGO_TARGET_DIR"]),
        ({}, {"home": 'target-dir = "/shared"', "copy": 'target-dir = "out"'}, []),
        ({}, {"copy": 'build-dir = "{cargo-cache-home}/b"'}, ["CARGO_BUILD_BUILD_DIR"]),
        ({}, {"home": 'build-dir = "{workspace-root}/b"'}, []),
        ({}, {"copy": "target-dir = 1", "home": "["}, []),
    ],
)
def test_cargos_folders(tmp_path, env, files, moved):
    for folder, setting in files.items():
        (tmp_path / folder / ".cargo").mkdir(parents=True)
        (tmp_path / folder / ".cargo/config.toml").write_text(f"[build]\n{setting}")
    tree = Tree(tmp_path / "app", copy := tmp_path / "copy", copy)
    found = cargo_output.variables(tree, copy, {"HOME": str(tmp_path / "home"), **env})
    assert found == dict.fromkeys(moved, str(copy / "target"))


def test_a_target_folder_in_the_line():
    line = "CARGO_TARGET_DIR=/t cargo build && /t/debug/app /tmp"
    moved = "CARGO_TARGET_DIR=/c/target cargo build && /c/target/debug/app /tmp"
    assert cargo_output.line_in(Tree(Path("/o"), Path("/c"), Path("/c")), line) == moved


FINDER = """
import importlib.util, sys
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        file = {"app": "app/__init__.py", "app.gone": "app/gone.py", "gone": "gone.py"}.get(name)
        return file and importlib.util.spec_from_file_location(name, SOURCE + "/" + file)
sys.meta_path.append(Finder)
"""
IMPORTS = """
import importlib.util, subprocess, sys, app, app.new, third_party
print(app.WHERE, [importlib.util.find_spec(name) for name in ("app.gone", "gone")], flush=True)
subprocess.run([sys.executable, "-c", "import app; print(app.WHERE)"], env={})
"""


@pytest.mark.anyio
@pytest.mark.slow
@pytest.mark.parametrize("venv", ["app/.venv", "elsewhere"])
@pytest.mark.parametrize("install", ["path", "finder", "symlinks"])
async def test_an_editable_install_leads_to_the_copy(project, tmp_path, install, venv):
    source, venv = tmp_path.resolve() / "app/src", tmp_path / venv
    (source / "app").mkdir(parents=True)
    for name in ("app/__init__.py", "app/gone.py", "gone.py"):
        (source / name).write_text("WHERE = 'original'")
    create_environment(venv, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": venv}))
    (packages / "third_party.py").touch()
    if install == "symlinks":
        for name in ("app", "gone.py"):
            (packages / name).symlink_to(source / name)
    else:
        (packages / "finder.py").write_text(f"SOURCE = {str(source)!r}{FINDER}")
        (packages / "app.pth").write_text(str(source) if install == "path" else "import finder")
    project.write({"src/app/__init__.py": "WHERE = 'copy'", "src/app/new.py": "", "t.py": IMPORTS})
    run = await project.check(f"PYTHONPATH=lib {venv}/bin/python t.py", source.parent)
    assert run.output.splitlines() == ["copy [None, None]", "copy"]


@pytest.mark.anyio
@pytest.mark.slow
async def test_pytest_still_explains_assertions_when_imports_are_redirected(project, tmp_path):
    (tmp_path / "app.py").write_text("WHERE = 'original'")
    test = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import app\n"
    project.write(
        {"app.py": "WHERE = 'copy'", "test_a.py": test + "def test_a(): assert not app.WHERE"}
    )
    assert "assert not 'copy'" in (await project.check("pytest", tmp_path.resolve())).output
