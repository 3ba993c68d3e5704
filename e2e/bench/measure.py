"""One measurement of one process. It reads /proc, so that a child's time is not counted."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from clients.bare import BareClient

RAW_AGENT = [sys.executable, "-S", str(Path(__file__).with_name("agents") / "raw.py")]


@dataclass(frozen=True)
class Work:
    """`prompts` prompts of one text, which bring `updates` updates in all."""

    text: str
    updates: int
    prompts: int = 1
    whole_process: bool = False


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    peak_mib: float


def measure_client(client: Sequence[str], work: Work) -> Cost:
    """A client takes `TEXT PROMPTS UPDATES AGENT…`, and prints its updates, CPU and wall time."""
    output, whole = _run([*client, work.text, str(work.prompts), str(work.updates), *RAW_AGENT])
    updates, cpu, wall = output.split()
    _expect(work, int(updates))
    return whole if work.whole_process else Cost(float(cpu), float(wall), whole.peak_mib)


def measure_run(command: Sequence[str], work: Work) -> Cost:
    output, whole = _run([*command, work.text])
    _expect(work, output.count(b"words"))
    return whole


def measure_agent(agent: Sequence[str], work: Work) -> Cost:
    with subprocess.Popen(agent, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        client = BareClient(process)
        cpu, wall = _cpu_seconds(process.pid), time.perf_counter()
        for _ in range(work.prompts):
            client.prompt(work.text)
        cpu, wall = _cpu_seconds(process.pid) - cpu, time.perf_counter() - wall
        status = Path(f"/proc/{process.pid}/status").read_text()
    _expect(work, client.updates)
    return Cost(cpu, wall, int(status.partition("VmHWM:")[2].split()[0]) / 1024)


def _run(command: Sequence[str]) -> tuple[bytes, Cost]:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        wall, cpu = time.perf_counter() - started, _cpu_seconds(process.pid)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{errors.read().decode()}")
        return output.read(), Cost(cpu, wall, usage.ru_maxrss / 1024)


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _expect(work: Work, updates: int) -> None:
    if updates != work.updates:
        sys.exit(f"{work.text}: {updates} updates arrived, not {work.updates}")
