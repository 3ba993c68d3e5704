"""The record of each job, and what is left when its process is killed."""

import json
import os
import signal
import stat
import sys
from pathlib import Path

import pytest

from agenthost import BadRequest, find_job, list_jobs
from agenthost.patches import snapshots
from contenox_e2e.repositories import contents
from contenox_e2e.scripts import able, ask, call, does, tool, tool_ends

DONE = {"say": "Done."}
FIX = does("echo new > a")
SECRET = "sk-0123456789abcdef"
# Runs `contenox`, which is killed just before it moves its nth file into a folder.
KILLED_WHILE_APPLYING = """
import os, sys
from contenoxcli.main import main

left = int(sys.argv[1])

def count(event, args):
    global left
    if event == "os.rename" and str(args[0]).endswith(".new") and (left := left - 1) == 0:
        os.kill(os.getpid(), 9)

sys.addaudithook(count)
main(sys.argv[2:])
"""


@pytest.fixture
def state():
    return Path(os.environ["CONTENOX_HOME"])


@pytest.fixture
def shown(contenox):
    return lambda job_id="last": json.loads(contenox("job", "show", job_id, "--json").stdout)


@pytest.fixture
def until_it_says(shell):
    """Starts a job, and gives its process once the agent has said `Half`."""

    def start(*options):
        process = shell.popen(["contenox", "run", "mock", "go", "--no-stdin", *options])
        assert process.stdout.read(4) == "Half"
        return process

    return start


def test_the_record_holds_the_result(repo, declare, run_json, shown, contenox):
    said = [{"say": word} for word in ("I ", "will.\n")]
    declare([*said, tool("edit"), ask("reject_once"), tool_ends(), FIX, {"think": "Hm."}, DONE])
    result = run_json("--verify", "false", "--max-steps", "9", expect=7)
    saved = shown(result["job_id"][:4])
    assert {key: saved[key] for key in result} == result
    assert (saved["state"], saved["prompt"], saved["options"]["max_steps"]) == ("done", "go", 9)
    kinds = [event["type"] for event in find_job(result["job_id"]).events()]
    assert [kind for kind in kinds if kind not in ("update", "notice")] == [
        "session",
        "prompt",
        "permission",
        "verify",
    ]
    assert "[edit] Try edit (denied)" in contenox("job", "show", "last").stdout
    assert "failed (verify_failed)  1 file (+1 -1)" in contenox("job", "list").stdout
    [listed] = json.loads(contenox("job", "list", "--json").stdout)
    assert listed["changes"] == result["changes"]


def test_a_streamed_reply_is_recorded_too(declare, contenox, shown):
    declare([{"say": "word ", "repeat": 5000}])
    assert contenox("run", "mock", "go").stdout == shown()["text"] + "\n" == "word " * 5000 + "\n"


def test_a_session_tells_a_denied_call_from_a_completed_one(declare, contenox):
    steps = [tool("read", "r"), tool_ends("r"), tool("edit"), ask("reject_once"), tool_ends()]
    declare(steps, able(loadSession=True))
    contenox("run", "mock", "go", "--session", "s")
    transcript = contenox("session", "show", "s").stdout
    assert "Try read (completed)" in transcript and "Try edit (denied)" in transcript


def test_last_is_this_folders_latest(repo, declare, run_json, shown, contenox, tmp_path):
    declare([DONE])
    (other := tmp_path / "other").mkdir()
    assert "job list" in contenox("job", "show", "last", expect=2).stderr
    here, there = run_json("--cwd", "app")["job_id"], run_json("--cwd", other)["job_id"]
    run_json("--record", "no/such/folder", expect=2)
    assert (shown()["job_id"], find_job("last", other).id) == (here, there)
    assert [job.id for job in list_jobs()] == [there, here]
    assert "no patch" in contenox("job", "diff", there, expect=2).stderr
    for wrong in ("", "*", "../jobs", "f" * 13):
        assert "no job" in contenox("job", "show", wrong, expect=2).stderr


