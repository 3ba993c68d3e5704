"""The history, as a program sees it."""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from agenthost.errors import BadRequest
from agenthost.history.event_log import read_events
from agenthost.history.history import open_history
from agenthost.history.record import Record
from agenthost.history.replay import POLL_SECONDS, replayed
from agenthost.history.stored_result import DIED
from agenthost.local.folders import PathLike
from agenthost.patches.git import unusable
from agenthost.patches.transfer import interrupted
from agenthost.state.changes import Changes
from agenthost.state.events import Notice
from agenthost.state.result import Result
from agentregistry.toolkit import ring

log = logging.getLogger("agenthost")


class SavedJob:
    """A job in the history. Get one from `find_job` or `list_jobs`. Its methods block."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self.id = record.id

    def __repr__(self) -> str:
        return f"<SavedJob {self.id}, {self.state}>"

    @property
    def state(self) -> str:
        """`queued`, `running`, `done` if it has a result, or `lost` if its process died."""
        return self._record.state

    @property
    def agent(self) -> str:
        return self._record.facts.agent

    @property
    def prompt(self) -> str:
        return self._record.facts.prompt

    @property
    def cwd(self) -> Path:
        return Path(self._record.facts.cwd)

    @property
    def created_at(self) -> datetime:
        return datetime.fromisoformat(self._record.facts.created_at)

    @property
    def changes(self) -> Changes | None:
        return self._record.changes

    def events(self) -> Iterator[dict[str, Any]]:
        """Its events so far, as in `run --ndjson`, and its `prompt`s and `notice`s."""
        return read_events(self._record.events_file)

    def as_json(self) -> dict[str, Any]:
        """What `contenox job show --json` prints: the result so far, and how the job was given."""
        facts, state, changes = self._record.facts, self.state, self.changes
        told = replayed(self._record).result(facts.agent).as_json()
        saved = self._record.result or {}
        saved.pop("hint", None)
        if state == "lost":
            saved["error"] = Result(facts.agent, error=DIED).as_json()["error"]
        return {
            **told,
            **saved,
            "job_id": self.id,
            "cwd": facts.cwd,
            "changes": changes and changes.as_json(),
            "state": state,
            "prompt": facts.prompt,
            "options": facts.options,
            "created_at": facts.created_at,
        }

    def diff(self) -> bytes:
        """The patch, exactly. `git apply` takes it, at the root of the repository."""
        with self._ended():
            self._record.require_patch()
            return self._record.patch_file.read_bytes()

    def apply(self) -> bool:
        """Merge the patch into the job's folder, or raise `PatchError` and change nothing.

        Tells whether a file changed, which none does if the patch is there already.
        """
        return self._transfer(reverse=False)

    def undo(self) -> bool:
        """Take the patch out of the job's folder again, on the same terms as `apply`."""
        return self._transfer(reverse=True)

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until the job has ended, and tell whether it has."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while (is_live := self._record.is_live) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return not is_live

    def cancel(self) -> None:
        """Ask the job to stop, as Ctrl-C would, in whichever process it is. See `wait`."""
        ring(self._record.bell)

    def remove(self) -> None:
        """Forget the job, with its patch."""
        state = self._record.state_folder
        with self._ended(), open_history(state) as history:
            if any(plan.job_id == self.id for plan in interrupted(state)):
                problem = f"the job {self.id} is half applied, and is needed to mend that"
                raise BadRequest(problem, hint=("half_patched", self.id))
            history.remove(self._record)

    def _transfer(self, *, reverse: bool) -> bool:
        with self._ended():
            return self._record.transfer(reverse=reverse)

    @contextmanager
    def _ended(self) -> Iterator[None]:
        if (state := self.state) in ("queued", "running"):
            problem = f"the job {self.id} is still {state}; try again when it has ended."
            raise BadRequest(problem, hint=("live_job", self.id))
        try:
            yield
        except OSError as error:
            raise unusable(error) from error


def find_job(job_id: str, cwd: PathLike = ".") -> SavedJob:
    """A job by its id, or a start of that. `last` is the latest in the repository around `cwd`."""
    return look_up(job_id, Path(cwd))


def list_jobs() -> list[SavedJob]:
    """Every job in the history, the newest first."""
    with open_history() as history:
        _warn(history.tidy(Path.cwd()))
        return list(map(SavedJob, history.records()))


def look_up(job_id: str, cwd: Path, *, to_change: bool = False) -> SavedJob:
    with open_history() as history:
        record = history.find(job_id, cwd.resolve())
        _warn(history.tidy(cwd.resolve(), record.id if to_change else None))
        return SavedJob(record)


def record_of(job: SavedJob) -> Record:
    """For the command line: the part of a job that is not public."""
    return job._record


def _warn(notices: Iterable[Notice]) -> None:
    for notice in notices:
        log.warning("%s", notice.message, extra={"hint": notice.hint})
