"""What a job changed on disk: in place, in a copy, and what the policy makes of it."""

import json
import os
import shutil
from pathlib import Path

import pytest

from agenthost import find_job
from contenox_e2e import peers
from contenox_e2e.box import AS_ORDINARY_USER, path_with
from contenox_e2e.repositories import contents, git, make_repository
from contenox_e2e.scripts import able, ask, does, tool

FIXED = {"say": "Fixed."}
FIX = does("echo new > a")
CONTINUES = able(loadSession=True) | {"session/load": []}


def files_of(result):
    return {file["path"]: file["status"] for file in result["changes"]["files"]}


def test_an_agent_that_only_says_so_has_changed_nothing(repo, declare, contenox, run_json):
    declare([tool("edit"), ask("reject_once"), FIXED])
    assert "done, no file changed" in contenox("run", "mock", "go").stderr
    assert run_json("--strict", expect=6)["error"]["kind"] == "denied"


@pytest.mark.parametrize(
    ("ending", "code"), [(FIXED, 0), ({"exit": 9}, 3), ({"stop": "refusal"}, 5)], ids=str
)
def test_changes_are_reported_however_the_job_ends(ending, code, repo, declare, contenox, run_json):
    (repo / "a").write_text("uncommitted\n")
    git(repo, "stash", "store", git(repo, "stash", "create").strip())
    before = contents(repo)
    declare([does("echo half > ../a; echo c > c; echo x > built"), ending])
    result = run_json("--cwd", "app", expect=code)
    assert files_of(result) == {"a": "modified", "app/c": "added", "app/built": "added"}
    assert (result["cwd"], result["changes"]["applied"]) == (str(repo / "app"), True)
    patch = contenox("job", "diff", "last").stdout
    assert "-uncommitted\n+half\n" in patch
    assert patch == Path(result["changes"]["patch"]).read_text()
    assert "whatever you edited while the job ran" in contenox("job", "undo", "last").stderr
    assert contents(repo) == before | {"app/built": b"x\n"}


@pytest.mark.slow
def test_a_timeout_leaves_a_patch_too(repo, declare, run_json):
    declare([FIX, {"say": "Half."}, {"hang": True}])
    assert files_of(run_json("--idle-timeout", "3", expect=124)) == {"a": "modified"}


def test_our_own_outputs_are_no_changes(repo, declare, shell):
    line = (
        "export CONTENOX_HOME=$PWD/state; contenox agent add m -- mockpeer;"
        "contenox run m go --strict --record frames --ndjson > events 2>> a"
    )
    shell.run(["sh", "-ec", line])
    assert json.loads((repo / "events").read_text().splitlines()[-1])["changes"]["files"] == []


def test_a_copy_has_the_uncommitted_work_and_leaves_the_folder_alone(repo, declare, contenox):
    (repo / "a").write_text("uncommitted\n")
    (repo / "built").touch()
    before = contents(repo)
    in_its_own_folder = {"spawn": ["sh", "-c", "echo c > c"], "wait": True}
    declare([does("test ! -e ../built; cat ../a > b"), in_its_own_folder, FIXED])
    done = contenox("run", "mock", "go", "--copy", "--allow", "edit", cwd=repo / "app")
    job_id = find_job("last", repo).id
    assert f"job {job_id}: done, 2 files changed (+2 -1), not applied" in done.stderr
    assert f"contenox job apply {job_id}" in done.stderr
    assert contents(repo) == before
    assert list(Path(os.environ["CONTENOX_HOME"], "copies").iterdir()) == []
    contenox("job", "apply", job_id[:5], cwd=repo / "app")
    assert contents(repo) == before | {"app/b": b"uncommitted\n", "app/c": b"c\n"}


def test_nothing_leads_from_a_copy_back_to_the_folder(repo, declare, run_json, tmp_path):
    (bin_ := repo / "built/bin").mkdir(parents=True)
    (bin_ / "local-agent").write_text("#!/bin/sh\nexec mockpeer\n")
    (bin_ / "local-agent").chmod(0o755)
    seen = does(f'env > {tmp_path}/env; echo "$1" >> {tmp_path}/env')
    seen["spawn"].append("${params.prompt|json}")
    declare(
        [seen, FIXED], able(promptCapabilities={"embeddedContext": True}), command=["local-agent"]
    )
    env = {"PATH": f"{bin_}:{os.environ['PATH']}", "VIRTUAL_ENV": str(bin_.parent)}
    env |= {"PYTHONPATH": f"{repo}:src", "GIT_DIR": f"{repo}/.git", "PWD": str(repo)}
    run_json("--copy", "--file", "a", env=env)
    seen = (tmp_path / "env").read_text()
    assert "PYTHONPATH=src\n" in seen and "file://" in seen
    assert str(repo) not in seen


