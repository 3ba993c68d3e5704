"""A job's options, checked against each other and against what is saved, before anything starts."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from agenthost.errors import BadRequest
from agenthost.history.history import History
from agenthost.jobs.follow_up import inherit, terms_of_session
from agenthost.jobs.job import Job
from agenthost.jobs.options import Options
from agenthost.launch.command import as_agent
from agenthost.launch.launch import Launch, plan_launch
from agenthost.patches.repository import Repository
from agenthost.policy import Policy, with_denials
from agenthost.sandbox.site import Site
from agenthost.session.named import require_folder
from agenthost.state.events import Notice
from agenthost.workplaces import terms as workplace
from agenthost.workplaces.terms import Terms
from agenthost.workplaces.workplace import Workplace
from agentregistry import (
    ConflictError,
    Registry,
    ResolvedAgent,
    SavedSession,
    state_folder,
)
from agentregistry.toolkit import resolve_agent

Line = TypeVar("Line", bound=workplace.Access)


@dataclass(frozen=True)
class Plan:
    """A job whose options have been checked, and resolved into a launch and a workplace's terms."""

    job: Job
    """The job as it will run, with its options settled and the policy that results."""
    launch: Launch
    terms: Terms
    cwd: Path
    """The user's own working folder."""
    folders: Sequence[Path]
    """The session's folders, the working one first."""
    files: Sequence[Path]
    copy: str | None
    """The name of the copy to work in, or None to work in the real folder."""
    notices: Sequence[Notice] = ()

    def moved_to(self, place: Workplace) -> "Plan":
        """The plan with its launch and its paths as they are in a workplace. This blocks.

        Attached files are taken from there too, since an attachment tells the agent its path.
        """
        site, policy = place.site(self.launch.site), place.policy(self.launch.policy)
        return replace(
            self,
            launch=replace(self.launch, site=site, policy=policy),
            folders=list(map(place.path_for_agent, self.folders)),
            files=[
                seen if (seen := place.path_for_agent(file)).exists() else file
                for file in self.files
            ],
        )


def plan_job(job: Job, job_id: str, stack: ExitStack, *, can_ask: bool = False) -> Plan:
    """Check a job and resolve it. Its named session, if any, is locked until `stack` closes."""
    if job.options.session is None:
        return plan_without_lock(job, job_id, can_ask=can_ask)
    with Registry.open() as registry:
        refuse_if_in_use(registry, name := job.options.session, job_id)
        stack.enter_context(registry.sessions.lock(name))
        if (saved := registry.sessions.find_with(name, job.agent_name)) is None:
            return plan_without_lock(job, job_id, can_ask=can_ask)
        # Inherit again, now that the session is ours. Another job may have had it since `job_of`.
        earlier = terms_of_session(registry, saved)
        job = replace(job, options=inherit(job.options, earlier))
        plan = plan_without_lock(job, job_id, saved, can_ask=can_ask)
        if saved.copy:  # The copy is still of the folder as it was when the session began.
            terms = replace(plan.terms, root=earlier.root, head=earlier.head)
            plan = replace(plan, terms=terms, copy=saved.copy)
    return plan


