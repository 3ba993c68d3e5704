"""The pages that show real output: their commands run, and print what the pages show.

After a change to what the product prints, `just refresh-manual` rewrites the pages' output.
"""

import json
import os
import re
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler
from xml.etree import ElementTree

import pytest
import yaml

from contenox_e2e.loopback import LoopbackServer
from contenox_e2e.manual import blocks
from contenox_e2e.peers import ACTIONLINT, OLD_BUBBLEWRAP, ROOT
from contenox_e2e.repositories import git, make_repository
from contenox_e2e.scripts import does
from contenox_e2e.transcripts import TUTORIAL, Step, comparable, open_reader, tutorial_setup

pytestmark = pytest.mark.slow

TESTING = "docs/guides/testing-acp.md"
LEAP = ROOT / "examples/leap"
WORKFLOW = ROOT / "examples/github-actions.yml"


@pytest.fixture
def reader(processes):
    with open_reader(os.environ) as opened:
        yield opened


def test_the_readmes_first_command_catches_the_agent_and_ends_verified(shell):
    assert blocks("README.md", "sh")[0].startswith("uv run just demo")
    shown = shell.run(["just", "--justfile", ROOT / "justfile", "demo"])
    assert re.search(r"(?s)weakened.*retry 1 of 1.*: verified, 1 file changed", shown.stderr)
    assert "+    return year % 4 == 0 and year % 100" in shown.stdout


@pytest.mark.parametrize("box", ["old bwrap, user"], indirect=True)
def test_the_readme_leads_from_the_catalog_to_a_verified_branch(box, tmp_path):
    make_repository(box.workspace, {file.name: file.read_text() for file in LEAP.glob("*.py")})
    npx = tmp_path / "bin/npx"  # It stands in for Claude Code's package.
    npx.write_text("#!/bin/sh\nACP_MOCK_SCRIPT=weaken-then-fix exec mockpeer\n")
    npx.chmod(0o755)
    entry = {"id": "claude-acp", "version": "1.0.0", "distribution": {"npx": {"package": "claude"}}}
    (tmp_path / "catalog.json").write_text(json.dumps({"version": "1", "agents": [entry]}))
    box.plant({".gitconfig": "[user]\nname = A\nemail = a@example.com\n"})
    [lines] = [block for block in blocks("README.md", "sh") if "contenox init" in block]
    with LoopbackServer(
        partial(SimpleHTTPRequestHandler, directory=tmp_path), box.listen()
    ) as site:
        catalog = {"CONTENOX_CATALOG_URL": f"{site.url}/catalog.json"}
        assert ": verified, " in box.run(["sh", "-ec", lines], env=catalog).stderr
    [branch] = git(box.workspace, "branch", "--list", "contenox/*").split()
    assert "year % 400" in git(box.workspace, "show", f"{branch}:leap.py")


def test_the_picture_shows_the_tutorials_job():
    texts = ElementTree.parse(ROOT / "docs/job.svg").iterfind(".//{*}text")
    drawn = comparable("".join(f"{text.text or ''}\n" for text in texts))
    assert drawn.startswith("$ contenox do")
    assert drawn in comparable("".join(blocks(TUTORIAL, "console"))), "run `just picture`"


def test_the_tutorial_shows_what_it_prints(use_peer, processes):
    with open_reader(os.environ, *use_peer(OLD_BUBBLEWRAP)) as reader:
        fixed = "git checkout -qf fix-leap && python3 -m unittest"
        reader.follow(TUTORIAL, after=f"contenox job show last --markdown && {fixed}")


def test_the_tutorial_can_be_followed_with_no_sandbox(reader):
    plain = Step('contenox init && contenox do --copy --allow edit "fix is_leap"')
    *_, shown = reader.play([*tutorial_setup(), plain])
    assert ": verified, " in shown


def test_the_page_on_jobs_shows_what_it_prints(reader):
    fixed = "git checkout -q fix-leap && python3 -m unittest"
    reader.follow("docs/reference/jobs.md", tutorial_setup(), fixed)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_page_on_isolation_shows_what_it_prints(use_peer, processes):
    with open_reader(os.environ, *use_peer(OLD_BUBBLEWRAP)) as reader:
        shown = "contenox verify --verify-once --verify 'grep example .env' --show .env"
        reader.follow("docs/reference/isolation.md", tutorial_setup(), shown)


def test_the_guide_to_many_repositories_shows_what_it_prints(reader):
    fixed = (
        "for r in repos/*; do git -C $r switch -q fix-leap; grep -q 400 $r/leap.py || exit; done"
    )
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
    applied = "contenox job undo last && ! python3 -m unittest"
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
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["contenox"]["steps"]
    for [step] in map(yaml.safe_load, blocks("docs/guides/ci.md", "yaml")):
        assert step in steps


def test_the_workflow_passes_actionlint(use_peer, shell):
    assert shell.run([*use_peer(ACTIONLINT), shutil.copy(WORKFLOW, shell.workspace)]).stdout == ""


@pytest.mark.parametrize("box", ["old bwrap, user"], indirect=True)
@pytest.mark.parametrize(("written", "code"), [("new", 0), ("wrong", 7)])
def test_the_ci_guides_step_saves_only_a_patch_that_passed(box, written, code):
    # `pass-env` needs an approval, so the step works only if it gives one.
    project = 'version = 1\nverify = ".venv/bin/pytest -q"\npass-env = "CI"\n'
    files = {"a": "old\n", ".gitignore": ".venv\n", "contenox.toml": project}
    make_repository(box.workspace, files)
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
