"""All the records: adding one, tidying up after jobs that died, and keeping within a size."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.history.lost_job import save_lost_changes
from agenthost.history.record import Facts, Record
from agenthost.patches.cache import SnapshotCache, key_of
from agenthost.patches.repository import home_of
from agenthost.patches.transfer import interrupted
from agenthost.state.events import Notice
from agentregistry import NotFoundError, Registry, RegistryError
from agentregistry.toolkit import (
    COPIES,
    Bell,
    job_index,
    listening,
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


class History:
    """The records of all jobs.

    Each record is a folder, and the registry's database has an index of them. A job's size is
    entered in the index only when it is closed, so the jobs without a size are those that are live
    or have died.
    """

    def __init__(self, registry: Registry) -> None:
        self._state = registry.folder
        self._sessions = registry.sessions
        self._index = job_index(registry)

    def add(
        self, job_id: str, facts: Facts, home: Path, stack: ExitStack, *, queued: bool
    ) -> tuple[Record, Bell]:
        """Create a job's record. Returns it, with the bell that rings when the job is cancelled.

        The job counts as live until `stack` is closed. It becomes the `last` job of the folder
        `home`.
        """
        record = Record(self._state, job_id)
        with writing_in(record.folder.parent):
            stack.enter_context(record.running())
            bell = stack.enter_context(listening(record.bell))
            if queued:
                record.queued_mark.touch(mode=0o600)
            # Save the facts before the job is indexed. Other jobs read them to see which session it
            # uses.
            record.save_facts(facts)
            self._index.add(job_id, home)
        return record, bell

    def live(self) -> list[Record]:
        """The jobs that are running or queued, in their order."""
        found = []
        for record in (Record(self._state, job_id) for job_id in self._index.without_size()):
            with suppress(RegistryError):
                if record.facts and record.state in ("queued", "running"):
                    found.append(record)
        return found

    def records(self) -> list[Record]:
        found = (Record(self._state, job_id) for job_id in self._index.newest_first())
        return [record for record in found if record.exists]

    def find(self, given: str, cwd: Path) -> Record:
        """Find a job by its id, by a unique prefix, or as `last`, the latest around `cwd`."""
        job_id = self._index.latest_in(home_of(cwd)) if given == "last" else None
        if given == "last" and job_id is None:
            raise NotFoundError(f"no job has run in {home_of(cwd)}.", hint=("list_jobs",))
        return Record(self._state, job_id or self._index.complete(given))

    def close(self, record: Record, *, worked: bool = True) -> None:
        """Delete a finished job's snapshots and copy, and enter its size in the index.

        The copy is kept if the agent `worked` in it and no patch could be made, since the work
        exists nowhere else.
        """
        if not (worked and record.facts.copy and record.changes is None and record.kept_copy):
            self._release_watch(record)
        self._index.set_size(record.id, record.size())

    def remove(self, record: Record) -> None:
        self._release_watch(record)
        root = None
        with suppress(RegistryError):
            root = Path(record.facts.root)
        (record.folder / "job.json").unlink(missing_ok=True)
        remove_tree(record.folder)
        self._index.remove(record.id)
        if root and self._index.latest_in(home_of(root)) is None:
            SnapshotCache(self._state, key_of(root)).drop()

    def prune(self, limit: int) -> None:
        """Remove the oldest records until the rest fit, and the caches that have expired."""
        excess = self._index.total_size() - limit
        half_applied = {plan.job_id for plan in interrupted(self._state)} if excess > 0 else ()
        # Never remove the newest job. It has just ended, and its result points to its patch.
        for job_id, size in self._index.sizes_oldest_first()[:-1] if excess > 0 else ():
            record = Record(self._state, job_id)
            if excess > 0 and job_id not in half_applied and not _is_spared(record):
                self.remove(record)
                excess -= size
        for cache in SnapshotCache.expired(self._state):
            cache.drop()

    def tidy(self, cwd: Path, busy_with: str | None = None) -> list[Notice]:
        """Close the records of jobs that died, and return notices of work that was left unfinished.

        `busy_with` is a job that the caller is about to apply or undo, and needs no notice about.
        """
        unclosed = [Record(self._state, job_id) for job_id in self._index.without_size()]
        died = [record for record in unclosed if not record.is_live]
        for record in died:
            self._finish_for(record)
        notices = {}
        for job_id in filter(None, [*(r.id for r in died), self._index.latest_in(home_of(cwd))]):
            with suppress(RegistryError):
                notices[job_id] = _loss_notice(Record(self._state, job_id))
        for plan in interrupted(self._state):
            doing = "undoing" if plan.reverse else "applying"
            problem = f"{doing} the job {plan.job_id} was cut short, so {plan.root} is half patched"
            notices[plan.job_id] = Notice(problem, ("half_patched", plan.job_id))
        return [notice for job_id, notice in notices.items() if notice and job_id != busy_with]

    def _finish_for(self, record: Record) -> None:
        try:
            save_lost_changes(record, late=True)
            self.close(record)
        except RegistryError:
            if record.exists:
                self._index.set_size(record.id, record.size())
            else:
                self.remove(record)

    def _release_watch(self, record: Record) -> None:
        """Delete a job's snapshots, and its copy unless a named session still uses that."""
        remove_tree(record.folder / "watch")
        copy = self._state / COPIES / record.id
        if copy.exists() and all(saved.copy != record.id for saved in self._sessions.list()):
            remove_tree(copy)


def _loss_notice(record: Record) -> Notice | None:
    """What to tell the user about a job that died. None if it left nothing to deal with."""
    if record.state != "lost":
        return None
    died, changes = f"the job {record.id} died", record.changes
    if changes is None:
        place = record.kept_copy
        return (
            Notice(f"{died}, and no patch could be made; its work is in {place}") if place else None
        )
    if not changes.files or changes.applied == bool(record.facts.copy):
        return None
    if record.facts.copy:
        return Notice(f"{died}, and its patch is kept", ("see_patch", record.id))
    problem = f"{died}, and may have left half a change in {record.facts.root}"
    if record.require_patch().late:
        problem += ". Its patch was made later, and also has what you changed until then"
    return Notice(problem, ("undo_job", record.id))


def _is_spared(record: Record) -> bool:
    """Whether pruning must keep a record: it has recent unapplied work, or a batch needs it."""
    with suppress(RegistryError, ValueError):
        age = time.time() - datetime.fromisoformat(record.facts.created_at).timestamp()
        if record.batch and (record.batch["name"] or age < UNNAMED_BATCH_SECONDS):
            return True
        return record.holds_work and age < UNAPPLIED_SECONDS
    return False
