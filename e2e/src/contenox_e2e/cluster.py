"""A real Dask scheduler and its workers, inside a network namespace."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .processes import wait_until
from .real_agents.namespace import Namespace
from .real_agents.world import INHERITED
from .shell import Shell

# Nothing else listens in a new namespace, so the usual port is free.
ADDRESS = "tcp://127.0.0.1:8786"
SCHEDULER = ["dask", "scheduler", "--host", "127.0.0.1", "--no-dashboard"]


@dataclass
class Worker:
    """It has a home and a state folder of its own. Its `shell` declares agents for it."""

    shell: Shell
    process: "subprocess.Popen[str]"


@dataclass
class Cluster:
    client: Shell
    scheduler: "subprocess.Popen[str]"
    workers: list[Worker]


@contextmanager
def open_cluster(folder: Path, workspace: Path, workers: int = 2) -> Iterator[Cluster]:
    """The client works in `workspace`, which is an empty folder as the workers see it."""
    with ExitStack() as stack:
        namespace = stack.enter_context(Namespace())

        def shell_in(name: str, **env: str) -> Shell:
            (home := folder / name).mkdir()
            kept = {name: os.environ[name] for name in INHERITED if name in os.environ}
            return Shell(
                home, kept | {"HOME": str(home), "TMPDIR": str(home), **env}, namespace.prefix
            )

        def start(shell: Shell, *argv: str | Path) -> "subprocess.Popen[str]":
            log = stack.enter_context((shell.workspace / "log").open("w"))
            return stack.enter_context(shell.started(argv, stdout=log, stderr=log))

        client = shell_in("client")
        client.workspace = workspace
        cluster = Cluster(client, start(shell_in("scheduler"), *SCHEDULER), [])
        hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']
        for name in (f"worker-{number}" for number in range(workers)):
            shell = shell_in(name, CONTENOX_HOME=str(folder / name / "state"), WORKER=name)
            options = ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
            process = start(shell, *hiding, workspace, "dask", "worker", ADDRESS, *options)
            cluster.workers.append(Worker(shell, process))
        logs = [worker.shell.workspace / "log" for worker in cluster.workers]
        wait_until(lambda: all("Registered to" in log.read_text() for log in logs), 120)
        yield cluster
