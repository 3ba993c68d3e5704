"""Our client and agent beside the official SDKs, interleaved. Prints medians as Markdown tables."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path

from measure import RAW_AGENT, Cost, Work, measure_agent, measure_client, measure_run

HERE = Path(__file__).parent
RUST_CRATE = HERE.parent / "peers/rust"
RUST_TARGET = Path(os.environ.get("CARGO_TARGET_DIR", RUST_CRATE / "target")).absolute()
RUST_PROGRAMS = {"clients": "bench-client", "agents": "bench-agent"}
CONTENOX = str(Path(sys.executable).with_name("contenox"))

Contender = Callable[[Work], Cost]

CLIENT_WORK = {
    "100,000 chunks": Work("chunks 100000", 100_000),
    "2,000 chunks, 0.5 ms apart": Work("paced 2000", 2000),
    "5,000 round trips": Work("chunks 0", 0, prompts=5000),
    "one 32 MiB message": Work("big 32768", 1),
    "200,000 1 KB updates, slow consumer": Work("flood 200000", 200_000),
}
PROCESS_WORK = {
    "first turn": Work("chunks 1", 1, whole_process=True),
    "100,000 chunks": Work("chunks 100000", 100_000, whole_process=True),
}
AGENT_WORK = {name: CLIENT_WORK[name] for name in ("100,000 chunks", "5,000 round trips")}
GROWING_WORK = {
    "chunks, from 20,000": Work("chunks 20000", 20_000),
    "tool calls, from 5,000": Work("tools 5000", 10_000),
    "sessions, from 500": Work("sessions 0", 0, prompts=500),
    "message size, from 4 MiB": Work("big 4096", 1),
}


def tenfold(work: Work) -> Work:
    kind, count = work.text.split()
    if kind == "sessions":
        return replace(work, prompts=10 * work.prompts)
    return Work(f"{kind} {10 * int(count)}", 1 if kind == "big" else 10 * work.updates)


def programs(role: str) -> dict[str, list[str]]:
    found = {
        "Contenox": [sys.executable, str(HERE / role / "ours.py")],
        "Python SDK": [sys.executable, str(HERE / role / "python_sdk.py")],
    }
    if node := os.environ.get("ACP_NODE_BIN"):
        found["TypeScript SDK"] = [node, str(HERE / role / "typescript_sdk.mjs")]
    if shutil.which("cargo"):
        found["Rust SDK"] = [str(RUST_TARGET / "release" / RUST_PROGRAMS[role])]
    return found


def build_rust_programs() -> None:
    print("Building the Rust SDK's programs, which takes minutes the first time.", flush=True)
    options = ["--release", f"--target-dir={RUST_TARGET}"]
    options += [f"--bin={name}" for name in RUST_PROGRAMS.values()]
    if subprocess.run([RUST_CRATE / "build", *options]).returncode:
        sys.exit("The Rust SDK's programs could not be built. --ours leaves the SDKs out.")


def tables() -> dict[str, tuple[Mapping[str, Work], Mapping[str, Contender]]]:
    commands = programs("clients") | {
        "`json.loads`": [sys.executable, str(HERE / "clients/bare.py")]
    }
    clients = {name: partial(measure_client, command) for name, command in commands.items()}
    agents = {name: partial(measure_agent, command) for name, command in programs("agents").items()}
    run: dict[str, Contender] = {"`contenox run`": partial(measure_run, [CONTENOX, "run", "raw"])}
    ours = clients["Contenox"]
    return {
        "client": (CLIENT_WORK, clients),
        "process": (PROCESS_WORK, run | clients),
        "agent": (AGENT_WORK, agents),
        "growth": (GROWING_WORK, {"Once": ours, "Ten times": lambda work: ours(tenfold(work))}),
    }


def print_table(
    title: str, works: Mapping[str, Work], contenders: Mapping[str, Contender], rounds: int
) -> None:
    print(f"\n| {title.title()} | {' | '.join(contenders)} |\n|---|{'---:|' * len(contenders)}")
    for name, work in works.items():
        # Each round takes every contender in turn, so that a busy moment hits them all.
        costs = [[measure(work) for measure in contenders.values()] for _ in range(rounds)]
        cells = []
        for column in zip(*costs, strict=True):
            cpu, wall, peak = map(statistics.median, zip(*map(astuple, column), strict=True))
            cells.append(f"{cpu * 1000:,.0f} / {wall * 1000:,.0f} / {peak:,.0f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="just bench", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables())}; default: all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="only the rows whose name has this text")
    parser.add_argument("--ours", action="store_true", help="leave the SDKs out")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(tables()):
        parser.error(f"no table is called {', '.join(unknown)}")
    if "ACP_NODE_BIN" not in os.environ:
        print("The TypeScript SDK is left out: run .ci/install-peers, and source .cache/peers/env.")
    elif not (HERE.parent / "node_modules/@agentclientprotocol/sdk").is_dir():
        parser.error("ACP_NODE_BIN is set, but the SDK is not installed; run .ci/install-peers")
    if not shutil.which("cargo"):
        print("The Rust SDK is left out: it needs cargo on PATH.")
    elif not arguments.ours:
        build_rust_programs()
    # An installed package has its bytecode, whether or not this environment writes any.
    # Another process compiles it, as Linux starts a child's peak memory at its parent's.
    folders = HERE.parents[1] / "packages", sysconfig.get_path("purelib")
    subprocess.run([sys.executable, "-m", "compileall", "-qq", *folders])
    print("Each cell is CPU ms / wall ms / peak MiB.")
    with tempfile.TemporaryDirectory() as os.environ["CONTENOX_HOME"]:
        subprocess.run(
            [CONTENOX, "agent", "add", "raw", "--", *RAW_AGENT], capture_output=True, check=True
        )
        for title in arguments.tables or tables():
            works, contenders = tables()[title]
            print_table(
                title,
                {name: work for name, work in works.items() if arguments.only in name},
                {n: c for n, c in contenders.items() if not (arguments.ours and "SDK" in n)},
                arguments.rounds,
            )


main()
