"""`contenox batch --scheduler`, with a real Dask cluster that has no way out."""

import json
import re
import signal

import pytest

import agenthost
from agenthost.toolkit import record_of
from contenox_e2e.cluster import ADDRESS, open_cluster
from contenox_e2e.processes import argv_of, wait_until
from contenox_e2e.repositories import make_repository
from contenox_e2e.scripts import ask, does, tool

pytestmark = pytest.mark.client_e2e

BATCH = [
    "contenox",
    "batch",
    "go",
    "--agent",
    "mock",
    "--scheduler",
    ADDRESS,
    "--json",
    "--no-stdin",
]
SAY = {"say": "Done."}


@pytest.fixture
def cluster(tmp_path, shell):
    with open_cluster(tmp_path, shell.workspace) as opened:
        yield opened


def declare_on(workers, *turn):
    for worker in workers:
        (script := worker.shell.workspace / "script.json").write_text(
            json.dumps({"version": 1, "turn": turn})
        )
        settings = ["--env", f"ACP_MOCK_SCRIPT={script}", "--env", "API_KEY=the-workers-own-key"]
        worker.shell.contenox("agent", "add", "mock", "--replace", *settings, "--", "mockpeer")


def sleepers(processes):
    return [each for each in processes.running() if argv_of(each) == ["sleep", "600"]]


def test_a_batch_finishes_although_a_worker_is_killed(
    cluster, shell, contenox, tmp_path, processes
):
    repos = [make_repository(shell.workspace / name, {"a": f"{name}\n"}) for name in "pqrs"]
    for repo in repos:
        (repo / "uncommitted").write_text("mine\n")
    doomed, survivor = cluster.workers
    work = does('cat uncommitted >> a; echo "$WORKER" > by')
    declare_on([doomed], does(f"touch {tmp_path}/busy; sleep 600"))
    declare_on([survivor], does(f"until [ -e {tmp_path}/busy ]; do sleep 0.02; done"), work, SAY)
    options = ["--each", "*", "--allow", "edit", "--verify", "grep -q mine a"]
    with cluster.client.started([*BATCH, *options]) as running:
        wait_until((tmp_path / "busy").exists)
        doomed.process.kill()
        printed, log = running.communicate()
    assert running.returncode == 0, log
    wait_until(lambda: not sleepers(processes))
    for repo, job in zip(repos, json.loads(printed)["jobs"], strict=True):
        assert (job["text"], job["cwd"], job["verify"]["exit_code"]) == ("Done.", str(repo), 0)
        assert not (repo / "by").exists()
        contenox("job", "apply", job["job_id"])
        assert (repo / "a").read_text() == f"{repo.name}\nmine\n"
        assert (repo / "by").read_text() == "worker-1\n"
    assert survivor.shell.contenox("job", "list", "--json").stdout.strip() == "[]"


def test_a_job_is_the_same_on_a_worker(cluster, repo, tmp_path, contenox):
    (policy := tmp_path / "policy.toml").write_text(
        f'version = 2\nallow = ["edit"]\n[[rules]]\ndecision = "deny"\npaths = ["{repo}/a"]\n'
    )
    (repo / "built").write_text("ignored")
    (note := repo / "built").write_text("attached text")
    looks = does("git log --format=%s > seen; ls .. >> seen; echo $API_KEY > key")
    says = {"say": "${params.prompt.1|json} the-workers-own-key"}
    declare_on(cluster.workers, tool("execute"), ask("reject_once"), looks, says)
    options = ["--cwd", "app", "--policy", policy, "--file", note]
    done = cluster.client.run([*BATCH, *options, "--apply"])
    [job] = json.loads(done.stdout)["jobs"]
    assert (repo / "app/seen").read_text().split("\n") == ["Start of the task", "a", "app", ""]
    assert (repo / "app/key").read_text() == "the-workers-own-key\n"
    assert "built" in job["text"] and "the-workers-own-key" not in done.stdout
    assert "denied: [execute]" in done.stderr

    declare_on(cluster.workers, does("echo new > ../a"), SAY)
    [job] = json.loads(cluster.client.run([*BATCH, *options], expect=1).stdout)["jobs"]
    assert job["error"]["kind"] == "denied"
    contenox("job", "apply", job["job_id"], expect=6)


def test_a_project_file_is_approved_on_the_client_and_obeyed_on_a_worker(cluster, repo):
    (repo / "contenox.toml").write_text('allow = "edit"\nverify = "grep new a"')
    declare_on(cluster.workers, does("echo new > ../a"), SAY)
    batch = [*BATCH, "--cwd", "app", "--project"]
    assert "needs your approval" in cluster.client.run(batch, expect=2).stderr
    [job] = json.loads(cluster.client.run([*batch, "--trust"]).stdout)["jobs"]
    assert job["verdict"] == "verified"


