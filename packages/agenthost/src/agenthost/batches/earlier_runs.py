"""Finding what earlier runs of a named batch did.

A batch keeps no file of its own. Each job's record says where in which batch it belongs, and is
written before the job starts, so a batch that was killed leaves nothing to repair.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import Any

from agenthost.batches.cells import Cell
from agenthost.history.history import History
from agenthost.history.record import Record
from agenthost.jobs.job import Job
from agentregistry import StorageError

CellKey = tuple[str, str, int]
"""A task's id, an agent's name and an attempt."""


def place_in_batch(name: str | None, cell: Cell, job: Job) -> dict[str, Any]:
    """For `Job.batch`. `digest` tells whether a later run still asks for the same work."""
    asked = [job.prompt, str(job.cwd), job.verify, job.schema]
    digest = sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()[:16]
    return {"name": name, "task": cell.task, "attempt": cell.attempt, "digest": digest}


def latest_jobs(history: History, name: str) -> Iterator[tuple[CellKey, Record]]:
    """The latest job of each cell that has one."""
    seen = set()
    for record in history.records():
        with suppress(StorageError):
            if record.batch.get("name") == name:
                key = (record.batch["task"], record.facts.agent, record.batch["attempt"])
                if key not in seen:
                    seen.add(key)
                    yield key, record
