"""The public interface to the history."""

import math
import time
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from anyio.from_thread import start_blocking_portal

from agenthost.errors import BadRequest, PatchDenied, PatchError
from agenthost.history.event_log import read_events
from agenthost.history.history import open_history
from agenthost.history.record import Record
from agenthost.history.replay import POLL_SECONDS, follow, recorded_events, replayed
from agenthost.history.stored_result import DIED, outline_of, result_in
from agenthost.jobs.apply import land_record, paths_below
from agenthost.jobs.control import Control
from agenthost.jobs.notices import log_notice
from agenthost.jobs.recovery import recover
from agenthost.local.folders import PathLike
from agenthost.patches.baseline import Baseline
from agenthost.patches.differences import Comparison
from agenthost.patches.git import unusable
from agenthost.patches.transfer import interrupted
from agenthost.state.changes import Changes, FileChange, some_of
from agenthost.state.events import Event, Notice
from agenthost.state.result import Result
from agenthost.state.verdicts import Word
from agentregistry import StorageError
from agentregistry.toolkit import request_stop


class SavedJob:
    """A job in the history. Get one from `find_job` or `list_jobs`.

    Its methods block, except `follow`. `result`, `apply`, `commit`, `undo` and `remove` raise
    `BadRequest` while the job is queued or running.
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
        """The files that the job changed. None until it ends, or if its folder was not compared."""
        return self._record.changes

    @property
    def verdict(self) -> Word | None:
        """The job's verdict. None until it ends, or if no check has judged its work."""
        return outline_of(self._record).verdict

    def result(self) -> Result:
        """The job's result, as `run` returns it. That of a lost job has an `error`."""
        with self._ended():
            return result_in(self._record)

    def replay(self) -> Iterator[Event]:
        """The job's events so far, as `on_event` gets them. Chunks of a message may be joined."""
        return (event for event in recorded_events(self._record) if event.type)

    async def follow(self) -> AsyncGenerator[Event]:
        """Yield the events of `replay`, and then each new one, until the job has ended.

        Any process can follow a job, any number of times. A slow reader does not delay it.
        """
        async with aclosing(follow(self._record)) as events:
            async for event in events:
                if event.type:
                    yield event

    def events(self) -> Iterator[dict[str, Any]]:
        """The job's log so far, as JSON: the events of `run --ndjson`, prompts and notices."""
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
        """The patch, with nothing masked. `git apply` accepts it at the root of the repository.

        For a job that is running, it is what has changed so far.
        """
        with self._so_far() as found:
            if found:
                found.write_patch(file := found.git.folder / "patch")
                return file.read_bytes()
        with self._ended():
            self._record.require_patch()
            return self._record.patch_file.read_bytes()

    def apply(self, *paths: PathLike, merge: bool = False, force: bool = False) -> bool:
        """Merge the patch into the job's folder, or raise `PatchError` and change nothing.

        `paths` limit it to those files and folders, relative to the repository's root. Returns
        whether any file changed, which is false if the folder already has the changes. The error is
        a `PatchDenied` if the job's policy denies one of them. `force` goes on with a patch that
        lacks a file, or that discards uncommitted work. With `merge`, a patch that conflicts is
        applied too, with conflict markers, and the `PatchError` that follows names those files.
        The patch of a job that failed is applied with a warning.
        """
        conflicts: list[str] | None = [] if merge else None
        with self._ended():
            only = paths_below(self._record, paths) if paths else None
            changed = land_record(self._record, force=force, only=only, conflicts=conflicts)
        if changed:
            warn_of_failure(self._record)
        if conflicts:
            problem = f"the patch is applied, but conflicts are left in {some_of(conflicts)}"
            raise PatchError(problem, hint=("resolve", self.id))
        return changed

    def commit(self, branch: str | None = None, *, force: bool = False) -> str:
        """Put the patch on a new branch, by default `contenox/ID`, and return the branch's name.

        It starts at the commit that the job started on. Your files, index and current branch stay
        as they are. If you had uncommitted work then, the checks run again without it, unless
        `force` is true. Raises `PatchError` if they fail, or if the patch builds on that work.
        """
        from agenthost.jobs.commit import commit_if_it_passes

        committing = partial(commit_if_it_passes, self._record, Control(), log_notice)
        # The caller may be in an event loop already, so the checks get one in another thread.
        with self._ended(), start_blocking_portal() as portal:
            self._record.require_patch()
            if failure := portal.call(partial(committing, branch=branch, force=force)):
                kind = PatchDenied if failure.kind == "denied" else PatchError
                raise kind(failure.message, hint=failure.hint)
        warn_of_failure(self._record)
        return self._record.require_patch().changes.branch or ""

    def undo(self, *, force: bool = False) -> bool:
        """Revert the patch in the job's folder, or raise `PatchError` and change nothing.

        Returns whether any file changed. The patch of a job in the real folder also has whatever
        the user edited during the job, so that is reverted too. `force` goes on if it would take
        back work that may not be the job's.
        """
        with self._ended():
            return land_record(self._record, reverse=True, force=force)

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until the job has ended. Returns False if `timeout` seconds pass first."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while (is_live := self._record.is_live) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return not is_live

    def cancel(self) -> None:
        """Ask the job to stop, as Ctrl-C would, and return at once. Use `wait` to see it end."""
        request_stop(self._record.stop_pipe)

    def remove(self) -> None:
        """Delete the job's record, including its patch."""
        state = self._record.state_folder
        with self._ended(), open_history(state) as history:
            if any(each.job_id == self.id for each in interrupted(state)):
                problem = f"the job {self.id} is half applied, and is needed to mend that"
                raise BadRequest(problem, hint=("half_patched", self.id))
            history.remove(self._record)

    @contextmanager
    def _so_far(self) -> Iterator[Comparison | None]:
        """Compare a running job's files. Yields None if it is not running, or has no copy yet."""
        record, found = self._record, None
        with TemporaryDirectory() as scratch:
            with suppress(PatchError, OSError):  # It may end, and remove its copy, at any moment.
                if self.state == "running":
                    baseline = Baseline.open(record.workplace_folder)
                    found = baseline.peek(Path(scratch, "git"), [record.state_folder.resolve()])
            yield found

    @contextmanager
    def _ended(self) -> Iterator[None]:
        if self._record.is_underway:
            raise self._record.still_running()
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
        _warn(recover(history, Path.cwd()))
        return list(map(SavedJob, history.records()))


