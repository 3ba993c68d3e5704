"""A real Dask scheduler and its workers, inside a network namespace."""

import os
import subprocess
from collections.abc import Callable, Iterator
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
    add_worker: Callable[..., Worker]
    """Starts one more, with `nanny` if it is to have one, and with any variables that are given."""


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

        def add_worker(*, nanny: bool = False, **env: str) -> Worker:
            name = f"worker-{len(cluster.workers)}"
            env = {"CONTENOX_HOME": str(folder / name / "state"), "WORKER": name, **env}
            shell = shell_in(name, **env)
            hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']
            options = ["--host", "127.0.0.1", "--nthreads", "1", "--no-dashboard"]
            options += ["--nanny" if nanny else "--no-nanny"]
            process = start(shell, *hiding, workspace, "dask", "worker", ADDRESS, *options)
            cluster.workers.append(Worker(shell, process))
            return cluster.workers[-1]

        client = shell_in("client")
        client.workspace = workspace
        cluster = Cluster(client, start(shell_in("scheduler"), *SCHEDULER), [], add_worker)
        logs = [add_worker().shell.workspace / "log" for _ in range(workers)]
        wait_until(lambda: all("Registered to" in log.read_text() for log in logs), 120)
        yield cluster
