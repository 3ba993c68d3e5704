"""A batch of many small jobs, beside `xargs -P` over `contenox run --copy`, as a table."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from contenox_e2e.repositories import make_repository
from contenox_e2e.scripts import declare, does

JOBS = int(sys.argv[1]) if sys.argv[1:] else 1000
AT_ONCE = 4
OPTIONS = "--allow edit --quiet"


def measure(line: str, jobs: int) -> tuple[float, float]:
    """The wall seconds, and the peak MiB of the largest process. Each job must leave a patch."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CONTENOX_HOME"] = str(state := Path(scratch, "state"))
        declare(Path(scratch), [does("echo new > f0"), {"say": "Done."}], start=False)
        project = make_repository(Path(scratch, "project"), {f"f{n}": "old\n" for n in range(20)})
        began = time.perf_counter()
        quiet = f"{{ {line}; }} </dev/null >/dev/null 2>&1"
        process = subprocess.Popen(quiet, shell=True, cwd=project)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        patches = sum(b"+new" in file.read_bytes() for file in state.glob("jobs/*/patch"))
        if process.returncode or patches != jobs:
            sys.exit(f"{line} made {patches} patches, and ended with status {process.returncode}")
        return seconds, usage.ru_maxrss / 1024


def batch(jobs: int) -> tuple[float, float]:
    line = f"contenox batch go --agent mock --attempts {jobs} --parallel {AT_ONCE} {OPTIONS} --json"
    return measure(line, jobs)


def xargs(jobs: int) -> tuple[float, float]:
    line = f"seq {jobs} | xargs -P {AT_ONCE} -n 1 contenox run mock --copy {OPTIONS}"
    return measure(line, jobs)


if __name__ == "__main__":
    print("| Command | Jobs | Wall s | Peak MiB |\n|---|---:|---:|---:|")
    for contender, jobs in ((batch, JOBS // 10), (batch, JOBS), (xargs, JOBS)):
        seconds, peak = contender(jobs)
        print(f"| `{contender.__name__}` | {jobs:,} | {seconds:.0f} | {peak:.1f} |", flush=True)
