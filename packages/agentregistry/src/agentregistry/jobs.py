"""The index of the job history: which jobs there are, in which order, where, and how large.

The records themselves are folders that agenthost writes, since they grow while a job runs.
"""

import os
import re
from pathlib import Path

from agentregistry.database import Database
from agentregistry.errors import InvalidError, NotFoundError, StorageError


class JobIndex:
    """A job's `folder` is the root of its repository, or else its working folder."""

    def __init__(self, database: Database) -> None:
        if database.is_outdated:
            raise StorageError(f"cannot write to {database.path}. Make it writable.")
        self._database = database

    def add(self, job_id: str, folder: Path) -> None:
        self._change("INSERT INTO jobs (id, folder) VALUES (?, ?)", job_id, os.fsencode(folder))

    def set_size(self, job_id: str, size: int) -> None:
        """A job has a size once nothing more is to be added to its record."""
        self._change("UPDATE jobs SET bytes = ? WHERE id = ?", size, job_id)

    def remove(self, job_id: str) -> None:
        self._change("DELETE FROM jobs WHERE id = ?", job_id)

    def newest_first(self) -> list[str]:
        return self._ids("ORDER BY number DESC")

    def without_size(self) -> list[str]:
        return self._ids("WHERE bytes IS NULL ORDER BY number")

    def latest_in(self, folder: Path) -> str | None:
        found = self._ids("WHERE folder = ? ORDER BY number DESC LIMIT 1", os.fsencode(folder))
        return found[0] if found else None

    def newest_first_in(self, folder: Path) -> list[str]:
        return self._ids("WHERE folder = ? ORDER BY number DESC", os.fsencode(folder))

    def sizes_oldest_first(self) -> list[tuple[str, int]]:
        query = "SELECT id, bytes FROM jobs WHERE bytes IS NOT NULL ORDER BY number"
        return self._database.select(lambda row: (row["id"], int(row["bytes"])), query)

    def total_size(self) -> int:
        return int(self._database.execute("SELECT total(bytes) FROM jobs")[0][0])

    def complete(self, prefix: str) -> str:
        """The one id that starts with `prefix`."""
        is_prefix = re.fullmatch("[0-9a-f]+", prefix)
        found = self._ids("WHERE id GLOB ? LIMIT 5", f"{prefix:.100}*") if is_prefix else []
        if len(found) > 1:
            raise InvalidError(f"{prefix!r} could be {' or '.join(found)}. Give more of the id.")
        if not found:
            raise NotFoundError(f"there is no job {prefix!r:.100}.", hint=("list_jobs",))
        return found[0]

    def _ids(self, clause: str, *values: object) -> list[str]:
        query = f"SELECT id FROM jobs {clause}"
        return self._database.select(lambda row: str(row["id"]), query, *values)

    def _change(self, statement: str, *values: object) -> None:
        with self._database.transaction():
            self._database.execute(statement, *values)
