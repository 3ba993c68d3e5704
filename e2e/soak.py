"""Connect, prompt and close many times over, with faults mixed in, and look for what is left.

Then kill hosts at random moments, and look again.
"""

import argparse
import gc
import json
import logging
import os
import random
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import psutil

from agenthost import AgentError, AgentFailed, HostError, LoginRequired, connect
from agentregistry import AgentConfig, ResolvedAgent
from contenox_e2e import scripts
from contenox_e2e.processes import Processes
from contenox_e2e.repositories import make_repository
from libacp import background_tasks

MIB = 1024 * 1024
# The allocator keeps some pages. One leaked connection a cycle would keep far more objects.
MEMORY_SLACK_BYTES = 8 * MIB
OBJECT_SLACK = 500
# A hang is a time in which no cycle ends: on a busy machine, one cycle may take any time.
STALL_SECONDS = 120
HELLO = "Hello from mockpeer."
# Its child has no session, parent or marker of the host's: only the soak's own, to be found by.
ESCAPE = "(env -i E2E_TEST_ID=$E2E_TEST_ID setsid sleep 300 >/dev/null 2>&1 &)"
HOSTS = [
    f"run mock go --allow all --no-history --verify '{ESCAPE}' --schema schema.json",
    "run mock go --allow all --copy",
    "run chained go",
    "chat mock go --allow all",
    "agent conform -- mockpeer",
]
DEATHS = [signal.SIGKILL, signal.SIGKILL, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP]


@dataclass(frozen=True)
class Case:
    """A shipped script, and the right outcome: a reply or a kind of error."""

    script: str
    outcome: str | type[HostError]
    abandoned: bool = False
    """Whether the caller is cancelled at the first update."""


CASES = [
    *[Case("", HELLO)] * 6,
    Case("noise", "AB"),
    Case("late-update", "AB"),
    Case("stray-answers", "AB"),
    Case("ignore-sigterm", "AB"),
    Case("burst-then-exit", "".join(f"{n} " for n in range(5000))),
    Case("exit-at-start", AgentFailed),
    Case("killed-mid-turn", AgentFailed),
    Case("close-stdout", AgentFailed),
    Case("child-holds-pipe", AgentFailed),
    Case("version-99", AgentFailed),
    Case("internal-error", AgentError),
    Case("needs-login", LoginRequired),
    Case("silent", "A", abandoned=True),
    Case("long-turn", "A", abandoned=True),
]


@dataclass(frozen=True)
class Holdings:
    descriptors: int
    tasks: int
    children: int
    objects: int
    memory: int

    @classmethod
    def now(cls) -> "Holdings":
        gc.collect()
        me = psutil.Process()
        tasks, objects = len(anyio.get_running_tasks()), len(gc.get_objects())
        return cls(me.num_fds(), tasks, len(me.children()), objects, me.memory_info().rss)

    def __str__(self) -> str:
        return (
            f"{self.descriptors} descriptors, {self.tasks} tasks, {self.children} children, "
            f"{self.objects} objects, {self.memory / MIB:.1f} MiB"
        )


async def play(case: Case) -> str | HostError:
    config = {"command": "mockpeer", "env": {"ACP_MOCK_SCRIPT": case.script}}
    agent = ResolvedAgent("mockpeer", AgentConfig.parse(config, "the soak"))
    try:
        with anyio.CancelScope() as caller:
            async with connect(agent) as conn:
                session = await conn.new_session()
                async with session.stream("Go", collect=True) as updates:
                    async for _ in updates:
                        if case.abandoned:
                            caller.cancel()
    except HostError as error:
        return error
    return session.turn.text


async def play_all(cases: Iterator[Case], at_once: int, wrong: Counter[str]) -> None:
    playing: list[Case] = []

    async def work() -> None:
        for case in cases:
            playing.append(case)
            outcome = await play(case)
            if case.outcome not in (outcome, type(outcome)):
                wrong[f"{case.script or 'the default turn'} gave {outcome!r:.400}"] += 1
            playing.remove(case)
            stall.deadline = anyio.current_time() + STALL_SECONDS

    async def watch() -> None:
        with stall:
            await anyio.sleep_forever()
        if stall.cancelled_caught:
            # Said at once, since what hangs may not let itself be cancelled.
            print(f"hanging: {[case.script for case in playing]}", file=sys.stderr)
            wrong["a hang"] += len(playing)
            tasks.cancel_scope.cancel()

    stall = anyio.CancelScope(deadline=anyio.current_time() + STALL_SECONDS)
    async with background_tasks() as watchers, anyio.create_task_group() as tasks:
        watchers.start_soon(watch)
        for _ in range(at_once):
            tasks.start_soon(work)


