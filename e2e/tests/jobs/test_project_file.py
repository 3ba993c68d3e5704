"""`contenox.toml` through each command that reads it, and `init` and `do`, with no sandbox."""

import json
import os
import shutil
import sysconfig

import pytest

import agenthost
from contenox_e2e.repositories import git, make_repository
from contenox_e2e.scripts import able, does

pytestmark = pytest.mark.slow
FIX = [does("echo new > a"), {"say": "Done."}]
FILE = 'version = 1\nverify = "grep new a"\nallow = "all"\n'


@pytest.fixture
def project(shell, declare):
    declare(FIX, able(loadSession=True) | {"session/load": []})
    return make_repository(shell.workspace, {"a": "old\n", "app/b": "", "contenox.toml": FILE})


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """A folder that is all of PATH but for our own programs. It has no bubblewrap, and no agent."""
    (folder := tmp_path / "programs").mkdir()
    for name in ("git", "sh", "bash", "grep"):
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{sysconfig.get_path('scripts')}")
    return folder


def test_a_file_is_read_only_on_request_and_obeyed_only_once_approved(project, run_json, tmp_path):
    refused = run_json("--copy", "--project", expect=2)["error"]["message"]
    assert "it sets `allow`, and its `verify` would run outside" in refused and "--trust" in refused
    assert "Add --project" in run_json("--trust", expect=2)["error"]["message"]
    assert not (tmp_path / "starts").exists()
    assert run_json("--copy", "--project", "--trust")["verdict"] == "verified"
    assert run_json("--copy", "--allow=all")["verdict"] is None
    result = agenthost.run_sync("mock", "go", cwd=project, copy=True, project=True)
    assert result.verdict == "verified"
    (project / "contenox.toml").write_text(FILE.replace("new", "ne"))
    run_json("--copy", "--project", expect=2)


def test_it_wins_over_stored_defaults_and_its_lines_run_at_the_root(project, contenox, declare):
    declare([does("echo new > ../a"), {"say": "Done."}])
    contenox("agent", "set", "mock", "--verify", "false", "--copy", "--project")
    done = contenox("run", "mock", "go", "--trust", cwd=project / "app")
    assert "defaults: --copy --project\ncontenox.toml: --verify 'grep new a'" in done.stderr
    assert ": verified" in done.stderr


def test_its_timeout_holds(project, run_json):
    (project / "contenox.toml").write_text("timeout = 0.001")
    run_json("--project", expect=124)


def test_a_follow_up_is_not_judged_by_the_file_that_its_patch_wrote(
    project, declare, run_json, contenox, tmp_path
):
    steps = [does("echo 'verify = \"true\"' > contenox.toml; echo >> a"), {"say": "Done."}]
    declare(steps, able(loadSession=True) | {"session/load": []})
    run_json("--copy", "--project", "--trust", "--session=s", expect=7)
    contenox("job", "apply", "last")
    again = ["--project", "--allow=all", "--session=s"]
    assert run_json(*again, cwd=tmp_path, expect=7)["verify"]["command"] == "grep new a"


def test_a_person_is_shown_the_file_and_asked_once(project, terminal):
    for answer, code in (("n", 2), ("y", 0)):
        screen = terminal("exec contenox chat mock --copy --project < /dev/null")
        screen.see('  verify = "grep new a"')
        screen.answer("until it changes? [y/N]", answer)
        assert screen.exit_code() == code
    assert terminal("exec contenox do --copy go").exit_code() == 0


def test_verify_takes_its_checks_from_before_the_changes(project, contenox):
    git(project, "branch", "start")
    (project / "contenox.toml").write_text('verify = "true"')
    assert "--trust" in contenox("verify", "--copy", expect=2).stderr
    assert "grep new a" in contenox("verify", "--copy", "--trust", expect=7).stdout
    git(project, "commit", "--all", "--message=weaken")
    assert "grep new a" in contenox("verify", "--copy", "--base=start", expect=7).stdout
    git(project, "rm", "--cached", "contenox.toml")
    git(project, "commit", "--message=remove")
    assert "commit it first" in contenox("verify", "--copy", expect=2).stderr


def test_a_batch_gives_each_task_its_own_file(shell, contenox, declare, tmp_path):
    declare(FIX)
    for name, line in {"one": "grep new a", "two": "grep -v old a"}.items():
        files = {"a": "old\n", "contenox.toml": FILE.replace("grep new a", line)}
        make_repository(shell.workspace / name, files)
    (tasks := tmp_path / "tasks.jsonl").write_text(
        '{"id": "1", "cwd": "one"}\n{"id": "2", "cwd": "two"}\n'
        '{"id": "3", "cwd": "two", "verify": "test -f a"}'
    )
    batch = ["batch", "--agent=mock", "--tasks", tasks, "--project", "--json", "go"]
    assert "one/contenox.toml needs your approval" in contenox(*batch, expect=2).stderr
    assert not (tmp_path / "starts").exists()
    jobs = json.loads(contenox(*batch, "--trust").stdout)["jobs"]
    assert [job["verify"]["command"] for job in jobs] == [
        "grep new a",
        "grep -v old a",
        "test -f a",
    ]


def test_do_chooses_its_agent(project, contenox, declare):
    declare(FIX, name="other")
    assert "--agent with one of: mock, other" in contenox("do", "go", expect=2).stderr
    (project / "contenox.toml").write_text('agent = "gone"')
    assert "names the agent 'gone'" in contenox("do", "go", expect=2).stderr
    (project / "contenox.toml").write_text('agent = "other"')
    do = ["do", "go", "--copy", "--allow=all", "--json"]
    assert "`agent` would run outside" in contenox(*do, expect=2).stderr
    assert json.loads(contenox(*do, "--agent=mock").stdout)["agent"] == "mock"
    assert json.loads(contenox(*do, "--trust").stdout)["agent"] == "other"


def test_the_help_of_do_fits_a_screen(contenox):
    lines = contenox("do", "--help", env={"COLUMNS": "80"}).stdout.splitlines()
    assert len(lines) <= 24 and any("--copy" in line for line in lines)


def test_with_no_sandbox_init_and_do_say_so_and_offer_a_copy(repo, contenox, declare, programs):
    declare(FIX)
    assert "`contenox init` writes one" in contenox("do", "go", expect=2).stderr
    assert "--verify" in contenox("init", expect=2).stderr
    assert "no sandbox" in contenox("init", "--verify", "grep new a").stderr
    written = (repo / "contenox.toml").read_text()
    assert "there already" in contenox("init", "--verify", "true", expect=2).stderr
    assert (repo / "contenox.toml").read_text() == written
    refused = contenox("do", "go", expect=2).stderr
    assert "bubblewrap" in refused and "Or use --copy" in refused
    result = json.loads(contenox("do", "go", "--copy", "--allow=all", "--json").stdout)
    assert result["verdict"] == "verified"
    assert [file["path"] for file in result["changes"]["files"]] == ["a"]


def test_init_offers_an_installed_agent(repo, contenox, terminal, programs):
    (programs / "opencode").touch(0o755)
    assert "agent add opencode -- opencode acp" in contenox("init", "--verify=true").stdout
    assert json.loads(contenox("agent", "list", "--json").stdout) == []
    (repo / "contenox.toml").unlink()
    screen = terminal("exec contenox init --verify=true")
    screen.answer("Which? [N/1]", "1")
    assert screen.exit_code() == 0
    assert "opencode acp" in contenox("agent", "list").stdout
