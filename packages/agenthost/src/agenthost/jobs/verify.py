"""`agenthost.verify`: a verdict with no agent, on uncommitted work, a branch or a job's patch."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import anyio

from agenthost.checks.check import Attempt
from agenthost.checks.command import CommandCheck
from agenthost.checks.runs import Run
from agenthost.checks.tree_runner import TreeRunner
from agenthost.errors import BadRequest, HostError
from agenthost.history.history import find_record
from agenthost.history.record import Record
from agenthost.jobs.approving import Approver, with_approval
from agenthost.jobs.blocked_hosts import BlockedHosts
from agenthost.jobs.control import Control
from agenthost.jobs.folder_changes import Onto
from agenthost.jobs.notices import log_notice
from agenthost.jobs.options import Options, VerifyKeywords, read_options
from agenthost.jobs.plan import require_shown
from agenthost.jobs.project import NAME
from agenthost.jobs.project.defaults import with_project
from agenthost.jobs.project.file import read_committed_project_file, read_project_file
from agenthost.launch.keys import api_keys
from agenthost.launch.launch import env_for_agents
from agenthost.patches.cache import SnapshotCache
from agenthost.patches.commits import snapshot_at, start_of
from agenthost.patches.git import on_disk
from agenthost.patches.repository import Repository, root_of
from agenthost.policy import Policy
from agenthost.profiles.profile import profile_for
from agenthost.sandbox.site import ApiKey, Site, plan_site
from agenthost.secrets import Secrets
from agenthost.state.changes import Changes
from agenthost.state.events import Event, Waiting
from agenthost.state.result import Result, failure_of, with_evidence
from agenthost.state.verdicts import Evidence
from agenthost.workplaces import terms as workplace
from agenthost.workplaces.copy import Copy
from agenthost.workplaces.landing import was_taken_out
from agenthost.workplaces.opening import create_copy
from agenthost.workplaces.review import Review
from agenthost.workplaces.terms import Terms
from agentregistry import RegistryError, state_folder
from agentregistry.toolkit import remove_tree, resolve_agent, writing_in
from libacp.toolkit import temporary_folder


async def verify(
    job: str | None = None, *, base: str | None = None, **options: Unpack[VerifyKeywords]
) -> Result:
    """Give a verdict with no agent, and return it in a `Result`. Nothing in the folder changes.

    It judges the uncommitted changes; or with `base`, all changes since the branch left that
    revision; or with the id of a `job`, that job's patch over the folder as it is now. The checks
    are isolated unless `copy` is true. `options` are those of `contenox verify`, and the default
    checks are the job's own, or else those in `contenox.toml` as it was before the changes. As with
    `run`, a failure does not raise.
    """
    try:
        chosen = read_options(options, "verify", "python")
    except HostError as error:
        return Result("", error=failure_of(error))
    return await Verifier(chosen, Control(chosen.timeout), log_notice).run(job, base)


def verify_sync(
    job: str | None = None, *, base: str | None = None, **options: Unpack[VerifyKeywords]
) -> Result:
    """A blocking `verify`, for code with no event loop."""
    return anyio.run(partial(verify, job, base=base, **options))


class Verifier:
    """Makes a copy of the folder as it is now, with changes to judge in it, and runs the checks.

    A job's patch is judged by that job's own checks, or by those of another job, `checks_of`.
    """

    def __init__(
        self,
        options: Options,
        control: Control,
        on_event: Callable[[Event], None],
        checks_of: Record | None = None,
    ) -> None:
        self._options, self._control, self._on_event = options, control, on_event
        self._checks_of = checks_of
        self._cwd = (options.cwd or Path()).resolve()
        self._result = Result("")
        self._blocked_hosts = BlockedHosts(self._tell)
        self.folder_tree = ""
        """After `judge`, the id of the folder's files as they were copied."""
        self.rewritten: Sequence[str] = ()
        """After `judge`, the changed files that the checks have rewritten in their copy."""

    async def run(
        self, job_id: str | None = None, base: str | None = None, approver: Approver | None = None
    ) -> Result:
        """Do all of `contenox verify`: find the job and the checks, and then `judge`."""
        began = time.monotonic()
        async with self._control.running():
            if job_id is not None and base is not None:
                raise BadRequest("name a job, or a base, but not both")
            record = None
            if job_id is not None:
                record = await on_disk(partial(find_record, job_id, self._cwd))
            if not (self._options.verify or (record and record.facts.terms.checks)):
                read = partial(_with_projects_checks, self._options, record, base)
                self._options = await with_approval(read, approver)
        if not self._control.failure:
            self._control.change_timeout(self._options.timeout)
            async with self._control.running():
                await self.judge(record, base)
        return replace(
            self._result,
            error=self._control.failure,
            seconds=round(time.monotonic() - began, 3),
            blocked_hosts=self._blocked_hosts.names,
        )

    async def judge(
        self, record: Record | None, base: str | None = None, onto: Onto | None = None
    ) -> None:
        """Run the checks for a verdict, and note a bad one as the failure of the `Control`.

        This raises if the checks cannot be run at all. With `onto`, the job's patch is judged as it
        is in that commit, and not over the folder.
        """
        put_changes_in = partial(_put_changes_in, record=record, base=base, onto=onto)
        async with self._ready_copy(record, put_changes_in) as (copy, runner, review):
            deadline, strict = self._control.deadline, self._options.strict
            check = CommandCheck(runner, deadline=deadline, strict=strict)
            self._tell(Waiting(check.name))
            outcome = await check(Attempt(1, "", review))
        self.folder_tree, self.rewritten = copy.baseline.start.tree, outcome.rewritten
        if outcome.failure:
            self._control.fail(outcome.failure)
        self._result = replace(self._result, verify=outcome.verification)
        self._result = with_evidence(self._result, outcome.evidence or Evidence())

    async def run_once(self) -> list[Run]:
        """Run the set-up and the checks on the folder as it is, and judge nothing."""
        async with self._ready_copy(None, lambda _: None) as (_, runner, review):
            self._tell(Waiting("the checks"))
            runs, _ = await runner.run_on_work(review, may_mend=False)
        return runs

    @asynccontextmanager
    async def _ready_copy(
        self, record: Record | None, put_changes_in: Callable[[Copy], None]
    ) -> AsyncIterator[tuple[Copy, TreeRunner, Review]]:
        """Copy the folder, put the changes in, and run the set-up. Remove the copy at the end."""
        self._tell(Waiting("git to read the folder"))
        terms, planned = await on_disk(partial(self._plan, record))
        self._result = replace(self._result, cwd=planned.folders[0])
        if record and record.is_live and record.saved_changes is None:
            raise record.still_running()
        with ExitStack() as stack:
            copy = await on_disk(partial(_temporary_copy, terms, stack))
            await on_disk(partial(put_changes_in, copy))
            runner = await on_disk(partial(self._runner_for, copy, planned, record))
            review = await on_disk(partial(copy.review, Policy("all"), terms.root, lambda _: True))
            changes = Changes(review.found.files, None, applied=record is None)
            self._result = replace(self._result, changes=changes)
            await runner.set_up()
            yield copy, runner, review

    def _runner_for(self, copy: Copy, planned: Site, record: Record | None) -> TreeRunner:
        """A job's patch is its agent's code, so the agent's secrets are withheld and masked."""
        secrets = Secrets.of_declared(record.facts.agent) if record else Secrets()
        is_sandboxed = workplace.needs_sandbox(copy.terms.kind)
        keys = _api_keys_of(record.facts.agent, planned) if record and is_sandboxed else []
        on_blocked = partial(self._blocked_hosts.add, secrets=secrets)
        return TreeRunner(copy.terms, planned, copy, secrets, self._tell, on_blocked, lambda: keys)

    def _plan(self, record: Record | None) -> tuple[Terms, Site]:
        options, cwd = self._options, self._cwd
        if record:
            facts = (self._checks_of or record).facts
            cwd, options = Path(facts.cwd), options.inheriting(facts.terms)
        if not cwd.is_dir():
            raise BadRequest(f"{cwd} is not a folder")
        if options.checks is None:
            raise BadRequest("there is no check to run", hint=("needs", "--verify LINE"))
        require_shown(options)
        kind = workplace.kind_of(copy=options.copy, isolate=not options.copy)
        workplace.require_possible(kind, more_folders=False, patch_is_dropped=False)
        planned = plan_site(
            [cwd],
            env_for_agents(),
            sandbox=workplace.needs_sandbox(kind),
            hide=options.hide,
            show=options.shown,
            allow_host=options.allow_host,
            pass_env=options.pass_env,
        )
        terms = Terms(kind, cwd, set_up=options.set_up, checks=options.checks).begun_in(cwd)
        terms.require_approval()
        return terms, planned

    def _tell(self, event: Event) -> None:
        if isinstance(event, Waiting):
            self._control.awaited = event.awaited
        self._on_event(event)


