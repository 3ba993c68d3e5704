"""What isolation costs: a whole job beside a `--copy` one, and a build inside and outside."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from patches import ROUNDS, make_project

from contenox_e2e.box import Box, in_terminal, open_box
from contenox_e2e.projects import PROJECTS, Checkout, set_up

BUBBLEWRAPS = {"0.11": "ACP_BWRAP_BIN", "0.8": "ACP_DEBIAN_BWRAP_BIN"}
# A home that has been lived in.
HOME = {f".tool{n}/settings": "" for n in range(40)} | {f".file{n}": "x" for n in range(30)}
HOME |= {f".cache/tool{n}/data": "" for n in range(20)} | {".ssh/id": "", ".config/gh/hosts": ""}
JOB_TARGET, BUILD_TARGET = 1.25, 1.2
BUILDS = {"cargo": "cargo test", "cmake": "cmake --build build"}

Pair = tuple[float, float]
"""The seconds that one round took without isolation, and with it."""


@contextmanager
def box_with(gate: str) -> Iterator[Box]:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CONTENOX_HOME"] = f"{scratch}/state"
        with open_box(Path(scratch), os.environ[gate], as_root=False) as box:
            yield box


def time_job(box: Box, option: str) -> float:
    began = time.perf_counter()
    box.contenox("run", "mock", "go", option, "--allow", "all")
    return time.perf_counter() - began


def time_jobs(box: Box, rounds: int) -> list[Pair]:
    make_project(box.workspace, 10_000)
    box.plant(HOME)
    box.declare([{"say": "Done."}])
    return [(time_job(box, "--copy"), time_job(box, "--isolate")) for _ in range(rounds)]


def time_builds(box: Box, checkout: Checkout, rounds: int) -> list[Pair]:
    """Time the build that follows a change to one source file. The job around it is not timed."""
    project = checkout.project
    # The same shell line does the timing on both sides. It prints nothing if the build fails.
    line = (
        f"echo >> {project.bug.file}; began=$(date +%s%N); "
        f"{BUILDS[project.name]} > /dev/null 2>&1 && echo $(($(date +%s%N) - began))"
    )
    pairs = []
    for _ in range(rounds):
        outside = box.run(["sh", "-c", line]).stdout
        inside = box.job(in_terminal(line), "--isolate")["text"]
        pairs.append((int(outside) / 1e9, int(inside) / 1e9))
    return pairs


def print_row(what: str, bubblewrap: str, pairs: Sequence[Pair], target: float) -> None:
    plain, isolated = (statistics.median(column) * 1000 for column in zip(*pairs, strict=True))
    ratio = statistics.median(isolated / plain for plain, isolated in pairs)
    verdict = f"{target}: {'met' if ratio <= target else '**missed**'}"
    print(f"| {what} | {bubblewrap} | {plain:,.0f} | {isolated:,.0f} | {ratio:.2f} | {verdict} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    rounds = parser.parse_args().rounds
    if missing := {*BUBBLEWRAPS.values(), "ACP_PROJECTS"} - os.environ.keys():
        parser.error(f"set {', '.join(sorted(missing))}; see docs/contributing.md")

    print("| Wall ms | bubblewrap | Not isolated | Isolated | Ratio | Target |")
    print("|---|---|---:|---:|---:|---|")
    for version, gate in BUBBLEWRAPS.items():
        with box_with(gate) as box:
            print_row("A job on 10,000 files", version, time_jobs(box, rounds), JOB_TARGET)
    for name, build in BUILDS.items():
        with tempfile.TemporaryDirectory() as scratch:
            checkout = set_up(PROJECTS[name], Path(scratch))
            subprocess.run(checkout.project.bug.fix, shell=True, cwd=checkout.workspace, check=True)
            for version, gate in BUBBLEWRAPS.items():
                with box_with(gate) as box:
                    pairs = time_builds(checkout.enter(box), checkout, rounds)
                print_row(f"`{build}`", version, pairs, BUILD_TARGET)


if __name__ == "__main__":
    main()
