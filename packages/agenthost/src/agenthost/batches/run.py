"""`agenthost.batch`: a batch, for a Python program."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Unpack

import anyio

from agenthost.batches.batch import Batch, BatchListener
from agenthost.batches.cells import BatchResult, Cell
from agenthost.batches.tasks import Task, gather_tasks
from agenthost.jobs.job import job_of
from agenthost.jobs.options import BatchKeywords, read_options
from agenthost.jobs.values import PATHS
from agenthost.launch.command import AgentLike
from agenthost.local.folders import PathLike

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
    on_cell: Callable[[Cell], object] | None = None,
    **options: Unpack[BatchKeywords],
) -> BatchResult:
    """Give each task to each agent, `attempts` times, every job in a copy of its own.

    The keywords are the options of `contenox batch`, and `options` are those of `run` that apply.
    `tasks` is a tasks file, or the tasks themselves. `on_cell` is a plain function that is called
    when a cell begins, ends or is skipped.

    A job that fails is a cell with an `error`. A mistake in the arguments is raised instead, as a
    `HostError` or a `RegistryError`, before any job starts.
    """
    if iscoroutinefunction(on_cell):
        raise TypeError("on_cell is not awaited; give a plain function, which may feed a queue")
    chosen = read_options(options, "python", "batch")
    patterns = list(map(os.fspath, PATHS.read(each)))
    listed = [agents] if isinstance(agents, str) else agents
    running = Batch(
        [job_of(agent, "", chosen) for agent in listed],
        gather_tasks(tasks, patterns, prompt, chosen.cwd or Path()),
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
    on_cell: Callable[[Cell], object] | None = None,
    **options: Unpack[BatchKeywords],
) -> BatchResult:
    """A blocking `batch`, for code with no event loop."""
    return anyio.run(
        lambda: batch(
            agents,
            prompt,
            each=each,
            tasks=tasks,
            attempts=attempts,
            first=first,
            parallel=parallel,
            name=name,
            scheduler=scheduler,
            apply=apply,
            on_cell=on_cell,
            **options,
        )
    )


class _ToProgram(BatchListener):
    def __init__(self, on_cell: Callable[[Cell], object] | None) -> None:
        self._on_cell = on_cell

    def changed(self, cell: Cell) -> None:
        try:
            if self._on_cell:
                self._on_cell(cell)
        except Exception:
            log.exception("on_cell failed; the batch goes on")