def _with_projects_checks(options: Options, record: Record | None, base: str | None) -> Options:
    """Take defaults from the project file as it was before the changes.

    Otherwise a change could rewrite the very checks that are to judge it.
    """
    root = record.facts.terms.root if record else root_of((options.cwd or Path()).resolve())
    files = record.changes.files if record and record.changes else ()
    if record and not any(NAME in each.paths for each in files):
        file = read_project_file(root)  # A job's patch is judged over the folder as it is.
    else:
        repository = Repository.at(root)
        commit = start_of(root, base) if repository else None
        file = read_committed_project_file(repository, commit) if repository and commit else None
        if file is None and (root / NAME).exists():
            problem = f"{NAME} is itself among the changes, so it cannot say how to check them"
            raise BadRequest(f"{problem}; commit it first", hint=("own_checks",))
    if file is None:
        return options
    if record:
        options = options.inheriting(record.facts.terms)
    options = replace(options, isolate=not options.copy, given=options.given | {"isolate"})
    return with_project(options, file)


def _api_keys_of(agent_name: str, planned: Site) -> list[ApiKey]:
    """The keys that a sandbox keeps from this agent. It may have been removed since its job."""
    with suppress(RegistryError):
        if profile := profile_for(resolve_agent(agent_name)):
            return api_keys([profile], planned.env)
    return []


def _temporary_copy(terms: Terms, stack: ExitStack) -> Copy:
    state = state_folder()
    cache = SnapshotCache.of(state, terms.root)
    stack.enter_context(cache.in_use())
    # Sandboxes hide the state folder. With the copies in there, no check can see another's files.
    with writing_in(parent := state / "verifying"):
        folder = stack.enter_context(temporary_folder(parent=parent))
    stack.callback(remove_tree, folder)
    return create_copy(folder, terms, cache, [state.resolve()])


def _put_changes_in(copy: Copy, record: Record | None, base: str | None, onto: Onto | None) -> None:
    """Make the changes that are to be judged the patch of a new copy."""
    at = partial(snapshot_at, copy.baseline.git, copy.baseline.start)
    if onto:
        copy.count_changes_from(at(onto.parent))
        copy.reset_to(at(onto.tree))
    elif record:
        if was_taken_out(patch := record.require_patch()):
            patch = patch.as_unapplied()
        copy.start_with(patch, state_folder(), record.sortable_name)
    else:
        copy.count_changes_from(at(start_of(copy.terms.root, base)))
