"""A follow-up to a real agent: started anew, kept, and kept by acpx. Then the idle keeper."""

import os
import shlex
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from contenox_e2e.processes import Processes, argv_of
from contenox_e2e.real_agents import REAL_AGENTS, World, open_world
from contenox_e2e.repositories import make_repository

ROUNDS = 9
IDLE_SECONDS = 10


def milliseconds(world: World, command: Sequence[str]) -> float:
    prompt = world.script(say="Heard.")
    began = time.perf_counter()
    done = world.run([*command, prompt])
    assert done.stdout.startswith("Heard."), done
    return (time.perf_counter() - began) * 1000


def row(world: World, processes: Processes) -> str:
    make_repository(world.workspace, {"file": ""})
    run = ["contenox", "run", world.register(), "--session"]
    acpx = [os.environ["ACP_ACPX_BIN"], "--format", "quiet", "--ttl", "30"]
    acpx += ["--agent", shlex.join(world.command)]
    world.run([*acpx, "sessions", "new"])
    contenders = [[*run, "cold"], [*run, "kept", "--keep", "5m"], [*acpx, "prompt"]]
    _, *follow_ups = ([milliseconds(world, each) for each in contenders] for _ in range(ROUNDS + 1))
    cold, kept, theirs = map(statistics.median, zip(*follow_ups, strict=True))
    world.run([*acpx, "sessions", "close"])

    [keeper] = [each for each in processes.working() if "--keep" in argv_of(each)]
    before = sum(keeper.cpu_times()[:2])
    time.sleep(IDLE_SECONDS)
    idle, memory = sum(keeper.cpu_times()[:2]) - before, keeper.memory_info().rss / 2**20
    world.contenox("session", "stop", "kept")
    processes.assert_none_left(grace=60)
    times = f"{cold:,.0f} | {kept:,.0f} | {theirs:,.0f} | {kept / theirs:.2f}"
    return f"| {world.agent.name} | {times} | {idle * 1000:.0f} ms, {memory:.0f} MiB |"


if __name__ == "__main__":
    print("| Wall ms | Started anew | `--keep` | acpx | Share | Idle keeper |")
    print("|---|---:|---:|---:|---:|---:|")
    for name in ("claude", "opencode"):
        with tempfile.TemporaryDirectory() as scratch:
            processes = Processes()
            os.environ.update(processes.env, CONTENOX_HOME=f"{scratch}/state")
            with open_world(REAL_AGENTS[name], Path(scratch)) as world:
                print(row(world, processes), flush=True)
