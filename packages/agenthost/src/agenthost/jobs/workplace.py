"""Where a job works, what it changed there, and whether it was allowed to."""

import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from agenthost.history.record import Record
from agenthost.jobs.job import Job
from agenthost.jobs.plan import Plan
from agenthost.launch.isolation import Isolation
from agenthost.launch.launch import Launch
from agenthost.launch.relocation import Relocation
from agenthost.patches.cache import SnapshotCache, key_of
from agenthost.patches.differences import Comparison
from agenthost.patches.git import in_thread
from agenthost.patches.judging import denial_of, objections
from agenthost.patches.repository import Repository
from agenthost.patches.snapshots import Snapshot
from agenthost.patches.watch import Watch
from agenthost.state.changes import some_of
from agenthost.state.events import Notice
from agentregistry import state_folder
from agentregistry.toolkit import write_json, writing_in
from libacp.toolkit import lifeline, temporary_folder

APPROVALS = "approved.json"


@dataclass(frozen=True)
class Review:
    """The changes at one moment, and what the policy says of them."""

    found: Comparison
    denial: str | None
    """Why the policy denies one of the changes, if it does."""
    unapproved: Sequence[str]
    """The files whose change needed an approval that nobody gave."""


def origin_of(cwd: Path) -> Repository | Path:
    """The repository to watch or copy, or `cwd` itself if it is in none or is ignored by git."""
    repository = Repository.around(cwd)
    return repository if repository and not repository.ignores(cwd) else cwd


class Workplace:
    """The folder or copy in which a job works, with the snapshot that its changes are found by.

    The guard sees only what the agent reports. This class judges what really changed on disk.
    `plan` is the job's plan adjusted to the copy, if there is one. The methods that are not async
    block, so call them in a thread.
    """

    def __init__(self, plan: Plan, watch: Watch) -> None:
        self.watch = watch
        self._policy, self._outputs, self._in_place = plan.job.policy, _outputs(plan.job), plan
        self.plan = self._plan_in(watch.git.work_tree)
        self._approvals = watch.folder / APPROVALS
        self._approved: dict[str, str] = {}
        """For each path, the id of content that needs no further approval.

        A copy saves this, so that the session's next job is not blamed for the changes of this one.
        """
        with suppress(OSError, ValueError):
            self._approved = json.loads(self._approvals.read_bytes())

    @classmethod
    def prepare(
        cls,
        plan: Plan,
        origin: Repository | Path,
        record: Record | None,
        stack: ExitStack,
    ) -> "Workplace":
        """Take the first snapshot and make any copy, or reopen a continued session's copy."""
        job = plan.job
        if record and plan.copy not in (None, record.id):
            return cls(plan, Watch.open(record.watch_folder))
        folder = record.watch_folder if record else stack.enter_context(temporary_folder())
        cache = None
        # A named session's copy outlasts any cache, and so has a store of its own.
        if record and not job.no_history and not (plan.copy and job.session):
            cache = SnapshotCache(record.state_folder, key_of(Path(record.facts.root)))
            stack.enter_context(cache.in_use())
        with writing_in(folder.parent):
            watch = Watch.begin(
                folder,
                origin,
                cache,
                _outputs(job),
                copy=plan.copy is not None,
                isolated=job.isolate,
            )
        if record and not plan.copy:
            after_death = ("agenthost.history.lost_job", str(record.state_folder), record.id)
            stack.enter_context(lifeline("module", *after_death))
        return cls(plan, watch)

    def review(self, approved_change: Callable[[Path], bool]) -> Review:
        """Compare the folder with its starting snapshot, and judge each changed file as an edit.

        `approved_change` tells whether a change of a path, as the agent saw it, was allowed.
        """
        git, found = self.watch.git, self.watch.compare(self._outputs)
        files = [*found.files, *([] if self.watch.is_copy else found.newly_ignored)]
        verdicts = objections(self._policy, files, self.watch.root, self._in_place.cwd)
        unapproved, agents_root = (
            set(),
            self.watch.root if self.watch.isolated else git.work_tree.resolve(),
        )
        for file in list(verdicts):
            known = self._approved.get(file.path) == file._content_id
            if known and not self.watch.is_copy:
                del verdicts[file]
            elif not (known or all(approved_change(agents_root / path) for path in file.paths)):
                unapproved.add(file.path)
        if self.watch.is_copy:
            self._approved = {f.path: f._content_id for f in files if f.path not in unapproved}
            write_json(self._approvals, self._approved)
        return Review(found, denial_of(verdicts), sorted(unapproved))

    def patch_of(self, review: Review) -> bytes:
        file = self.watch.folder / "patch"
        review.found.write_patch(file)
        return file.read_bytes()

    @asynccontextmanager
    async def for_verifying(
        self, snapshot: Snapshot, tell: Callable[[Notice], None]
    ) -> AsyncIterator[Plan]:
        """Yield the plan under which to run the verification on `snapshot`.

        A job in a copy is verified in a second, fresh copy. Otherwise the agent could make the
        command pass with something that is not in the patch, such as an ignored file.
        """
        if self.watch.is_copy:
            plan = await in_thread(lambda: self._plan_in(self.watch.fresh_copy(snapshot)))
            yield replace(plan, launch=replace(plan.launch, may_edit=True))
            if rewritten := await in_thread(self.watch.changed_in_fresh_copy):
                lost = "That is not in the patch, so the patch may not pass as it is."
                tell(Notice(f"the verification itself changed {some_of(rewritten)}. {lost}"))
            await in_thread(self.watch.remove_fresh_copy)
        else:
            yield self.plan
            await in_thread(partial(self._excuse_since, snapshot))

    def _excuse_since(self, snapshot: Snapshot) -> None:
        """Exempt what the verification wrote, such as a report, from being blamed on the agent."""
        for file in self.watch.compare(self._outputs, snapshot).files:
            self._approved[file.path] = file._content_id

    def _hiding_as_before(self, launch: Launch) -> Launch:
        """Also hide the paths that earlier jobs in this copy hid, and save them for later jobs."""
        assert launch.sandbox is not None
        file, hidden = self.watch.folder / "hidden.json", set(map(str, launch.sandbox.hidden))
        with suppress(FileNotFoundError):
            hidden.update(json.loads(file.read_bytes()))
        if hidden:
            write_json(file, sorted(hidden))
        return replace(
            launch, sandbox=replace(launch.sandbox, hidden=tuple(map(Path, sorted(hidden))))
        )

    def _plan_in(self, work_tree: Path) -> Plan:
        if not self.watch.is_copy:
            return self._in_place
        watch, relocation = self.watch, Relocation(self.watch.root, work_tree.resolve())
        cwd = relocation.of(self._in_place.cwd)
        with suppress(OSError):
            if cwd.resolve() == cwd:
                cwd.mkdir(parents=True)  # git has no empty folders.
        if not watch.isolated:
            return self._in_place.relocated(relocation)
        from agenthost.jobs.ignored_files import bring_ignored

        launch = self._hiding_as_before(self._in_place.launch)
        isolation = Isolation(
            root=watch.root,
            copy=relocation.copy,
            layers=relocation.copy.with_name(f"{work_tree.name}.layers"),
            ignored=bring_ignored(watch, relocation.copy),
            borrowed=list(map(Path, watch.borrowed)),
            pass_env=self._in_place.job.pass_env,
            users_env=launch.inherited_env,
        )
        return replace(self._in_place, launch=launch.isolated(isolation))


def _outputs(job: Job) -> list[Path]:
    """The paths that Contenox itself writes during a job, which do not count as changes."""
    return [path.resolve() for path in (state_folder(), job.record) if path]
