"""Keeps the variables that Dask sets for its own worker away from a job.

Dask's nanny starts a worker with `OMP_NUM_THREADS=1`, a fixed `PYTHONHASHSEED` and more. If a
project's tests inherited those, they could pass or fail for other reasons than on the client.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from agenthost.local.variables import INHERITED

T = TypeVar("T")

# These are Dask's defaults. Any other value is one that the worker's owner has chosen.
_SET_BY_NANNY = {
    "MALLOC_TRIM_THRESHOLD_": "65536",
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "6640",
}


def as_before_dask(now: Mapping[str, str], at_first: Mapping[str, str]) -> dict[str, str]:
    """Undo the nanny's changes to the variables `now`, given those that it was started with."""
    changed = {name for name, value in _SET_BY_NANNY.items() if now.get(name) == value}
    kept = {name: value for name, value in now.items() if name not in changed}
    return kept | {name: at_first[name] for name in changed if name in at_first}


def without_dasks_variables(task: Callable[..., T], *args: object) -> T:
    """Run a Dask task, whose processes then inherit the variables that `dask worker` got.

    `os.environ` stays as it is, since other people's tasks may share this worker.
    """
    import psutil
    from distributed import get_worker

    env = {name: value for name, value in os.environ.items() if name != "__DASK_PARENT_PID"}
    if get_worker().nanny:
        at_first: Mapping[str, str] = {}
        with suppress(psutil.Error):
            # This gives the variables at the nanny's start, and not those that it has set since.
            at_first = psutil.Process(os.getppid()).environ()
        env = as_before_dask(env, at_first)
    token = INHERITED.set(env)
    try:
        return task(*args)
    finally:
        INHERITED.reset(token)