def plan_without_lock(
    job: Job, job_id: str = "", saved: SavedSession | None = None, *, can_ask: bool = False
) -> Plan:
    """Plan a job without taking its session. This also tells early if it would be refused."""
    options, notices = job.options.settled(), []
    agent = resolve_agent(job.agent) if isinstance(job.agent, str) else as_agent(job.agent)
    kind, policy = options.kind, job.policy
    if options.inherited_denials:
        policy = with_denials(policy, Policy.from_json(options.inherited_denials))
    if not job.policy_is_chosen:
        is_opened = bool(options.allow_host or options.sandbox_write)
        policy = workplace.default_policy(kind, policy, agent, is_opened=is_opened)
    job = replace(job, options=options, policy=policy)
    if saved and not options.cwd and not Path.cwd().is_relative_to(saved.cwd):
        notices = [Notice(f"the session {saved.name!r} works in {saved.cwd}, not in this folder")]
    earlier = map(Path, saved.additional_directories if saved else ())
    folders = [options.cwd or Path(saved.cwd if saved else "."), *earlier, *options.add_dir]
    launch = _launch_for(
        job, agent, folders, sandbox=workplace.needs_sandbox(kind), can_ask=can_ask
    )
    # These would be refused later too, but only after the agent's slow start.
    cwd = launch.session_folders(folders[0], folders[1:]).cwd
    if saved:
        require_folder(saved, cwd)
    require_attachments(job)
    require_shown(options)
    if launch.is_remote and (options.copy or options.verify):
        problem = "works on another machine, where its files cannot be copied or verified"
        raise BadRequest(f"{job.agent_name!r} {problem}")
    is_dropped = options.no_history and not options.lands
    workplace.require_possible(
        kind, more_folders=bool(options.add_dir), patch_is_dropped=is_dropped
    )
    # Save a glob with its matches: a session's copy may hold one that the folder has lost.
    matches = launch.site.view.hidden if launch.site.view else ()
    hidden = workplace.absolute([*options.hide, *matches])
    set_up = options.inherited_set_up or _confined(options.set_up, launch.site)
    checks = options.checks if options.inherited_checks else _confined(options.checks, launch.site)
    terms = Terms(kind, cwd, None, hidden, set_up, checks).denying_as(policy)
    terms.require_approval()
    if job.compares_files and not launch.is_remote:
        terms = terms.begun_in(cwd)
    if options.commits:
        _require_branch(terms, options, is_sandboxed=launch.is_sandboxed)
    if saved and options.from_:
        raise BadRequest(f"the session {saved.name!r} has begun, so it cannot start from a patch")
    copy = None if terms.in_place else job_id
    return Plan(job, launch, terms, cwd, folders, options.files, copy, notices)


def _confined(line: Line | None, site: Site) -> Line | None:
    """Mark a sandboxed job's set-up or checks as always sandboxed, as they run its agent's code."""
    if line and site.view:
        return replace(line, sandbox=True, sandbox_write=tuple(site.view.writable))
    return line


def _require_branch(terms: Terms, options: Options, *, is_sandboxed: bool) -> None:
    """Find out now, and not after the agent's work, that its patch could not be committed."""
    from agenthost.patches.branches import BranchWriter

    if (repository := Repository.at(terms.root)) is None:
        raise BadRequest(f"{terms.root} is no git repository, so it can have no branch")
    if options.no_history and terms.in_place:
        raise BadRequest("with no history and no copy, there is no patch to commit")
    if terms.in_place and is_sandboxed:
        # A commit runs the repository's filters, which the agent could have edited there.
        problem = "only a copy's patch can be committed for a sandboxed agent"
        raise BadRequest(problem, hint=("use_a_copy",))
    with TemporaryDirectory() as scratch:
        (writer := BranchWriter(repository, Path(scratch))).require_identity()
        if options.branch is not None:
            writer.require_free(options.branch)


def _launch_for(
    job: Job, agent: ResolvedAgent, folders: Sequence[Path], *, sandbox: bool, can_ask: bool
) -> Launch:
    options = job.options
    mode = options.mode or options.settings.get("mode")
    launch = plan_launch(
        agent,
        job.policy,
        can_ask=can_ask,
        mode=None if mode is None else str(mode),
        folders=folders,
        sandbox=sandbox or options.sandbox,
        sandbox_write=options.sandbox_write,
        hide=options.hide,
        show=options.shown,
        allow_host=options.allow_host,
        pass_env=options.pass_env,
        enforces=job.has_task,
    )
    return replace(launch, gets_real_keys=options.real_key)


def require_prompt(job: Job) -> None:
    if not job.prompt.strip() and not job.options.files:
        raise BadRequest("there is no prompt", hint=("prompt",))


def require_attachments(job: Job) -> None:
    for path in job.options.files:
        if not os.access(path, os.R_OK) or path.is_dir():
            raise BadRequest(f"cannot attach {path}: it is not a file that can be read")


def require_shown(options: Options) -> None:
    for path in options.shown:
        if not path.exists():
            raise BadRequest(f"cannot show {path}: there is nothing there")
        if path.resolve().is_relative_to(state_folder().resolve()):
            raise BadRequest(f"cannot show {path}: it is among Contenox's own files")


def refuse_if_in_use(registry: Registry, session: str, job_id: str = "") -> None:
    """Raise `ConflictError` if an earlier job of the session is running or queued."""
    live = History(registry).live_in_session(session)
    if live and live[0].id != job_id:
        problem = f"the session {session!r} is in use by the job {live[0].id}."
        raise ConflictError(problem, hint=("live_job", live[0].id))
