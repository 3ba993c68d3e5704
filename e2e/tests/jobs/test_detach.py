"""`--detach`, `job watch` and `job cancel`."""

import json
import os

import pytest

from agenthost import find_job, run_sync
from contenox_e2e.processes import argv_of, wait_until
from contenox_e2e.scripts import able, ask, does, tool

pytestmark = pytest.mark.slow

ECHO = {"say": "${prompt}"}
LOADS = able(loadSession=True) | {"session/load": []}
WORKS_ON = [{"say": "Half"}, {"wait_for": "cancel"}]


@pytest.fixture
def detach(contenox):
    def start(prompt="go", *options):
        return find_job(contenox("run", "mock", prompt, "--detach", *options).stdout.strip())

    return start


def test_watching_shows_what_run_would_have(repo, declare, detach, contenox):
    declare([ECHO, tool("edit"), ask("reject_once"), does("echo new > a"), {"say": "Done."}])
    options = ["--copy", "--verify", "false"]
    job = detach("go", *options)
    watched = contenox("job", "watch", job.id, expect=7)
    assert watched.stdout == "go\n\nDone.\n"
    assert all(
        text in watched.stderr for text in ("no profile", "denied: [edit]", "1 file changed")
    )
    *told, result = map(
        json.loads, contenox("job", "watch", job.id, "--ndjson", expect=7).stdout.splitlines()
    )
    *ran, own = map(
        json.loads,
        contenox("run", "mock", "go", "--ndjson", *options, expect=7).stdout.splitlines(),
    )
    assert told == [{"type": "job", "job_id": job.id}, *ran[1:]]
    assert result == own | {key: result[key] for key in ("job_id", "seconds", "changes")}


def test_a_conversations_jobs_run_in_order(declare, detach, contenox, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    wait = does(f"test ${{prompt}} != one || cat {gate}")
    declare([wait, ECHO], LOADS)
    jobs = [detach(prompt, "--session", "s") for prompt in ("one", "two", "three")]
    jobs.append(detach("four", "--continue"))
    assert [job.state for job in jobs[1:]] == ["queued"] * 3
    refused = contenox("run", "mock", "x", "--session", "s", expect=2).stderr
    assert f"in use by the job {jobs[0].id}" in refused
    assert "Cancelled" in contenox("job", "cancel", jobs[2].id).stdout
    gate.write_text("")
    assert contenox("job", "watch", jobs[3].id).stdout == "four\n"
    turns = json.loads(contenox("session", "show", "s", "--json").stdout)["turns"]
    assert [turn["reply"] for turn in turns] == ["one", "two", "four"]
    contenox("job", "watch", jobs[2].id, expect=130)
    assert "had ended: done" in contenox("job", "cancel", jobs[0].id).stdout


def test_a_foreground_job_can_be_watched_and_cancelled(declare, shell, contenox):
    declare(WORKS_ON, LOADS)
    with shell.popen(["contenox", "run", "mock", "go", "--no-stdin", "--session", "s"]) as job:
        assert job.stdout.read(4) == "Half"
        assert json.loads(contenox("session", "list", "--json").stdout)[0]["state"] == "running"
        with shell.popen(["contenox", "job", "watch", "last"]) as watcher:
            assert watcher.stdout.read(4) == "Half"
            contenox("job", "cancel", "last")
    assert (job.returncode, watcher.returncode) == (130, 130)


def test_a_watcher_that_does_not_read_slows_no_one(declare, detach, shell, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    declare([{"say": "Half"}, does(f"cat {gate}"), {"say": "word ", "repeat": 100_000}])
    job = detach()
    with shell.popen(["contenox", "job", "watch", job.id]) as watcher:
        assert watcher.stdout.read(4) == "Half"
        gate.write_text("")
        assert job.wait(120)
        assert watcher.stdout.read().count("word") == 100_000


def test_a_lost_job_is_exit_3_and_holds_up_no_later_one(
    declare, detach, shell, contenox, processes
):
    declare([does("test ${prompt} != one || { touch working; sleep 300; }"), ECHO], LOADS)
    first, second = detach("one", "--session", "s"), detach("two", "--session", "s")
    wait_until((shell.workspace / "working").exists)
    hosts = [each for each in processes.working() if "agenthost.jobs.detached" in argv_of(each)]
    min(hosts, key=lambda host: host.create_time()).kill()
    contenox("job", "watch", first.id, expect=3)
    assert contenox("job", "watch", second.id).stdout == "two\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--no-history"], "history"),
        (["--cwd", "missing"], "not a folder"),
        (["--session=-"], "name"),
    ],
)
def test_what_cannot_run_is_refused_and_gets_no_id(options, cause, declare, contenox):
    declare([ECHO])
    refused = contenox("run", "mock", "go", "--detach", *options, expect=2)
    assert (refused.stdout, cause in refused.stderr) == ("", True)


def test_from_python(declare, shell):
    declare(WORKS_ON)
    job = find_job(run_sync("mock", "go", cwd=shell.workspace, detach=True).job_id)
    assert not job.wait(0)
    job.cancel()
    assert job.wait(120) and job.as_json()["error"]["kind"] == "interrupted"
