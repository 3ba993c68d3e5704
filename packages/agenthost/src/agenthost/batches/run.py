"""`agenthost.batch`: a batch, for a Python program."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any

import anyio

from agenthost.batches.batch import Batch, Entrant, Onlooker
from agenthost.batches.cells import BatchResult, Cell
from agenthost.batches.tasks import Task, gather_tasks
from agenthost.jobs.job import job_of, paths_of
from agenthost.launch.command import AgentLike
from agenthost.local.folders import PathLike

_OPTIONS_OF_RUN = {
    *("add_dir", "file", "mode", "model", "set", "allow", "deny", "policy", "strict"),
    *("verify", "schema", "retries", "idle_timeout", "max_steps", "max_cost"),
    *("copy", "isolate", "sandbox", "sandbox_write", "hide", "allow_host", "pass_env"),
}

log = logging.getLogger("agenthost")


async def batch(
    agents: str | Sequence[str | AgentLike],
    prompt: str = "",
    *,
    each: PathLike | Sequence[PathLike] = (),
    tasks: PathLike | Iterable[Task] | None = None,
    attempts: int = 1,
    first: bool = False,
    parallel: int | None = None,
    name: str | None = None,
    scheduler: str | None = None,
    apply: bool = False,
    cwd: PathLike | None = None,
    timeout: float | None = None,
    on_cell: Callable[[Cell], object] | None = None,
    **options: Any,
) -> BatchResult:
    """Give each task to each agent, `attempts` times, every job in a copy of its own.

    The keywords are the options of `contenox batch`, and `options` are those of `run` that apply.
    `tasks` is a tasks file, or the tasks themselves. `on_cell` is a plain function that is called
    when a cell begins, ends or is skipped.

    A job that fails is a cell with an `error`. A mistake in the arguments is raised instead, as a
    `HostError` or a `RegistryError`, before any job starts.
    """
    if unknown := sorted(options.keys() - _OPTIONS_OF_RUN):
        raise TypeError(f"batch() got an unexpected keyword argument {unknown[0]!r}")
    if iscoroutinefunction(on_cell):
        raise TypeError("on_cell is not awaited; give a plain function, which may feed a queue")
    patterns = list(map(os.fspath, paths_of(each)))
    listed = [agents] if isinstance(agents, str) else agents
    running = Batch(
        [Entrant(job_of(agent, "", options), timeout) for agent in listed],
        gather_tasks(tasks, patterns, prompt, Path(cwd or ".")),
        _ToProgram(on_cell),
        attempts=attempts,
        first=first,
        apply=apply,
        parallel=parallel,
        name=name,
        scheduler=scheduler,
    )
    await running.run()
    return running.result


def batch_sync(
    agents: str | Sequence[str | AgentLike], prompt: str = "", **options: Any
) -> BatchResult:
    """`batch`, for a program with no event loop."""
    return anyio.run(partial(batch, agents, prompt, **options))


class _ToProgram(Onlooker):
    def __init__(self, on_cell: Callable[[Cell], object] | None) -> None:
        self._on_cell = on_cell

    def changed(self, cell: Cell) -> None:
        try:
            if self._on_cell:
                self._on_cell(cell)
        except Exception:
            log.exception("on_cell failed; the batch goes on")
