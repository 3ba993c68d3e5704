"""The public interface to the history."""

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
    """A job in the history. Get one from `find_job` or `list_jobs`.

    Its methods block. `diff`, `apply`, `undo` and `remove` raise `BadRequest` while the job is
    queued or running.
    """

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
        """The job's prompt, with secrets masked."""
        return self._record.facts.prompt

    @property
    def cwd(self) -> Path:
        return Path(self._record.facts.cwd)

    @property
    def created_at(self) -> datetime:
        return datetime.fromisoformat(self._record.facts.created_at)

    @property
    def changes(self) -> Changes | None:
        """The files that the job changed. None until it ends, or if its folder was not watched."""
        return self._record.changes

    def events(self) -> Iterator[dict[str, Any]]:
        """The job's events so far, as in `run --ndjson`, plus `prompt` and `notice` events."""
        return read_events(self._record.events_file)

    def as_json(self) -> dict[str, Any]:
        """What `contenox job show --json` prints: the result so far, the state and the options."""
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
        """The patch, with nothing masked. `git apply` accepts it at the root of the repository."""
        with self._ended():
            self._record.require_patch()
            return self._record.patch_file.read_bytes()

    def apply(self) -> bool:
        """Merge the patch into the job's folder, or raise `PatchError` and change nothing.

        Returns whether any file changed, which is false if the folder already has the changes. The
        error is a `PatchDenied` if the job's policy denies one of them.
        """
        return self._transfer(reverse=False)

    def undo(self) -> bool:
        """Revert the patch in the job's folder, or raise `PatchError` and change nothing.

        Returns whether any file changed. The patch of a job in the real folder also has whatever
        the user edited during the job, so that is reverted too.
        """
        return self._transfer(reverse=True)

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until the job has ended. Returns False if `timeout` seconds pass first."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while (is_live := self._record.is_live) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return not is_live

    def cancel(self) -> None:
        """Ask the job to stop, as Ctrl-C would, and return at once. Use `wait` to see it end."""
        ring(self._record.bell)

    def remove(self) -> None:
        """Delete the job's record, including its patch."""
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
    """Find a job by its id or a unique prefix of that.

    `last` means the latest job in the repository around `cwd`. Raises `agentregistry.NotFoundError`
    if there is no such job.
    """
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