def test_a_patch_that_does_not_fit_is_kept(repo, declare, run_json, contenox):
    declare([FIX, does(f"echo c > c; echo mine > {repo}/a"), FIXED])
    result = run_json("--copy", "--apply", "--allow", "edit", expect=1)
    assert (result["error"]["kind"], result["changes"]["applied"]) == ("apply_failed", False)
    assert "'a'" in contenox("job", "apply", "last", expect=1).stderr
    assert ((repo / "a").read_text(), (repo / "c").exists()) == ("mine\n", False)
    git(repo, "checkout", "a")
    contenox("job", "apply", "last")
    assert (repo / "a").read_text() == "new\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--apply", "--copy"),
        ("--copy --add-dir ..", "one folder"),
        ("--copy --no-history", "would be lost"),
        ("--copy --session in-place", "the folder itself"),
        ("--retries 1", "--verify"),
        ("--verify true --retries -1", "0 or more"),
        ("--max-cost nan", "0 or more"),
        ("--verify=", "empty"),
    ],
)
def test_options_that_conflict_are_refused_before_the_start(
    options, cause, declare, run_json, tmp_path
):
    declare([FIXED], CONTINUES)
    if "in-place" in options:
        run_json("--session", "in-place")
        (tmp_path / "starts").unlink()
    result = run_json(*options.split(), expect=2)
    assert cause in result["error"]["message"]
    assert (result["job_id"], (tmp_path / "starts").exists()) == (None, False)


@pytest.mark.parametrize("option", ["--copy", "--verify=true"])
def test_a_far_agents_files_are_out_of_reach(option, repo, contenox, run_json):
    contenox("agent", "add", "mock", "--url", "ws://127.0.0.1:9")
    assert "another machine" in run_json(option, expect=2)["error"]["message"]


def test_a_refusal_names_force_as_the_way_on(repo, declare, contenox):
    (repo / "built").write_text("mine")
    declare([does("mv built moved"), FIXED])
    assert "deleted  built (not in the patch)" in contenox("run", "mock", "go").stderr
    assert "--force" in contenox("job", "undo", "last", expect=1).stderr
    assert (repo / "moved").read_text() == "mine"
    contenox("job", "undo", "last", "--force")
    assert not (repo / "moved").exists()


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs a user namespace, to be no root")
@pytest.mark.client_e2e
def test_a_folder_that_cannot_be_read_is_not_taken_for_empty(repo, declare, shell):
    shell.prefix = AS_ORDINARY_USER

    def changes(work, *options, expect=0):
        declare([does(work), FIXED])
        done = shell.contenox("run", "mock", "go", "--json", *options, expect=expect)
        return json.loads(done.stdout)["changes"]

    hidden = changes("echo new > app/b; chmod 0 app", "--copy", expect=1)["files"]
    assert hidden == [{"path": "app/", "status": "modified", "role": None, "kept": False}]
    (repo / "other").mkdir()
    (repo / "other/f").touch()
    for mode in (0, 0o644):
        (repo / "other").chmod(mode)
        assert changes("chmod 755 other")["files"] == []


def test_a_file_in_lfs_is_patched_as_its_content(shell, use_peer, declare, run_json, monkeypatch):
    [lfs] = use_peer(peers.GIT_LFS)
    monkeypatch.setenv("PATH", path_with(lfs, shell.workspace.parent / "bin", os.environ["PATH"]))
    git(project := shell.workspace, "init")
    git(project, "lfs", "install", "--local")
    make_repository(project, {".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "old\0"})
    assert git(project, "show", "HEAD:a.bin").startswith("version ")
    declare([does('test -z "$(git status -s)"; printf new >> a.bin'), FIXED])
    run_json("--copy", "--apply", "--allow", "edit", "--verify", "grep -q old.new a.bin -a")
    assert (project / "a.bin").read_text() == "old\0new"


def test_a_chat_in_a_copy_is_one_job(repo, declare, contenox):
    declare([[FIX, FIXED], [does("cp a c"), FIXED]])
    done = contenox("chat", "mock", "--copy", "--apply", "--allow", "edit", input="one\ntwo\n")
    assert (done.stdout, (repo / "c").read_text()) == ("Fixed.\nFixed.\n", "new\n")
    assert "2 files changed" in done.stderr
    assert "> two" in contenox("job", "show", "last").stdout
