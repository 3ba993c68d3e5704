"""One job's folder in the history, and the files in it."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from agenthost.errors import BadRequest, PatchDenied, PatchError
from agenthost.patches.differences import Comparison
from agenthost.patches.snapshots import Snapshot
from agenthost.patches.transfer import Patch, Transfer
from agenthost.patches.watch import Watch, note_applied
from agenthost.state.changes import Changes, FileChange, some_of, without_approval
from agentregistry import StorageError
from agentregistry.toolkit import COPIES, exclusive, is_held, replacing, write_json

VERSION = 1
_EXPORTED = ("job.json", "events.jsonl", "patch", "changes.json", "result.json")


@dataclass(frozen=True)
class Facts:
    """What is known of a job when it starts: `job.json`."""

    agent: str
    prompt: str
    options: Mapping[str, Any]
    created_at: str
    cwd: str
    root: str
    """The folder that the paths of its changes are relative to."""
    copy: str | None
    """The name of the copy that it works in. That is the id of the job which made it."""


@dataclass(frozen=True)
class SavedChanges:
    """The description of a job's patch: `changes.json`."""

    files: Sequence[FileChange]
    applied: bool
    denial: str | None
    """Why the policy forbids a copy's patch, if it does."""
    object_format: str
    end: Snapshot
    """The snapshot of the folder or copy when the job ended."""
    vanished: Sequence[str] = ()
    """Ignored files that a job in place removed or moved."""
    late: bool = False
    """Whether the patch was made long after the job died, so that it may hold later edits."""
    unapproved: Sequence[str] = ()
    """Files whose change needed an approval that nobody gave."""


