"""One job's folder in the history, and the files in it."""

import glob
import json
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from agenthost.errors import BadRequest
from agenthost.patches.baseline import note_applied
from agenthost.state.changes import Changes
from agenthost.stored import parse_stored
from agenthost.workplaces.opening import copy_in
from agenthost.workplaces.saved_patch import TEXT, VERSIONS, SavedChanges, SavedPatch
from agenthost.workplaces.terms import Checks, Terms, absolute, kind_of
from agentregistry import StorageError
from agentregistry.toolkit import COPIES, exclusive, is_held, replacing, write_json

T = TypeVar("T")

VERSION = 2
_EXPORTED = ("job.json", "events.jsonl", TEXT, VERSIONS, "changes.json", "result.json")


@dataclass(frozen=True)
class Facts:
    """What is known of a job when it starts: `job.json`."""

    agent: str
    prompt: str
    options: Mapping[str, Any]
    created_at: str
    cwd: str
    terms: Terms
    copy: str | None
    """The name of the copy that it works in. That is the id of the job which made it."""

    @property
    def session(self) -> str | None:
        return self.options.get("session")


class Record:
    """One job's folder in the history.

    - `job.json`: the `Facts`, written at the start.
    - `events.jsonl`: the events, appended as they happen.
    - `changes.json`, with the files of `workplaces/saved_patch.py`: what changed on disk.
    - `overlaps/`: a file named after each job that could change the same folder meanwhile.
    - `superseded`: a marker for a job of a named batch whose task has changed since.
    - `result.json`: the result, written at the end.
    - `running`, `queued` and `cancel`: a lock, a marker and a stop pipe for a job that is live.

    The job's `state` is not stored, but derived from these, so it is right even after a crash.
    """

    def __init__(self, state: Path, job_id: str) -> None:
        self.id, self.state_folder = job_id, state
        self.folder = state / "jobs" / job_id
        self.events_file = self.folder / "events.jsonl"
        self.queued_mark = self.folder / "queued"
        self.stop_pipe = self.folder / "cancel"
        self.patch_file = self.folder / TEXT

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
    def is_underway(self) -> bool:
        return self.state in ("queued", "running")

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
        if saved.get("version") not in (None, 1, VERSION):
            raise StorageError(f"the job {self.id} is from a newer Contenox. Upgrade to read it.")
        if saved.get("version") == 1:
            with suppress(LookupError, TypeError, AttributeError):
                saved["terms"] = _terms_of_version_1(saved)
        return self._parsed(Facts, saved, "job.json")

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

    @property
    def has_passed(self) -> bool:
        """Whether the job has checks, and nothing but landing its patch has failed."""
        if not (self.facts.terms.checks and (result := self.result)):
            return False
        error = result["error"]
        return not error or (error["kind"] == "apply_failed" and bool(result.get("verdict")))

    @property
    def is_superseded(self) -> bool:
        """Whether a later run of its batch has asked for something else."""
        return (self.folder / "superseded").exists()

    def set_superseded(self, superseded: bool) -> None:
        if superseded:
            (self.folder / "superseded").touch(mode=0o600)
        else:
            (self.folder / "superseded").unlink(missing_ok=True)

    def save_result(self, result: Mapping[str, Any]) -> None:
        write_json(self.folder / "result.json", result)

    @property
    def workplace_folder(self) -> Path:
        """Where the job's workplace keeps its state: its snapshots, and any copy."""
        copy = self.facts.copy
        return self.state_folder / COPIES / copy if copy else self.folder / "watch"

    @property
    def remaining_copy(self) -> Path | None:
        """Where the agent worked, if that is a copy which is still there."""
        return copy_in(self.workplace_folder) if self.facts.copy else None

    @property
    def saved_changes(self) -> SavedChanges | None:
        saved = self._read("changes.json")
        if saved is None:
            return None
        saved.setdefault("is_in_place", self.facts.terms.in_place)  # Version 1 does not say.
        return self._parsed(SavedChanges, saved, "changes.json")

    def save_changes(self, changes: SavedChanges) -> None:
        write_json(self.folder / "changes.json", asdict(changes))

    def set_applied(self, applied: bool) -> None:
        """Note whether the user's folder has the patch, also for a later job in the same copy."""
        if saved := self.saved_changes:
            if self.facts.copy:
                note_applied(
                    self.workplace_folder, self.sortable_name, saved.end if applied else None
                )
            part = () if applied or saved.applied else saved.applied_paths
            self.save_changes(replace(saved, applied=applied, applied_paths=part))

    @property
    def changes(self) -> Changes | None:
        saved = self.saved_changes
        return Changes(saved.files, self.patch_file, saved.applied, saved.branch) if saved else None

    def require_patch(self) -> SavedPatch:
        if (saved := self.saved_changes) is None:
            raise BadRequest(f"the job {self.id} has no patch: its folder was not compared")
        terms = self.facts.terms
        return SavedPatch(
            self.id, self.folder, terms.root, saved, self.workplace_folder, terms.head
        )

    @property
    def sortable_name(self) -> str:
        """A name that sorts after those of the earlier jobs in the same copy."""
        return f"{self.facts.created_at}-{self.id}"

    @property
    def overlapping(self) -> list[str]:
        """The ids of the jobs that could change the user's folder while this one ran in it."""
        return [file.name for file in self.folder.glob("overlaps/*")]

    def note_overlap(self, job_id: str) -> None:
        (self.folder / "overlaps").mkdir(mode=0o700, exist_ok=True)
        (self.folder / "overlaps" / job_id).touch(mode=0o600)

    @property
    def holds_work(self) -> bool:
        """Whether removing the job would lose something that the user's folder does not have."""
        if changes := self.saved_changes:
            has_landed = changes.applied or (changes.branch and not self.facts.session)
            return bool(changes.ignored or (changes.files and not has_landed))
        return self.remaining_copy is not None

    def export(self) -> dict[str, bytes]:
        """An ended job's files by name, for `take_in` on another machine."""
        files = (self.folder / name for name in _EXPORTED)
        return {file.name: file.read_bytes() for file in files if file.exists()}

    def take_in(self, files: Mapping[str, bytes]) -> None:
        """Fill this record from the `export` of a remote job, keeping our own id and folder."""
        theirs, terms = json.loads(files["job.json"]), self.facts.terms
        # Lines that ran the agent's code in a sandbox there must not run it without one here.
        for key in ("set_up", "checks"):
            if (line := getattr(terms, key)) and (theirs["terms"][key] or {}).get("sandbox"):
                terms = replace(terms, **{key: replace(line, sandbox=True)})
        # That machine has masked the prompt with the secrets of its own agent.
        self.save_facts(replace(self.facts, prompt=theirs["prompt"], terms=terms))
        for name in files.keys() & {"events.jsonl", TEXT, VERSIONS, "changes.json"}:
            with replacing(self.folder / name) as draft:
                draft.write_bytes(files[name])
        ours = {"job_id": self.id, "cwd": self.facts.cwd}
        self.save_result(json.loads(files["result.json"]) | ours)

    def size(self) -> int:
        """On disk, where even a small file takes a block."""
        with suppress(OSError):
            return 4096 + sum(512 * path.lstat().st_blocks for path in self.folder.rglob("*"))
        return 0

    def _parsed(self, kind: type[T], saved: object, name: str) -> T:
        try:
            return parse_stored(kind, saved)
        except ValueError as error:
            raise self.damaged(name) from error

    def _read(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError) as error:
            raise self.damaged(name) from error

    def still_running(self) -> BadRequest:
        """The error for whatever needs a job that has ended."""
        state = "queued" if self.state == "queued" else "running"
        problem = f"the job {self.id} is still {state}; try again when it has ended."
        return BadRequest(problem, hint=("live_job", self.id))

    def damaged(self, name: str) -> StorageError:
        return StorageError(f"{self.folder / name} is damaged.", hint=("remove_job", self.id))


def _terms_of_version_1(saved: Mapping[str, Any]) -> Terms:
    """Version 1 has no terms, but its options say all of them except the commit."""
    options = saved["options"]
    kind = kind_of(copy=bool(saved["copy"]), isolate=bool(options.get("isolate")))
    cwd, hidden = Path(saved["cwd"]), []
    for given in map(os.path.expanduser, options.get("hide", ())):
        # It was relative to the shell's folder, which is unknown with `--cwd`. Try likely ones.
        starts = [cwd, *(cwd.parents if options.get("cwd") else ())]
        places = (start / given for start in starts)
        hidden += [place for place in places if glob.glob(str(place))] or [cwd / given]  # noqa: PTH207
    sandboxing = ("isolate", "sandbox", "sandbox_write", "hide", "allow_host")
    checks = None
    if line := options.get("verify"):
        checks = Checks(
            (line,),
            allow_host=tuple(options.get("allow_host", ())),
            pass_env=tuple(options.get("pass_env", ())),
            sandbox=any(map(options.get, sandboxing)),
        )
    return Terms(kind, Path(saved["root"]), hidden=absolute(hidden), checks=checks)
