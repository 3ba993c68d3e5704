"""What `--isolate` adds to `--copy`, for a whole `contenox run` with a scripted agent."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from patches import ROUNDS, make_project

from contenox_e2e.box import Box, open_box

# A home that has been lived in. Each of its folders takes a mount.
HOME = {f".tool{n}/settings": "" for n in range(40)} | {f".file{n}": "x" for n in range(30)}
HOME |= {f".cache/tool{n}/data": "" for n in range(20)} | {".ssh/id": "", ".config/gh/hosts": ""}


def seconds(box: Box, option: str) -> float:
    began = time.perf_counter()
    box.contenox("run", "mock", "go", option, "--allow", "all")
    return time.perf_counter() - began


if __name__ == "__main__":
    print("| Wall ms | `--copy` | `--isolate` | added |\n|---|---:|---:|---:|")
    for name, gate in (("0.11", "ACP_BWRAP_BIN"), ("0.8", "ACP_DEBIAN_BWRAP_BIN")):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["CONTENOX_HOME"] = f"{scratch}/state"
            with open_box(Path(scratch), os.environ[gate], as_root=False) as box:
                make_project(box.workspace, 10_000)
                box.plant(HOME)
                box.declare([{"say": "Done."}])
                rounds = [
                    (seconds(box, "--copy"), seconds(box, "--isolate")) for _ in range(ROUNDS)
                ]
        columns = [*zip(*rounds, strict=True), [isolated - copy for copy, isolated in rounds]]
        cells = (f"{statistics.median(column) * 1000:,.0f}" for column in columns)
        print(f"| bubblewrap {name} | {' | '.join(cells)} |")
