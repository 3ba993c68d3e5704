"""The record of each job, and what is left when its process is killed."""

import json
import os
import random
import shutil
import signal
import sqlite3
import stat
import time
from contextlib import closing
from pathlib import Path

import pytest

from agenthost import BadRequest, find_job, list_jobs, run_sync
from agenthost.history import event_log, history
from agenthost.patches import snapshots
from contenox_e2e.repositories import contents
from contenox_e2e.scripts import able, ask, call, does, tool, tool_ends

DONE = {"say": "Done."}
FIX = does("echo new > a")
SECRET = "sk-0123456789abcdef"
SAMPLE = Path(__file__).parent / "samples/job-v1"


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


def test_removing_a_folders_last_job_leaves_none_of_its_files(
    repo, declare, run_json, contenox, state
):
    (repo / "a").write_text("uncommitted")
    declare([FIX, DONE])
    contenox("job", "remove", run_json()["job_id"], run_json()["job_id"], "last")
    assert [name for name in contents(state) if not name.startswith("locks/")] == ["contenox.db"]


def test_with_no_history_nothing_is_kept_but_a_patch_that_would_be_lost(
    repo, declare, run_json, state
):
    declare([does("date +%N > a"), DONE])
    for where in ([], ["--copy", "--apply"]):
        result = run_json("--no-history", "--allow", "edit", *where)
        assert (result["job_id"], result["changes"]["patch"]) == (None, None)
        assert result["changes"]["files"] and result["changes"]["applied"]
    assert [name for name in contents(state) if not name.startswith("locks/")] == ["contenox.db"]
    job = find_job(run_json("--no-history", "--copy", "--apply", expect=6)["job_id"])
    assert (job.prompt, job.as_json()["text"], job.apply()) == ("", "", True)


def test_a_record_that_cannot_be_written_is_a_warning(repo, declare, contenox, state):
    declare([FIX, DONE])
    (state / "jobs").touch()
    done = contenox("run", "mock", "go", "--json")
    assert "not recorded" in done.stderr
    assert json.loads(done.stdout)["changes"]["files"] == [{"path": "a", "status": "modified"}]
    assert "no place for a copy" in contenox("run", "mock", "go", "--copy", expect=2).stderr


def test_events_past_the_limit_are_a_warning(declare, contenox, monkeypatch):
    monkeypatch.setattr(event_log, "MAX_LOG_BYTES", 500)
    declare([{"say": "word ", "repeat": 500}])
    done = contenox("run", "mock", "go")
    assert (done.stdout.count("word"), done.stderr.count("not recorded")) == (500, 1)


def test_pruning_spares_a_recent_patch_that_is_not_applied(repo, declare, run_json, monkeypatch):
    declare([does("date +%N > a"), DONE])
    waiting, *_ = [run_json(*options)["job_id"] for options in (["--copy"], [], [])]
    monkeypatch.setenv("CONTENOX_HISTORY_BYTES", "1")
    newest = run_json()["job_id"]
    assert [job.id for job in list_jobs()] == [newest, waiting]
    monkeypatch.setattr(history, "UNAPPLIED_SECONDS", 0)
    assert [run_json()["job_id"]] == [job.id for job in list_jobs()]


def test_a_damaged_record_is_named_and_can_be_removed(declare, run_json, contenox, state):
    declare([DONE])
    damaged = run_json()["job_id"]
    (state / "jobs" / damaged / "job.json").write_text("{")
    whole = run_json()["job_id"]
    listing = contenox("job", "list")
    assert whole in listing.stdout and f"job remove {damaged}" in listing.stderr
    contenox("job", "remove", damaged)


def test_the_first_format_opens(shell, contenox, shown, state):
    contenox("job", "list")
    record = shutil.copytree(SAMPLE, state / "jobs/0123456789ab")
    facts = (record / "job.json").read_text().replace("/project", str(shell.workspace))
    (record / "job.json").write_text(facts)
    with closing(sqlite3.connect(state / "contenox.db")) as database, database:
        database.execute("INSERT INTO jobs VALUES (1, '0123456789ab', x'', 1)")
    job = shown("0123")
    assert (job["text"], job["verify"]["exit_code"], job["state"]) == ("Fixed.", 0, "done")
    (shell.workspace / "a").write_text("old\n")
    contenox("job", "apply", "0123")
    assert (shell.workspace / "a").read_text() == "new\n"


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
def test_a_kill_at_any_moment_leaves_the_folder_whole_or_names_the_cure(
    repo, declare, shell, contenox, processes
):
    declare([does("for n in $(seq 300); do echo $n > f$n; done; echo new > a"), DONE])
    before, chance = contents(repo), random.Random(15)
    whole = run_sync("mock", "go", cwd=repo, copy=True, apply=True, allow="edit", verify="true")
    after = contents(repo)
    contenox("job", "undo", "last")
    for where in [["--copy", "--apply", "--verify", "true"]] * 16 + [[]] * 8:
        command = ["contenox", "run", "mock", "go", "--no-stdin", "--allow", "edit", *where]
        with shell.popen(command) as process:
            time.sleep(chance.uniform(0.2, 0.6 + whole.seconds))  # This picks the moment.
            process.kill()
        processes.assert_none_left(grace=20)
        told, now = contenox("job", "list").stderr, contents(repo)
        assert now in (before, after) or "contenox job undo" in told
        if now != before:
            contenox("job", "undo", "last")
        assert contents(repo) == before
