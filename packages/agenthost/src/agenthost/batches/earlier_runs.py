"""Finding what earlier runs of a named batch did.

A batch keeps no file of its own. Each job's record says where in which batch it belongs, and is
written before the job starts, so a batch that was killed leaves nothing to repair.
"""

import json
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from hashlib import file_digest, sha256
from typing import Any

from agenthost.batches.cells import Cell
from agenthost.history.history import History
from agenthost.history.record import Record
from agenthost.jobs.job import Job
from agentregistry import StorageError


def key_of(name: str | None, cell: Cell) -> str:
    """A cell's key in the records. It is a hash, since a record could mask part of a task's id."""
    return _digest([name, cell.task, cell.agent, cell.attempt])


def place_in_batch(name: str | None, cell: Cell, job: Job, attached: str) -> dict[str, Any]:
    """For `Job.batch`. `work` tells whether a later run still asks for the same thing."""
    options = job.options
    judging = filter(None, [options.verify_once, options.tests, options.accept])
    asked = [job.prompt, attached, str(options.cwd), options.verify_as_json, job.schema]
    work = _digest([*asked, *judging])
    named = {"name": name, "task": cell.task, "attempt": cell.attempt}
    return named | {"cell": key_of(name, cell), "work": work}


def digest_of_attachments(job: Job) -> str:
    """A hash of the attached files. Pipes are left out, since they can be read only once."""
    digests = []
    for path in filter(os.path.isfile, job.options.files):
        with suppress(OSError), path.open("rb") as file:
            digests.append(file_digest(file, sha256).hexdigest())
    return _digest(digests)


def latest_jobs(history: History, keys: Collection[str]) -> dict[str, Record]:
    """The latest job of each of these cells that has one."""
    found: dict[str, Record] = {}
    for record in history.records():
        with suppress(StorageError):
            if (key := record.batch.get("cell", "")) in keys:
                found.setdefault(key, record)
    return found


def _digest(values: Sequence[Any]) -> str:
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
