"""Send prompts from many processes, kill clients, keepers and agents, and account for each prompt.

The agent writes every prompt that it gets to a file. That file, and not what Contenox says, tells
what ran.
"""

import argparse
import os
import random
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from agenthost import SavedJob, list_jobs
from contenox_e2e import scripts
from contenox_e2e.processes import Processes
from contenox_e2e.repositories import make_repository
from contenox_e2e.shell import DEADLINE_SECONDS, Result, Shell

SESSIONS = ["a", "b", "c"]
SENDERS = 4
WAYS = [*[["--keep", "60"]] * 8, ["--detach"], []]
MEAN_SECONDS_BETWEEN_KILLS = 2.0
IN_USE, DIED = 2, 3


def role_of(process: psutil.Process) -> str | None:
    """None for a helper, such as git or the program that tidies up after a death."""
    line = " ".join(process.cmdline())
    if "bin/mockpeer" in line:
        return "agent"
    if "agenthost.jobs.detached" in line:
        return "detached job"
    if "bin/contenox run" in line:
        return "keeper" if os.getsid(process.pid) == process.pid else "client"
    return None


def kill_at_random(processes: Processes, seed: int, done: threading.Event) -> Counter[str]:
    chance, killed = random.Random(seed), Counter[str]()
    while not done.wait(chance.expovariate(1 / MEAN_SECONDS_BETWEEN_KILLS)):
        with suppress(psutil.Error, ProcessLookupError):
            victims = [(role, each) for each in processes.running() if (role := role_of(each))]
            if victims:
                role, victim = chance.choice(victims)
                victim.kill()
                killed[role] += 1
    return killed


def faults_of_record(runs: int, jobs: list[SavedJob]) -> Iterator[str]:
    if runs > 1 or len(jobs) > 1:
        yield f"ran {runs} times, as {len(jobs)} jobs"
    if runs and not jobs:
        yield "ran, and has no record"
    for job in jobs:
        if job.state not in ("done", "lost"):
            yield f"is still {job.state}"
        elif job.state == "done" and not job.as_json()["error"] and not runs:
            yield "is recorded as a success, and never ran"


def faults_of_command(prompt: str, sent: Result, runs: int, jobs: list[SavedJob]) -> Iterator[str]:
    if "Traceback" in sent.stderr:
        yield "gave a traceback"
    if sent.returncode == 0 and "--detach" in sent.args:
        if [job.id for job in jobs] != sent.stdout.split():
            yield "was accepted, and has no record"
    elif sent.returncode == 0:
        if (runs, sent.stdout) != (1, f"{prompt}\n"):
            yield f"succeeded with {runs} runs and the reply {sent.stdout!r}"
    elif sent.returncode == IN_USE and runs:
        yield "was refused, and ran"
    elif sent.returncode != -signal.SIGKILL and not (
        sent.returncode in (IN_USE, DIED) and sent.stderr
    ):
        yield f"exited {sent.returncode}"


def soak(count: int, seed: int, folder: Path) -> Iterator[str]:
    """Yields what is wrong."""
    processes, chance, done = Processes(), random.Random(seed), threading.Event()
    work, temporary, ledger = folder / "work", folder / "tmp", folder / "ledger"
    work.mkdir()
    temporary.mkdir()
    make_repository(work, {"file": ""})
    os.environ["CONTENOX_HOME"] = str(folder / "state")
    shell = Shell(work, {**os.environ, **processes.env, "TMPDIR": str(temporary)})
    turn = [scripts.does(f"echo ${{prompt}} >> {ledger}; sleep 0.2"), {"say": "${prompt}"}]
    scripts.declare(folder, turn, scripts.able(loadSession=True) | {"session/load": []})

    def send_all(sender: int, ways: list[list[str]]) -> dict[str, Result]:
        """Two senders share a session, so that some prompts find it in use."""
        session = ["--session", SESSIONS[sender % len(SESSIONS)]]
        prompts = {f"prompt-{sender}-{n}": [*session, *way] for n, way in enumerate(ways)}
        return {
            prompt: shell.contenox("run", "mock", prompt, *options, expect=None)
            for prompt, options in prompts.items()
        }

    with ThreadPoolExecutor(SENDERS + 1) as pool:
        killer = pool.submit(kill_at_random, processes, seed, done)
        shares = [chance.choices(WAYS, k=count // SENDERS) for _ in range(SENDERS)]
        try:
            parts = list(pool.map(send_all, range(SENDERS), shares))
        finally:
            done.set()
    sent = {prompt: result for part in parts for prompt, result in part.items()}
    for job in list_jobs():
        job.wait(DEADLINE_SECONDS)
    for session in SESSIONS:
        shell.contenox("session", "stop", session, expect=None)
    try:
        processes.assert_none_left(grace=20)
    except AssertionError as problem:
        yield str(problem)
    if left := [*temporary.iterdir(), *folder.glob("state/keepers/*")]:
        yield f"files were left: {left}"

    runs, jobs = Counter(ledger.read_text().split()), list_jobs()
    for prompt, result in sent.items():
        own = [job for job in jobs if job.prompt == prompt]
        ran = runs[prompt]
        for fault in (*faults_of_record(ran, own), *faults_of_command(prompt, result, ran, own)):
            yield f"{prompt} {fault}: {result.args}\n{result.stderr}"
    starts = (folder / "starts").read_text().count("\n")
    if starts >= len(runs):
        yield "no agent was kept, so the soak proves nothing"
    print(f"{len(sent)} prompts with seed {seed}; {len(runs)} ran, on {starts} starts of the agent")
    print(f"exit codes: {dict(Counter(result.returncode for result in sent.values()))}")
    print(f"killed: {dict(killer.result())}; lost jobs: {sum(j.state == 'lost' for j in jobs)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        problems = list(soak(options.prompts, options.seed, Path(scratch)))
    if problems:
        sys.exit("\n".join(problems))
    print("Every prompt is accounted for, and nothing is left.")