def test_a_patch_from_a_worker_is_checked_again_if_the_folder_has_changed(
    shell, repo, tmp_path, processes
):
    options = ["--apply", "--sandbox", "--allow", "edit", "--deny", "fetch"]
    options += ["--verify", "grep new a && test ! -e added"]
    with open_cluster(tmp_path, shell.workspace, workers=1) as cluster:
        declare_on(cluster.workers, does("sleep 600 || echo new > a"), SAY)
        with cluster.client.started([*BATCH, *options]) as running:
            wait_until(lambda: sleepers(processes))
            (repo / "added").touch()
            sleepers(processes)[0].kill()
            printed, log = running.communicate()
    [job] = json.loads(printed)["jobs"]
    assert (repo / "a").read_text() == "old\n", log
    assert (job["verdict"], job["error"]["kind"]) == ("verified", "apply_failed")
    assert "on the folder as it is now" in job["error"]["message"]
    terms = record_of(agenthost.find_job(job["job_id"])).facts.terms
    assert terms.checks.sandbox and terms.denials["deny"] == ["fetch"]


def test_a_job_gets_the_variables_of_its_worker_and_none_that_dask_adds(shell, repo, tmp_path):
    with open_cluster(tmp_path, shell.workspace, workers=0) as cluster:
        worker = cluster.add_worker(nanny=True, MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="3")
        declare_on([worker], does("env > seen"), SAY)
        check = 'test -z "$OMP_NUM_THREADS$PYTHONHASHSEED"'
        cluster.client.run([*BATCH, "--apply", "--allow", "edit", "--verify", check])
        worker.process.terminate()
        worker.process.wait()
    pattern = r"(?m)^\w*(?:THREADS|HASHSEED|MALLOC|DASK)\w*=.*"
    seen = re.findall(pattern, (repo / "seen").read_text())
    assert sorted(seen) == ["MKL_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=3"]


def test_a_worker_that_joins_late_gets_jobs(shell, repo, tmp_path):
    with open_cluster(tmp_path, shell.workspace, workers=1) as cluster:
        # Neither job ends until both run, so they need a worker each.
        both = f"[ -e {tmp_path}/on-worker-0 -a -e {tmp_path}/on-worker-1 ]"
        meet = does(f"touch {tmp_path}/on-$WORKER; until {both}; do sleep 0.05; done")
        declare_on(cluster.workers, meet, SAY)
        with cluster.client.started([*BATCH, "--attempts", "2"]) as running:
            wait_until((tmp_path / "on-worker-0").exists)
            cluster.add_worker(CONTENOX_HOME=cluster.workers[0].shell.env["CONTENOX_HOME"])
            _, log = running.communicate(timeout=60)
    assert running.returncode == 0, log


def test_isolation_on_a_worker_keeps_secrets_at_home(cluster, repo):
    (repo / ".env").write_text("SECRET=1\n")
    declare_on(cluster.workers, does("ls -A > seen"), SAY)
    cluster.client.run([*BATCH, "--isolate", "--apply", "--attempts", "2"])
    assert (repo / "seen").read_text().split() == [".git", ".gitignore", "a", "app", "seen"]


def test_however_a_job_is_stopped_its_agent_ends_on_the_worker(cluster, repo, processes):
    declare_on(cluster.workers, does("exec sleep 600"))
    for stop, code in [("cancel", 1), (signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        with cluster.client.started(BATCH) as running:
            wait_until(lambda: sleepers(processes))
            if stop == "cancel":
                agenthost.list_jobs()[0].cancel()
            else:
                running.send_signal(stop)
            _, log = running.communicate()
        assert running.returncode == code and "Traceback" not in log
        wait_until(lambda: not sleepers(processes))
    assert [job.state for job in agenthost.list_jobs()] == ["lost", "done", "done"]


def test_a_cluster_that_is_not_ready_or_goes_away(cluster, repo, processes):
    declare_on(cluster.workers[:1], SAY)
    refused = cluster.client.run(BATCH, expect=2).stderr
    assert "the worker tcp://127.0.0.1:" in refused and "no agent named 'mock'" in refused

    declare_on(cluster.workers, does("exec sleep 600"))
    # With no job left to submit, the client closes while Dask is still trying to reconnect.
    with cluster.client.started([*BATCH, "--attempts", "2"]) as running:
        wait_until(lambda: len(sleepers(processes)) == 2)
        cluster.scheduler.kill()
        printed, log = running.communicate()
    assert running.returncode == 1 and "Traceback" not in log, log
    assert all("the cluster" in job["error"]["message"] for job in json.loads(printed)["jobs"])
    assert "cannot reach a Dask scheduler" in cluster.client.run(BATCH, expect=2).stderr


def test_workers_that_are_stopped_end_their_agents_and_the_client_says_so(cluster, repo, processes):
    declare_on(cluster.workers, does("exec sleep 600"))
    with cluster.client.started([*BATCH, "--attempts", "2"]) as running:
        wait_until(lambda: len(sleepers(processes)) == 2)
        for worker in cluster.workers:
            worker.process.send_signal(signal.SIGINT)
        assert any("has no worker" in line for line in running.stderr)
        wait_until(lambda: not sleepers(processes))
        running.terminate()
        running.wait()


@pytest.mark.parametrize("kind", [["--isolate"], ["--allow", "edit"]], ids=["isolated", "copy"])
def test_a_worker_runs_the_set_up_for_the_agent_and_the_check(kind, cluster, repo):
    declare_on(cluster.workers, does("grep -q old built; echo new > a"), SAY)
    options = [*kind, "--setup", "cp a built", "--verify", "grep -q new built"]
    [job] = json.loads(cluster.client.run([*BATCH, *options]).stdout)["jobs"]
    assert [file["path"] for file in job["changes"]["files"]] == ["a"]
