"""The README, the tutorial and the guides: their commands run, and print what the pages show.

After a change to what the product prints, `just refresh-manual` rewrites the pages' output.
"""

import json
import os
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler
from xml.etree import ElementTree

import pytest
import yaml

from contenox_e2e.loopback import LoopbackServer
from contenox_e2e.manual import HELLO, blocks
from contenox_e2e.peers import ACTIONLINT, ROOT
from contenox_e2e.repositories import git, make_repository
from contenox_e2e.scripts import does
from contenox_e2e.transcripts import TUTORIAL, comparable, open_reader, tutorial_setup

pytestmark = pytest.mark.slow

TESTING = "docs/guides/testing-acp.md"
WORKFLOW = ROOT / "examples/github-actions.yml"


@pytest.fixture
def reader(processes):
    with open_reader(os.environ) as opened:
        yield opened


def test_the_readmes_first_command_runs(sh):
    first_command = blocks("README.md", "sh")[0].splitlines()[0]
    assert "CONTENOX_MODEL" in sh(first_command.removeprefix("uv run "))


def test_the_readme_gives_a_verified_patch(sh, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    _, _, offline, _ = blocks("README.md", "sh")
    assert "verified" in sh(f"{offline}python3 test.py; contenox job list")


def test_the_readmes_real_agent_runs(stand_ins, sh, tmp_path, monkeypatch):
    # isolation/test_isolation.py runs the line with --isolate as it is.
    lines = blocks("README.md", "sh")[-1].replace("--isolate", "--copy")
    entry = {"id": "claude-acp", "version": "1.0.0", "distribution": {"npx": {"package": "claude"}}}
    (tmp_path / "catalog.json").write_text(json.dumps({"version": "1", "agents": [entry]}))
    with LoopbackServer(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        monkeypatch.setenv("CONTENOX_CATALOG_URL", f"{site.url}/catalog.json")
        assert sh(f"contenox agent remove claude\n{lines}").count(HELLO) == 2


def test_the_picture_shows_the_end_of_the_tutorial():
    texts = ElementTree.parse(ROOT / "docs/job.svg").iterfind(".//{*}text")
    drawn = comparable("".join(f"{text.text or ''}\n" for text in texts))
    assert drawn.startswith("$ contenox run")
    assert comparable("".join(blocks(TUTORIAL, "console"))).endswith(drawn), "run `just picture`"


def test_the_tutorial_shows_what_it_prints(reader):
    undone = "contenox job undo last && ! python3 -B test.py"
    two_jobs = "test $(contenox job list | grep -c is_leap) = 2"
    reader.follow(TUTORIAL, after=f"python3 -B test.py && {undone} && {two_jobs}")


def test_the_guide_to_many_repositories_shows_what_it_prints(reader):
    fixed = "for r in repos/*; do git -C $r switch -q fix-leap; python3 -B $r/test.py || exit; done"
    not_run_again = "test $(contenox job list | grep -c is_leap) = 2"
    after = f"{fixed} && {not_run_again} && grep -q 'year % 400' report.html"
    reader.follow("docs/guides/many-repositories.md", tutorial_setup(), after)


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
def test_the_guide_to_many_repositories_opens_pull_requests(repo, declare, sh, tmp_path):
    declare([does("echo new > a"), {"say": "Done."}])
    sh(f"git init -q --bare {tmp_path}/origin; git remote add origin {tmp_path}/origin")
    sh("git config user.name A; git config user.email a@example.com")
    sh("contenox batch --agent mock --allow edit --verify true --branch fix-leap go")
    [script] = blocks("docs/guides/many-repositories.md", "bash")
    opened = sh(f'gh() {{ echo "$@"; cat; }}\n{script}')
    assert opened.startswith("pr create --head fix-leap") and "**Verdict: passed**" in opened
    assert git(tmp_path / "origin", "show", "fix-leap:a") == "new\n"


def test_the_python_guide_shows_what_it_prints(reader):
    applied = "contenox job undo last && ! python3 -B test.py"
    reader.follow("docs/guides/python.md", tutorial_setup(), applied)


def test_the_guide_to_testing_shows_what_it_prints(reader):
    reader.follow(TESTING)
    checks = ElementTree.parse(reader.folder / "acp.xml").findall(".//testcase")
    assert f"runs {len(checks)} checks" in (ROOT / TESTING).read_text("utf-8")


def test_the_guide_to_testing_grades_a_client(sh, shell):
    [command] = blocks(TESTING, "text")
    command = command.replace("/absolute/path", '"$PWD"')
    sh(f"contenox agent add grader -- {command}contenox run grader hello")
    checks = json.loads((shell.workspace / "client.json").read_text())["checks"]
    assert f"client on {len(checks)} checks" in (ROOT / TESTING).read_text("utf-8")


def the_ci_guides_step():
    [step], _ = map(yaml.safe_load, blocks("docs/guides/ci.md", "yaml"))
    return step


def test_the_ci_guide_quotes_the_workflow():
    assert the_ci_guides_step() in yaml.safe_load(WORKFLOW.read_text())["jobs"]["patch"]["steps"]


def test_the_workflow_passes_actionlint(use_peer, shell):
    assert shell.run([*use_peer(ACTIONLINT), shutil.copy(WORKFLOW, shell.workspace)]).stdout == ""


@pytest.mark.parametrize("box", ["old bwrap, user"], indirect=True)
@pytest.mark.parametrize(("written", "code"), [("new", 0), ("wrong", 7)])
def test_the_ci_guides_step_saves_only_a_patch_that_passed(box, written, code):
    make_repository(box.workspace, {"a": "old\n", ".gitignore": ".venv\n"})
    pytest_stand_in = box.workspace / ".venv/bin/pytest"
    pytest_stand_in.parent.mkdir(parents=True)
    pytest_stand_in.write_text("#!/bin/sh\ngrep -q new a\n")
    pytest_stand_in.chmod(0o755)
    box.declare([does(f"echo {written} > a"), {"say": "Done."}], name="claude")

    variables = ["TASK=--fix it", f"RUNNER_TEMP={box.home}"]
    box.run(["env", *variables, "bash", "-ec", the_ci_guides_step()["run"]], expect=code)

    error = json.loads((box.home / "result.json").read_text())["error"]
    if code:
        assert (error["kind"], (box.home / "fix.patch").exists()) == ("verify_failed", False)
    else:
        git(box.workspace, "apply", str(box.home / "fix.patch"))
        assert (error, (box.workspace / "a").read_text()) == (None, "new\n")
