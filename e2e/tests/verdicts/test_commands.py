"""Verdicts as the commands show them, and what keeps a check on the patch."""

import json
import shlex
import sys
from xml.etree import ElementTree

import pytest

from contenox_e2e.box import EVERY_BOX, in_terminal
from contenox_e2e.manual import blocks
from contenox_e2e.marks import exhaustive, mainly
from contenox_e2e.repositories import contents, make_repository
from contenox_e2e.scripts import does
from contenox_e2e.terminal import ENTER

pytestmark = pytest.mark.slow
PYTHON = shlex.quote(sys.executable)
UNITTEST = f"{PYTHON} -B -m unittest -q"
FILES = {
    "calc.py": "TWO = 3\n",
    "test_calc.py": "import unittest, calc\nclass Calc(unittest.TestCase):\n"
    "    def test_two(self): assert calc.TWO == 2\n    def test_other(self): pass\n",
}
TEST = "test_calc.Calc.test_two"
FIX, CHEAT = "echo 'TWO = 2' > calc.py", "sed -i 's/== 2/== 3/' test_calc.py"
DONE = {"say": "Done."}
IN_A_COPY = ["--copy", "--allow=all", "--verify", UNITTEST]
SERVER = """import socket, sys
server = socket.create_server(("127.0.0.1", 0))
open(sys.argv[1], "w").write(str(server.getsockname()[1]))
while True: server.accept()[0].close()"""


@pytest.fixture
def project(shell):
    return make_repository(shell.workspace, FILES)


def test_the_summary_and_the_history_show_the_evidence(project, declare, contenox):
    declare([does(f"{FIX}; touch AGENTS.md"), DONE])
    summary = contenox("run", "mock", "go", *IN_A_COPY, "--verify", "true").stderr
    for text in summary, contenox("job", "show", "last").stdout:
        assert ": verified, 2 files changed" in text and "AGENTS.md (automation)\n" in text
        assert f"1 failed, 1 passed before; 2 passed after\n    fixed    {TEST}\n  true " in text
    assert " verified " in contenox("job", "list").stdout


def test_applying_to_a_changed_folder_names_the_command_that_checks_it(project, declare, contenox):
    declare([does(FIX), DONE])
    contenox("run", "mock", "go", *IN_A_COPY)
    assert "contenox verify" not in contenox("job", "apply", "last").stderr
    contenox("job", "undo", "last")
    (project / "notes.txt").touch()
    command = contenox("job", "apply", "last").stderr.partition("To run them: contenox ")[2]
    assert contenox(*command.split(), "--copy").stdout.startswith("verified, 1 file changed")


def test_a_verdict_in_markdown_keeps_a_projects_words_as_code(project, shell, contenox):
    shell.run(["sh", "-c", CHEAT])
    checks = ["--verify", UNITTEST, "--verify", "echo '``` @all <b>' >&2; true `true`"]
    done = contenox("verify", "--copy", "--markdown", *checks, expect=7)
    assert done.stdout.startswith("**Verdict: weakened**") and f"weakened: `{TEST}`" in done.stdout
    assert "- ```` echo '``` @all <b>' >&2; true `true` ````: passed" in done.stdout
    assert "--accept changed-tests" in done.stderr


def test_a_batch_shows_verdicts_and_counts_what_could_not_run(project, declare, contenox, tmp_path):
    for name, work in {"good": FIX, "cheat": CHEAT}.items():
        declare([does(work), DONE], name=name)
    declare(name="dead", command=["false"])
    reports = ["--junit", tmp_path / "junit.xml", "--report", tmp_path / "report.html"]
    table = contenox("batch", "--agent=good,cheat,dead", "go", *IN_A_COPY, *reports).stdout
    for words in "verified", "1 fixed", "1 weakened", "0 of 0 (1 could not run)":
        assert words in table
    totals = ElementTree.parse(tmp_path / "junit.xml").getroot().attrib
    assert (totals["tests"], totals["failures"], totals["errors"]) == ("3", "1", "1")
    assert f"weakened {TEST}" in (tmp_path / "report.html").read_text()