def test_a_record_is_private_and_masked_but_for_its_patch(repo, declare, contenox, state):
    # The pauses split the secret between two writes of the log.
    halves = [{"say": f"It is {SECRET[:9]}"}, {"sleep": 0.1}, {"say": f"{SECRET[9:]}."}]
    declare([does("echo $API_KEY > a"), tool("read", rawInput={"key": SECRET}), *halves])
    check = f"cat a; false {SECRET}"
    contenox("run", "mock", SECRET, "--verify", check, env={"API_KEY": SECRET}, expect=7)
    job = find_job("last", repo)
    assert job.as_json()["text"] == "It is ***."
    holders = [name for name, data in contents(state).items() if SECRET[3:9].encode() in data]
    assert holders == [f"jobs/{job.id}/patch"]
    for path in (state / "jobs", *(state / "jobs").rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_a_damaged_record_is_named_and_can_be_removed(declare, run_json, contenox, state):
    declare([DONE])
    damaged = run_json()["job_id"]
    (state / "jobs" / damaged / "job.json").write_text("{")
    whole = run_json()["job_id"]
    listing = contenox("job", "list")
    assert whole in listing.stdout and f"job remove {damaged}" in listing.stderr
    contenox("job", "remove", damaged)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGQUIT])
@pytest.mark.parametrize("where", [[], ["--copy"]], ids=["in place", "copy"])
def test_a_job_whose_process_died_is_lost_and_leaves_nothing_running(
    ending, where, repo, declare, until_it_says, contenox, shown, processes, state
):
    children = [{"spawn": ["sleep", "300"], "new_session": True, "orphan": True}]
    children += [call("terminal/create", {"command": "trap '' TERM HUP; sleep 300"})]
    declare([FIX, *children, tool("read"), {"say": "Half"}, {"hang": True}])
    with until_it_says("--allow", "all", *where) as process:
        assert shown()["state"] == "running"
        with pytest.raises(BadRequest, match="still running"):
            find_job("last", repo).remove()
        process.send_signal(ending)
    processes.assert_none_left(grace=20)
    (repo / "later").write_text("The user's own.")
    declare([DONE])
    told = contenox("run", "mock", "go").stderr
    job = shown(list_jobs()[1].id)
    assert (job["state"], job["text"], job["tool_calls"][0]["title"]) == (
        "lost",
        "Half",
        "Try read",
    )
    verb = "apply" if where else "undo"
    assert f"contenox job {'diff' if where else verb} {job['job_id']}" in told
    contenox("job", verb, job["job_id"])
    assert (repo / "a").read_text() == ("new\n" if where else "old\n")
    assert ((repo / "later").exists(), list(state.glob("copies/*"))) == (True, [])


@pytest.mark.slow
def test_a_copy_stays_if_no_patch_can_be_made(
    repo, declare, until_it_says, contenox, monkeypatch, state
):
    monkeypatch.setattr(snapshots, "MAX_UNTRACKED_FILES", 0)
    declare([does("echo work > new"), {"say": "Half"}, {"hang": True}])
    with until_it_says("--copy") as process:
        process.kill()
    assert "its work is in" in contenox("job", "list").stderr
    declare([does("echo work > new"), DONE])
    assert "the work is in" in contenox("run", "mock", "go", "--copy", expect=1).stderr
    declare([DONE])
    contenox("run", "mock", "go", env={"CONTENOX_HISTORY_BYTES": "1"})
    assert len(list(state.glob("copies/*/work/*/new"))) == 2


def test_a_cancelled_job_has_its_result(repo, declare, until_it_says, shown):
    declare([FIX, {"say": "Half"}, {"wait_for": "cancel"}])
    with until_it_says() as process:
        process.send_signal(signal.SIGINT)
    job = shown()
    assert (job["error"]["kind"], len(job["changes"]["files"])) == ("interrupted", 1)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 150, 301])
@pytest.mark.parametrize("cure", ["undo", "apply"])
def test_a_kill_in_the_middle_of_an_apply_names_the_cure(
    count, cure, repo, declare, shell, contenox
):
    declare([does("for n in $(seq 300); do echo $n > f$n; done; echo new > a"), DONE])
    before = contents(repo)
    after = before | {f"f{n}": b"%d\n" % n for n in range(1, 301)} | {"a": b"new\n"}
    job = ["run", "mock", "go", "--allow", "edit", "--copy", "--apply", "--verify", "true"]
    shell.run([sys.executable, "-c", KILLED_WHILE_APPLYING, str(count), *job], expect=-9)
    assert contents(repo) not in (before, after)
    assert f"contenox job {cure}" in contenox("job", "list").stderr
    contenox("job", cure, "last")
    assert contents(repo) == (before if cure == "undo" else after)
