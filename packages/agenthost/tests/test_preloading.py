"""When the rest of Contenox is imported early, and that nothing is then left to import."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

import agenthost
from agenthost import preloading

HOME = Path(agenthost.__file__).parent
# A program has imported these itself if it needs them, or they are needed before an agent starts.
NEVER_LATE = {"distributed", "trio", "websockets"}


@pytest.mark.parametrize(
    ("entry", "is_preloaded"),
    [
        ("{tmp}/project", True),
        ("{tmp}/project/src", True),
        ("{tmp}/link/.venv/lib/site-packages", True),
        ("", True),
        ("src", True),
        ("{tmp}", False),
        ("{tmp}/project-tools", False),
    ],
)
def test_all_is_imported_if_python_searches_in_the_folder(
    entry, is_preloaded, tmp_path, monkeypatch
):
    (project := tmp_path / "project").mkdir()
    (tmp_path / "link").symlink_to(project)
    calls = []
    monkeypatch.chdir(project)
    monkeypatch.setattr(sys, "path", [entry.format(tmp=tmp_path)])
    monkeypatch.setattr(preloading, "preload", lambda: calls.append("preload"))
    preloading.preload_if_searched([tmp_path / "other", project])
    assert bool(calls) == is_preloaded


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_no_import_is_left_after_preloading():
    files = [file for file in HOME.rglob("*.py") if file.parent.name not in ("in_python", "relays")]
    named = {name for file in files for name in imported_by(file)}
    assert "junitparser" in named
    program = "from agenthost.preloading import *; preload(); import json"
    program += "; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-W", "error", "-c", program]))
    assert {name for name in named - {*loaded} if name.partition(".")[0] not in NEVER_LATE} == set()