def look_up(job_id: str, cwd: Path, *, to_change: bool = False) -> SavedJob:
    with open_history() as history:
        record = history.find(job_id, cwd.resolve())
        _warn(recover(history, cwd.resolve(), record.id if to_change else None))
        return SavedJob(record)


def record_of(job: SavedJob) -> Record:
    """For the command line: the part of a job that is not public."""
    return job._record


def files_of(job: SavedJob) -> Sequence[FileChange]:
    """For the command line: the files of a job's patch, or those that it has changed so far."""
    with job._so_far() as found:
        if found:
            return found.files
    with job._ended():
        return job._record.require_patch().changes.files


def latest_unapplied(cwd: Path) -> SavedJob | None:
    """The latest job around `cwd` whose patch has changes, and has landed nowhere."""
    with open_history() as history:
        for record in history.newest_first_in(cwd):
            with suppress(StorageError):
                if (
                    (found := record.changes)
                    and found.files
                    and not (found.applied or found.branch)
                ):
                    return SavedJob(record)
    return None


def warn_of_failure(record: Record) -> None:
    """Warn, if the patch that has just landed is that of a job that failed."""
    if error := outline_of(record).error:
        log_notice(Notice(f"that is the patch of a job that did not succeed: {error.kind}"))


def _warn(notices: Iterable[Notice]) -> None:
    for notice in notices:
        log_notice(notice)
