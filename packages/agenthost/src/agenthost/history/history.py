"""All the records: adding one, finding one, and keeping within a size."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.history.record import Facts, Record
from agenthost.patches.cache import SnapshotCache
from agenthost.patches.replaced import drop_expired
from agenthost.patches.repository import home_of
from agentregistry import NotFoundError, Registry, RegistryError, StorageError
from agentregistry.toolkit import (
    COPIES,
    StopPipe,
    job_index,
    open_stop_pipe,
    remove_tree,
    writing_in,
)

SIZE_VARIABLE = "CONTENOX_HISTORY_BYTES"
DEFAULT_BYTES = 512 * 1024**2
UNAPPLIED_SECONDS = 30 * 24 * 3600
# A batch reads its jobs' records again when it ends, to apply patches and to write its reports.
UNNAMED_BATCH_SECONDS = 24 * 3600


def new_job_id() -> str:
    return os.urandom(6).hex()


def size_limit() -> int:
    given = os.environ.get(SIZE_VARIABLE) or str(DEFAULT_BYTES)
    if not (given.isascii() and given.isdigit() and len(given) < 20):
        raise BadRequest(f"{SIZE_VARIABLE} must be a number of bytes, such as {DEFAULT_BYTES}")
    return int(given)


@contextmanager
def open_history(state: Path | None = None) -> Iterator["History"]:
    with Registry.open(state) as registry:
        yield History(registry)


def find_record(given: str, cwd: Path) -> Record:
    with open_history() as history:
        return history.find(given, cwd.resolve())


class History:
    """The records of all jobs.

    Each record is a folder, and the registry's database has an index of them. A job's size is
    entered in the index only when it is closed, so the jobs without a size are those that are live
    or have died.
    """

    def __init__(self, registry: Registry) -> None:
        self.state_folder = registry.folder
        self._sessions = registry.sessions
        self._index = job_index(registry)

    def add(
        self, job_id: str, facts: Facts, home: Path, stack: ExitStack, *, queued: bool
    ) -> tuple[Record, StopPipe]:
        """Create a job's record. Returns it, with the pipe by which it can be cancelled.

        The job counts as live until `stack` is closed. It becomes the `last` job of the folder
        `home`.
        """
        record = Record(self.state_folder, job_id)
        with writing_in(record.folder.parent):
            stack.enter_context(record.running())
            stop_pipe = stack.enter_context(open_stop_pipe(record.stop_pipe))
            if queued:
                record.queued_mark.touch(mode=0o600)
            # Save the facts before the job is indexed. Other jobs read them to see which session it
            # uses.
            record.save_facts(facts)
            self._index.add(job_id, home)
        return record, stop_pipe

    def unclosed(self) -> list[Record]:
        """The jobs that are live or have died, in their order."""
        return [Record(self.state_folder, job_id) for job_id in self._index.without_size()]

    def live(self, *, besides: str | None = None) -> list[Record]:
        """The jobs that are running or queued, in their order."""
        found = []
        for record in self.unclosed():
            with suppress(RegistryError):
                if record.id != besides and record.facts and record.is_underway:
                    found.append(record)
        return found

    def live_in_session(self, name: str) -> list[Record]:
        """The running or queued jobs of a named session. None are found if the index is damaged."""
        with suppress(StorageError):
            return [record for record in self.live() if record.facts.session == name]
        return []

    def note_overlaps(self, root: Path, job_id: str) -> list[Record]:
        """Note in each job that is running in or around `root` that another now changes it too."""
        found = []
        for record in self.live(besides=job_id):
            terms = record.facts.terms
            is_near = terms.root.is_relative_to(root) or root.is_relative_to(terms.root)
            if terms.in_place and is_near and record.state == "running":
                record.note_overlap(job_id)
                found.append(record)
        return found

    def records(self) -> list[Record]:
        found = (Record(self.state_folder, job_id) for job_id in self._index.newest_first())
        return [record for record in found if record.exists]

    def newest_first_in(self, cwd: Path) -> list[Record]:
        found = self._index.newest_first_in(home_of(cwd.resolve()))
        return [Record(self.state_folder, job_id) for job_id in found]

    def latest_in(self, cwd: Path) -> Record | None:
        job_id = self._index.latest_in(home_of(cwd))
        return Record(self.state_folder, job_id) if job_id else None

    def find(self, given: str, cwd: Path) -> Record:
        """Find a job by its id, by a unique prefix, or as `last`, the latest around `cwd`."""
        if given != "last":
            return Record(self.state_folder, self._index.complete(given))
        if (record := self.latest_in(cwd)) is None:
            raise NotFoundError(f"no job has run in {home_of(cwd)}.", hint=("list_jobs",))
        return record

    def close(self, record: Record, *, worked: bool = True) -> None:
        """Delete a finished job's snapshots and copy, and enter its size in the index.

        The copy stays if the agent `worked` in it and no patch could be made, since the work
        exists nowhere else.
        """
        if not (worked and record.remaining_copy and record.changes is None):
            self._remove_workplace(record)
        self.note_size(record)

    def note_size(self, record: Record) -> None:
        self._index.set_size(record.id, record.size())

    def remove(self, record: Record) -> None:
        from agenthost.workplaces.landing import back_up_before_removal

        with suppress(RegistryError, BadRequest):
            back_up_before_removal(self.state_folder, record.require_patch())
        self._remove_workplace(record)
        root = None
        with suppress(RegistryError):
            root = record.facts.terms.root
        (record.folder / "job.json").unlink(missing_ok=True)
        remove_tree(record.folder)
        self._index.remove(record.id)
        if root and self._index.latest_in(home_of(root)) is None:
            SnapshotCache.of(self.state_folder, root).drop()

    def prune(self, limit: int) -> None:
        """Remove the oldest records until the rest fit, and the caches that have expired."""
        if (excess := self._index.total_size() - limit) > 0:
            self._remove_oldest(excess)
        drop_expired(self.state_folder)
        for cache in SnapshotCache.expired(self.state_folder):
            cache.drop()

    def _remove_oldest(self, excess: int) -> None:
        from agenthost.patches.transfer import interrupted

        half_applied = {each.job_id for each in interrupted(self.state_folder)}
        # Never remove the newest job. It has just ended, and its result points to its patch.
        for job_id, size in self._index.sizes_oldest_first()[:-1]:
            record = Record(self.state_folder, job_id)
            if excess > 0 and job_id not in half_applied and not _is_spared(record):
                self.remove(record)
                excess -= size

    def _remove_workplace(self, record: Record) -> None:
        """Delete a job's snapshots, and its copy unless a named session still uses that."""
        remove_tree(record.folder / "watch")
        copy = self.state_folder / COPIES / record.id
        if copy.exists() and all(saved.copy != record.id for saved in self._sessions.list()):
            remove_tree(copy)


def _is_spared(record: Record) -> bool:
    """Whether pruning must keep a record: it has recent unapplied work, or a batch needs it."""
    with suppress(RegistryError, ValueError):
        age = time.time() - datetime.fromisoformat(record.facts.created_at).timestamp()
        if record.batch and (record.batch["name"] or age < UNNAMED_BATCH_SECONDS):
            return True
        return record.holds_work and age < UNAPPLIED_SECONDS
    return False