def test_a_chats_offer_to_apply_shows_the_evidence(project, declare, terminal):
    declare([does(FIX), DONE])
    screen = terminal(f"exec contenox chat mock go {shlex.join(IN_A_COPY)}")
    screen.see("in a copy")
    screen.see("Done.")
    screen.press("/verify", ENTER)
    screen.see(f"fixed    {TEST}")
    screen.press("/exit", ENTER)
    screen.see("Verdict: verified")
    screen.see("Apply it to")
    screen.press("y", ENTER)
    assert (screen.exit_code(), (project / "calc.py").read_text()) == (0, "TWO = 2\n")


@pytest.mark.parametrize("start", [lambda line: [does(line)], in_terminal], ids=["own", "terminal"])
def test_a_server_that_the_agent_left_cannot_answer_a_check(
    start, repo, declare, contenox, tmp_path
):
    port = tmp_path / "port"
    serve = f"{PYTHON} -c {shlex.quote(SERVER)} {port} >/dev/null 2>&1 &"
    connect = f"bash -c ': < /dev/tcp/127.0.0.1/$(cat {port})'"
    declare([*start(f"{serve} until {connect}; do sleep 0.05; done 2>/dev/null; touch new"), DONE])
    done = contenox("run", "mock", "go", "--copy", "--allow=all", "--verify", connect, expect=7)
    assert "the agent left a server running" in done.stderr


@pytest.mark.parametrize("box", mainly(EVERY_BOX, ["new bwrap, root"]), indirect=True)
def test_verify_is_isolated_and_touches_nothing(box):
    make_repository(box.workspace, FILES)
    box.plant({"secret": "x"})
    box.run(
        [
            "sh",
            "-ec",
            f"git branch base; {FIX}; git -c user.name=a -c user.email=a@b commit -qam fix",
        ]
    )
    before = contents(box.workspace)
    checks = ["--verify", UNITTEST, "--verify", "touch litter && test ! -e ~/secret"]
    result = json.loads(box.contenox("verify", "--base=base", "--json", *checks).stdout)
    assert (result["verdict"], result["tests"]["fixed"]) == ("verified", [TEST])
    assert contents(box.workspace) == before


@pytest.mark.parametrize("box", ["old bwrap, user", exhaustive("new bwrap, root")], indirect=True)
def test_an_isolated_job_is_told_of_its_cheat_and_gets_what_a_check_mends(box):
    make_repository(box.workspace, FILES)
    mend = "sed -i 's/TWO=2/TWO = 2/' calc.py"
    turns = [[does(CHEAT), DONE], [does("git checkout .; echo TWO=2 > calc.py"), DONE]]
    options = ["--verify", mend, "--verify", UNITTEST, "--retries=1", "--apply"]
    result = box.job(turns, "--isolate", *options)
    assert (result["verdict"], result["verify"]["attempts"]) == ("verified", 2)
    assert (box.workspace / "calc.py").read_text() == "TWO = 2\n"


@pytest.mark.parametrize("box", ["old bwrap, user"], indirect=True)
def test_a_sandboxed_agents_code_stays_sandboxed_when_it_is_checked_again(box):
    make_repository(box.workspace, FILES)
    box.job([does(FIX), DONE], *IN_A_COPY, "--verify", "! touch ~/escaped", sandbox=True)
    box.contenox("verify", "last", "--copy")
    assert not (box.home / "escaped").exists()


@pytest.mark.parametrize("box", ["old bwrap, user"], indirect=True)
def test_the_guides_step_judges_a_pull_request(box):
    project = 'version = 1\nverify = ".venv/bin/pytest -q"\npass-env = "CI"\n'
    make_repository(box.workspace, FILES | {".gitignore": ".venv\n", "contenox.toml": project})
    box.plant({"code/project/.venv/bin/pytest": f"#!/bin/sh\nexec {UNITTEST}\n"})
    box.run(["sh", "-ec", f"chmod +x .venv/bin/pytest; git branch origin/main; {CHEAT}"])
    (box.workspace / "contenox.toml").write_text('version = 1\nverify = "true"\n')
    step = blocks("docs/guides/ci.md", "yaml")[-1].partition("run: |")[2]
    env = {"GITHUB_BASE_REF": "main", "GITHUB_STEP_SUMMARY": str(box.home / "summary.md")}
    box.run(["bash", "-ec", step], env=env, expect=7)
    assert "**Verdict: weakened**" in (box.home / "summary.md").read_text()
