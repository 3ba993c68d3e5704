"""A running job's use of its workplace, from the first snapshot to the saved patch."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from agenthost.errors import BadRequest, PatchError
from agenthost.history.record import Record
from agenthost.jobs.conversation import Conversation
from agenthost.jobs.plan import Plan
from agenthost.patches.cache import SnapshotCache
from agenthost.patches.git import on_disk
from agenthost.state.changes import Changes, some_of
from agenthost.state.events import Event, Notice, Waiting
from agenthost.state.result import Failure
from agenthost.threads import in_thread
from agenthost.workplaces.opening import can_compare, create_workplace, open_workplace
from agenthost.workplaces.review import Review
from agenthost.workplaces.saved_patch import COMMITS, LEFT_OUT, lacking, moved_head
from agenthost.workplaces.workplace import Workplace
from agentregistry import RegistryError, state_folder
from libacp.toolkit import lifeline, temporary_folder

if TYPE_CHECKING:
    from agenthost.checks.tree_runner import TreeRunner


class WorkplaceDriver:
    """Runs the workplace's blocking calls in threads, and decides what their failures mean.

    `workplace` is None if the job's changes are not compared. That is only a warning for a job in
    the user's folder, unless it is strict.
    """

    workplace: Workplace | None = None

    def __init__(self, plan: Plan, record: Record | None, conversation: Conversation) -> None:
        self.plan = plan
        """The job's plan. `open` moves it to the workplace."""
        self._planned_site, self._options = plan.launch.site, plan.job.options
        self._record, self._conversation = record, conversation
        self._conflicts: list[str] = []
        """The files in which the patch of `--from` has left conflict markers."""

    def tell(self, event: Event) -> None:
        if isinstance(event, Waiting):
            self._conversation.control.awaited = event.awaited
        self._conversation.sink.note(event)

    async def open(self, stack: ExitStack) -> None:
        """Take the first snapshot and make any copy, or reopen a continued session's copy."""
        plan = self.plan
        if plan.job.compares_files and not plan.launch.is_remote and can_compare(plan.terms):
            self.tell(Waiting("git to read the folder"))
            try:
                self.workplace = await on_disk(partial(self._workplace_for, stack))
                if self._options.from_:
                    await on_disk(self._take_over)
                if plan.terms.set_up:
                    await self.tree_runner().set_up()
                self.plan = await on_disk(partial(plan.moved_to, self.workplace))
            except (PatchError, RegistryError) as error:
                self._cannot_compare(error)
        elif self._options.strict:
            self.tell(Notice("changes on disk are not judged, as this is no local git repository"))

    async def review(self) -> Review | None:
        """Find and judge the changes on disk so far. None if the folder is not compared."""
        if self.workplace is None:
            return None
        self.tell(Waiting("git to compare the folder"))
        judging = self.plan.job.policy, self.plan.cwd, self._conversation.approved_change
        try:
            return await on_disk(partial(self.workplace.review, *judging))
        except (PatchError, RegistryError) as error:
            self._cannot_compare(error)
            return None

    def objection(self, review: Review | None) -> Failure | None:
        """The failure that the job's changes amount to, or under `--strict` its denials."""
        denied = review.denied(strict=self._options.strict) if review else None
        if denied or not self._options.strict:
            return denied
        return self._conversation.breach() or (review.unasked() if review else None)

    def tree_runner(self) -> "TreeRunner":
        from agenthost.checks.tree_runner import TreeRunner  # Many jobs have no line to run.

        conversation, plan = self._conversation, self.plan
        reporting = plan.launch.secrets, self.tell, conversation.note_blocked
        place = plan.terms, self._planned_site, self.workplace
        return TreeRunner(*place, *reporting, lambda: conversation.keys_outside)

    def with_instructions(self, prompt: str) -> str:
        if not self._conflicts:
            return prompt
        from agenthost.checks.conflicts import about_conflicts

        return f"{prompt}\n\n{about_conflicts(self._conflicts)}"

    @property
    def may_have_conflicts(self) -> bool:
        """Whether `--from` may have put conflict markers in the copy, now or in an earlier job."""
        return not self.plan.terms.in_place and bool(self._options.from_ or self._options.session)

    async def unresolved(self, review: Review | None) -> Failure | None:
        """The failure of a job that has left such conflict markers."""
        if not self.may_have_conflicts:
            return None
        from agenthost.checks.conflicts import markers_left, still_marked

        return markers_left(marked) if (marked := await still_marked(review)) else None

    def is_settled(self, review: Review) -> bool:
        """Whether a patch needs no check: it is empty, or has passed and is not to land."""
        assert self.workplace is not None
        has_passed = self.workplace.has_passed(review.found.after) and not self._options.lands
        return has_passed or not review.found.files

    async def end_agents_servers(self) -> None:
        if self.plan.launch.site.hosts is not None:
            return  # The agent has a network of its own, which no check can reach.
        if started := await in_thread(self._conversation.left_running):
            from agenthost.jobs.servers import end_servers

            if names := await in_thread(partial(end_servers, started)):
                problem = f"the agent left a server running ({some_of(names)})"
                self.tell(Notice(f"{problem}. It was ended, so that it cannot answer a check"))

    async def patch_so_far(self) -> bytes:
        if not (review := await self.review()) or not self.workplace:
            raise BadRequest("changes are not compared here, as this is no local git repository")
        return await on_disk(partial(self.workplace.patch_of, review))

    async def save_patch(self, review: Review) -> Changes:
        assert self.workplace is not None
        if (record := self._record) is None:
            return Changes(review.found.files, None, applied=True)
        saving = partial(self.workplace.save_patch, review, record.folder, record.sortable_name)
        await on_disk(partial(record.save_changes, saved := await on_disk(saving)))
        if saved.ignored:
            problem = f"git ignores {some_of(saved.ignored)}, so the patch lacks what is new there"
            self.tell(Notice(f"{problem}. It is saved in {record.folder / LEFT_OUT}"))
        if saved.set_aside:
            problem = f"the agent left work in {some_of(saved.set_aside)}, which the patch lacks"
            self.tell(Notice(f"{problem}. You can `git fetch` it from {record.folder / COMMITS}"))
        if saved.is_in_place and (moved := moved_head(self.plan.terms, saved)):
            self.tell(Notice(moved))
        if saved.left_out and not saved.is_in_place:
            problem = f"the patch is incomplete: {lacking(record.require_patch())}"
            hint = ("force", "apply", record.id)
            self._conversation.control.fail(Failure("apply_failed", problem, hint=hint))
        return Changes(saved.files, record.patch_file, saved.applied)

    def _take_over(self) -> None:
        from agenthost.jobs.takeover import put_patch_in
        from agenthost.workplaces.copy import Copy

        assert isinstance(self.workplace, Copy) and self._options.from_
        self._conflicts = put_patch_in(self.workplace, Record(state_folder(), self._options.from_))
        if self._conflicts:
            self.tell(Notice(f"the patch conflicts with your folder in {some_of(self._conflicts)}"))

    def _workplace_for(self, stack: ExitStack) -> Workplace:
        plan, record, options = self.plan, self._record, self._options
        outputs: list[Path] = [path.resolve() for path in (state_folder(), options.record) if path]
        if record is None:
            folder = stack.enter_context(temporary_folder())
            return create_workplace(folder, plan.terms, None, outputs)
        if plan.copy not in (None, record.id):
            try:
                return open_workplace(record.workplace_folder, plan.terms)
            except PatchError as error:
                problem = f"the copy of the session {options.session!r} cannot be used: {error}"
                raise PatchError(problem, hint=("remove_session", options.session or "")) from error
        cache = None
        # A named session's copy outlasts any cache, and so has a store of its own.
        if not options.no_history and not (plan.copy and options.session):
            cache = SnapshotCache.of(record.state_folder, plan.terms.root)
            stack.enter_context(cache.in_use())
        workplace = create_workplace(record.workplace_folder, plan.terms, cache, outputs)
        if plan.terms.in_place:
            after_death = ("agenthost.jobs.recovery", str(record.state_folder), record.id)
            stack.enter_context(lifeline("module", *after_death))
        return workplace

    def _cannot_compare(self, error: PatchError | RegistryError) -> None:
        if not self.plan.terms.in_place:
            raise error
        self.workplace = None
        if self._options.strict:
            problem = f"changes on disk cannot be judged: {error}"
            self._conversation.control.stop(Failure("usage", problem))
        else:
            self.tell(Notice(f"changes on disk are not compared: {error}"))