async def soak(cycles: int, at_once: int) -> list[str]:
    """Returns what is wrong. Memory is compared with its level after the first fifth."""
    processes, cases, wrong = Processes(), cycle(CASES), Counter[str]()
    os.environ.update(processes.env)
    warm_up = max(cycles // 5, len(CASES))
    before = Holdings.now()
    print(f"at the start: {before}", flush=True)
    await play_all(islice(cases, warm_up), at_once, wrong)
    warm = Holdings.now()
    print(f"after {warm_up} cycles: {warm}", flush=True)
    await play_all(islice(cases, cycles - warm_up), at_once, wrong)
    after = Holdings.now()
    print(f"after {cycles} cycles: {after}")
    left = {
        "processes": len(processes.running()),
        "unreaped children": after.children,
        "descriptors": after.descriptors - before.descriptors,
        "tasks": after.tasks - before.tasks,
        "objects past the slack": after.objects - warm.objects - OBJECT_SLACK,
        "bytes of memory past the slack": after.memory - warm.memory - MEMORY_SLACK_BYTES,
    }
    problems = [f"{problem}, {count} times" for problem, count in wrong.items()]
    return problems + [f"left: {count} {what}" for what, count in left.items() if count > 0]


def prepare_hosts(folder: Path) -> Path:
    """Declare the agents that `HOSTS` name, and give the repository in which they work."""
    (work := folder / "work").mkdir()
    make_repository(work, {"schema.json": '{"type": "integer"}'})
    terminal = {"command": "sh", "args": ["-c", f"{ESCAPE}; sleep 300"]}
    turn = [scripts.does(ESCAPE), {"request": "terminal/create", "params": terminal}, {"say": "1"}]
    scripts.declare(folder, turn, start=False)
    task = {"id": "a", "handler": "agent", "prompt_template": "{{ input | upper }}"}
    chain = {"id": "c", "tasks": [task | {"execute_config": {"agent": "mockpeer"}}]}
    (folder / "chain.json").write_text(json.dumps(chain))
    scripts.declare(folder, [scripts.does(ESCAPE), {"say": "A"}], name="mockpeer", start=False)
    command = ["contenox", "acp", "--chain", str(folder / "chain.json")]
    scripts.declare(folder, name="chained", command=command, start=False)
    return work


def kill_hosts(kills: int, seed: int, folder: Path) -> Iterator[str]:
    """Yields what is wrong. Each command is timed first, so that a kill falls within its life."""
    processes, chance, in_time = Processes(), random.Random(seed), 0
    (temporary := folder / "tmp").mkdir()
    os.environ.update(processes.env, CONTENOX_HOME=str(folder / "state"), TMPDIR=str(temporary))
    work = prepare_hosts(folder)

    def start(line: str) -> "subprocess.Popen[bytes]":
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        return subprocess.Popen(["contenox", *shlex.split(line)], cwd=work, **quiet)

    lives = {}
    for line in HOSTS:
        began = time.monotonic()
        if code := start(line).wait():
            yield f"`{line}` exited {code} when left alone"
        lives[line] = time.monotonic() - began
    for line in islice(cycle(HOSTS), kills):
        share, death = chance.random(), chance.choice(DEATHS)
        with start(line) as host:
            time.sleep(share * lives[line])
            in_time += host.poll() is None
            host.send_signal(death)
        try:
            processes.assert_none_left(grace=20)
            assert not (left := list(temporary.iterdir())), f"files were left: {left}"
        except AssertionError as problem:
            yield f"{death.name} at {share:.0%} of `{line}`: {problem}"
            return
    print(f"signalled {kills} hosts with seed {seed}, {in_time} of them before they had ended")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=1000)
    parser.add_argument("--at-once", type=int, default=50)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.cycles <= len(CASES) or options.at_once < 1:
        parser.error(f"--cycles must be above {len(CASES)}, and --at-once above 0")
    logging.getLogger("libacp").setLevel(logging.ERROR)
    started = time.monotonic()
    problems = anyio.run(soak, options.cycles, options.at_once)
    with TemporaryDirectory() as folder:
        problems += kill_hosts(options.kills, options.seed, Path(folder))
    if problems:
        sys.exit("\n".join(problems))
    print(f"Every outcome was right and nothing is left ({time.monotonic() - started:.0f} s).")


if __name__ == "__main__":
    main()