class Record:
    """One job's folder in the history.

    - `job.json`: the `Facts`, written at the start.
    - `events.jsonl`: the events, appended as they happen.
    - `patch` and `changes.json`: what changed on disk, if that was watched.
    - `result.json`: the result, written at the end.
    - `running`, `queued` and `cancel`: a lock, a marker and a bell for a job that is live.

    The job's `state` is not stored, but derived from these, so it is right even after a crash.
    """

    def __init__(self, state: Path, job_id: str) -> None:
        self.id, self.state_folder = job_id, state
        self.folder = state / "jobs" / job_id
        self.events_file = self.folder / "events.jsonl"
        self.queued_mark = self.folder / "queued"
        self.bell = self.folder / "cancel"
        self.patch_file = self.folder / "patch"

    def running(self) -> AbstractContextManager[None]:
        """The job's process holds this lock. The kernel frees it, however that process ends."""
        return exclusive(self.folder / "running")

    @property
    def state(self) -> str:
        # Test the lock before the result. In the other order, a job that ended between the two
        # tests would appear to be lost.
        held = self.is_live
        if (self.folder / "result.json").exists():
            return "done"
        return "lost" if not held else "queued" if self.queued_mark.exists() else "running"

    @property
    def is_live(self) -> bool:
        """Whether the job's process holds its lock, which lasts a moment past saving the result."""
        return is_held(self.folder / "running")

    @property
    def exists(self) -> bool:
        return (self.folder / "job.json").exists()

    @cached_property
    def facts(self) -> Facts:
        saved = self._read("job.json") or {}
        if saved.pop("version", VERSION) != VERSION:
            raise StorageError(f"the job {self.id} is from a newer Contenox. Upgrade to read it.")
        try:
            return Facts(**saved)
        except TypeError as error:
            raise self.damaged("job.json") from error

    def save_facts(self, facts: Facts) -> None:
        self.facts = facts
        write_json(self.folder / "job.json", {"version": VERSION, **asdict(facts)})

    @property
    def batch(self) -> Mapping[str, Any]:
        """The job's place in a batch. It is empty for a job that ran by itself."""
        return self.facts.options.get("batch") or {}

    @property
    def result(self) -> dict[str, Any] | None:
        return self._read("result.json")

    def save_result(self, result: Mapping[str, Any]) -> None:
        write_json(self.folder / "result.json", result)

    @property
    def watch_folder(self) -> Path:
        copy = self.facts.copy
        return self.state_folder / COPIES / copy if copy else self.folder / "watch"

    @property
    def changes(self) -> Changes | None:
        saved = self._saved_changes()
        return Changes(saved.files, self.patch_file, saved.applied) if saved else None

    def require_patch(self) -> SavedChanges:
        if (saved := self._saved_changes()) is None:
            raise BadRequest(f"the job {self.id} has no patch: its folder was not compared")
        return saved

    def save_changes(
        self,
        watch: Watch,
        found: Comparison,
        denial: str | None,
        unapproved: Sequence[str] = (),
        *,
        late: bool = False,
    ) -> None:
        found.write_patch(self.patch_file)
        in_place, end = not watch.is_copy, replace(found.after, ignored=[])
        changes = SavedChanges(found.files, in_place, denial, watch.object_format, end)
        if in_place:
            changes = replace(changes, denial=None, vanished=found.vanished[:100], late=late)
        self._save(replace(changes, unapproved=unapproved))

    def move_end(self, end: Snapshot) -> None:
        """Replace the final snapshot with `end`, its equivalent in a copy that was recreated."""
        saved = replace(self.require_patch(), end=replace(end, ignored=[]))
        self._save(saved)
        self._set_applied(saved.applied)

    @property
    def holds_work(self) -> bool:
        """Whether removing the job would lose something that the user's folder does not have."""
        if changes := self.changes:
            return bool(changes.files) and not changes.applied
        return self.kept_copy is not None

    @property
    def kept_copy(self) -> Path | None:
        """Where the agent worked, if that is a copy which is still there."""
        with suppress(PatchError):
            return Watch.open(self.watch_folder).git.work_tree if self.facts.copy else None
        return None

    def apply_unreviewed(self) -> None:
        """For `--apply`. Nobody has seen the patch, so it must be complete and approved."""
        saved = self.require_patch()
        if unkept := [file.path for file in saved.files if not file.kept]:
            raise PatchError(f"the patch is not applied, as it lacks {some_of(unkept)}")
        if saved.unapproved:
            raise PatchDenied(f"the patch is not applied: {without_approval(saved.unapproved)}")
        self.transfer(reverse=False)

    def transfer(self, *, reverse: bool) -> bool:
        """Apply the patch, or undo it with `reverse`. Returns whether any file changed.

        If an earlier apply or undo in the same folder was interrupted, it is rolled back first.
        """
        root = Path(self.facts.root)
        if not root.is_dir():
            raise PatchError(f"the job's folder, {root}, is gone")
        transfer = Transfer(self.state_folder, root)
        with transfer.lock():
            if plan := transfer.plan:
                half_done = Record(self.state_folder, plan.job_id)
                if edited := transfer.put_back(partial(half_done._set_applied, plan.reverse)):
                    raise PatchError(
                        f"what the job {plan.job_id} had half done is put back, but for "
                        f"{some_of(edited)}, which you have edited since"
                    )
                if plan.job_id == self.id and plan.reverse != reverse:
                    return True
            return self._transfer(transfer, reverse)

    def _transfer(self, transfer: Transfer, reverse: bool) -> bool:
        saved = self.require_patch()
        if saved.denial and not reverse:
            raise PatchDenied(f"the patch is not applied: {saved.denial}")
        unkept = [file.path for file in saved.files if not file.kept]
        if unkept and not reverse and any(f.kept and f.status == "deleted" for f in saved.files):
            raise PatchError(
                f"the patch lacks {some_of(unkept)}, which a file it deletes may now be"
            )
        done = partial(self._set_applied, not reverse)
        if not any(file.kept for file in saved.files):
            done()
            return False
        objects = self.watch_folder / "git/objects"
        patch = Patch(
            self.id, self.patch_file, saved.files, saved.applied, saved.object_format, objects
        )
        return transfer.carry_out(patch, reverse=reverse, on_done=done)

    def export(self) -> dict[str, bytes]:
        """An ended job's files by name, for `take_in` on another machine."""
        files = (self.folder / name for name in _EXPORTED)
        return {file.name: file.read_bytes() for file in files if file.exists()}

    def take_in(self, files: Mapping[str, bytes]) -> None:
        """Fill this record from the `export` of a remote job, keeping our own id and folder."""
        # That machine has masked the prompt with the secrets of its own agent.
        self.save_facts(replace(self.facts, prompt=json.loads(files["job.json"])["prompt"]))
        for name in files.keys() & {"events.jsonl", "patch", "changes.json"}:
            with replacing(self.folder / name) as draft:
                draft.write_bytes(files[name])
        ours = {"job_id": self.id, "cwd": self.facts.cwd}
        self.save_result(json.loads(files["result.json"]) | ours)

    def size(self) -> int:
        """On disk, where even a small file takes a block."""
        with suppress(OSError), os.scandir(self.folder) as entries:
            return 4096 + sum(512 * entry.stat().st_blocks for entry in entries)
        return 0

    def _set_applied(self, applied: bool) -> None:
        if saved := self._saved_changes():
            if self.facts.copy:
                name = f"{self.facts.created_at}-{self.id}"
                note_applied(self.watch_folder, name, saved.end if applied else None)
            self._save(replace(saved, applied=applied))

    def _save(self, changes: SavedChanges) -> None:
        write_json(self.folder / "changes.json", asdict(changes))

    def _saved_changes(self) -> SavedChanges | None:
        if (saved := self._read("changes.json")) is None:
            return None
        try:
            files = [FileChange(**file) for file in saved.pop("files")]
            return SavedChanges(files, end=Snapshot(**saved.pop("end")), **saved)
        except (TypeError, KeyError) as error:
            raise self.damaged("changes.json") from error

    def _read(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError) as error:
            raise self.damaged(name) from error

    def damaged(self, name: str) -> StorageError:
        return StorageError(f"{self.folder / name} is damaged.", hint=("remove_job", self.id))
