"""A job's options, checked against each other and against what is saved, before anything starts."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from agenthost.errors import BadRequest, PatchError, SandboxError
from agenthost.history.history import History
from agenthost.history.record import Record
from agenthost.jobs.job import Job
from agenthost.launch.command import as_agent
from agenthost.launch.launch import Launch, plan_launch
from agenthost.launch.relocation import Relocation
from agenthost.patches.watch import Watch
from agenthost.policy import Policy
from agenthost.policy.rules import LenientRule
from agenthost.session.named import require_folder
from agenthost.state.events import Notice
from agentregistry import ConflictError, Registry, SavedSession, StorageError
from agentregistry.toolkit import COPIES


@dataclass(frozen=True)
class Plan:
    """A job whose options have been checked, and resolved into a launch and folders."""

    job: Job
    """The job as it will run, with any isolation that it inherits and the resulting policy."""
    launch: Launch
    cwd: Path
    """The user's own working folder."""
    folders: Sequence[Path]
    """The session's folders, the working one first."""
    files: Sequence[Path]
    registry: Registry | None
    copy: str | None
    """The name of the copy to work in, or None to work in the real folder."""

    def relocated(self, relocation: Relocation) -> "Plan":
        """The plan for working in a copy.

        Attached files are taken from the copy too, since an attachment tells the agent its path.
        """
        files = [moved if (moved := relocation.of(file)).exists() else file for file in self.files]
        folders = [relocation.of(self.cwd)]
        return replace(self, launch=self.launch.relocated(relocation), folders=folders, files=files)


def plan_job(
    job: Job, job_id: str, stack: ExitStack, tell: Callable[[Notice], None], *, can_ask: bool
) -> Plan:
    """Check a job and resolve it. Its named session, if any, is locked until `stack` closes."""
    needs_registry = isinstance(job.agent, str) or job.session is not None
    registry = stack.enter_context(Registry.open()) if needs_registry else None
    named = registry and isinstance(job.agent, str) and registry.resolve(job.agent)
    saved = None
    if registry and job.session is not None:
        refuse_if_in_use(registry, job.session, job_id)
        stack.enter_context(registry.sessions.lock(job.session))
        saved = registry.sessions.find_with(job.session, job.agent_name)
    if saved and not job.cwd and not Path.cwd().is_relative_to(saved.cwd):
        tell(Notice(f"the session {saved.name!r} works in {saved.cwd}, not in this folder"))
    earlier = map(Path, saved.additional_directories if saved else ())
    folders = [job.cwd or Path(saved.cwd if saved else "."), *earlier, *job.add_dir]
    job = _with_isolation(
        job, _inherited(job, saved, registry) if saved and registry else job.isolate
    )
    mode = job.mode or job.settings.get("mode")
    launch = plan_launch(
        named or as_agent(job.agent),
        job.policy,
        can_ask=can_ask,
        mode=None if mode is None else str(mode),
        folders=folders,
        sandbox=job.sandbox,
        sandbox_write=job.sandbox_write,
        hide=job.hide,
        allow_host=job.allow_host if job.allow_host or job.isolate else None,
    )
    # These would be refused later too, but only after the agent's slow start.
    cwd = launch.session_folders(folders[0], folders[1:]).cwd
    if saved:
        require_folder(saved, cwd)
    require_attachments(job)
    copy = saved.copy if saved else job_id if job.copy or job.isolate else None
    _refuse_conflicts(job, launch, in_copy=copy is not None)
    if job.isolate:
        _require_isolation()
    return Plan(job, launch, cwd, folders, job.files, registry, copy)


def require_attachments(job: Job) -> None:
    for path in job.files:
        if not os.access(path, os.R_OK) or path.is_dir():
            raise BadRequest(f"cannot attach {path}: it is not a file that can be read")


def refuse_if_in_use(registry: Registry, session: str, job_id: str = "") -> None:
    """Raise `ConflictError` if an earlier job of the session is running or queued."""
    live: list[Record] = []
    with suppress(StorageError):
        live = [r for r in History(registry).live() if r.facts.options.get("session") == session]
    if live and live[0].id != job_id:
        problem = f"the session {session!r} is in use by the job {live[0].id}."
        raise ConflictError(problem, hint=("live_job", live[0].id))


def _inherited(job: Job, saved: SavedSession, registry: Registry) -> bool:
    """Whether a continued session is isolated. Raises if the job asks for another kind of place."""
    try:
        isolated = bool(saved.copy and Watch.open(registry.folder / COPIES / saved.copy).isolated)
    except PatchError as error:
        problem = f"the copy of the session {saved.name!r} cannot be used: {error}"
        raise PatchError(problem, hint=("remove_session", saved.name)) from error
    began = "isolated" if isolated else "in a copy" if saved.copy else "in the folder itself"
    wanted = "isolated" if job.isolate else "in a copy" if job.copy else began
    if wanted != began:
        problem = f"the session {saved.name!r} works {began}; use another name to work {wanted}"
        raise BadRequest(problem, hint=("remove_session", saved.name))
    return isolated


def _with_isolation(job: Job, isolate: bool) -> Job:
    """Set `isolate`, and give an isolated job the default policy unless the user chose one.

    That policy allows whatever the user did not deny, since the sandbox contains it. MCP tools
    still need approval, because they can act outside.
    """
    if not isolate or job.policy_is_chosen:
        return replace(job, isolate=isolate)
    mcp_tools = LenientRule("ask", tools="mcp__*")
    policy = Policy("all", deny=job.policy.as_json()["deny"], rules=[mcp_tools])
    return replace(job, isolate=True, policy=policy)


def _require_isolation() -> None:
    """Check that bubblewrap works, before time is spent on making the copy."""
    from agenthost.launch.sandbox.bubblewrap import find_bubblewrap

    try:
        find_bubblewrap(offline=True)
    except SandboxError as error:
        raise SandboxError(str(error), hint=("copy_instead",)) from error


def _refuse_conflicts(job: Job, launch: Launch, in_copy: bool) -> None:
    if job.retries and not job.has_checks:
        raise BadRequest("there is no check to retry after", hint=("checks",))
    if launch.is_remote and (job.copy or job.verify):
        problem = "works on another machine, where its files cannot be copied or verified"
        raise BadRequest(f"{job.agent_name!r} {problem}")
    if job.pass_env and not job.isolate:
        raise BadRequest("only an isolated agent is without your variables", hint=("isolate",))
    if any("=" in name for name in job.pass_env):
        raise BadRequest("a variable is passed on by its name alone; export its value first")
    if job.apply and not in_copy:
        raise BadRequest("only a copy's patch can be applied", hint=("copy",))
    if in_copy and job.add_dir and not job.isolate:
        raise BadRequest("a copy is of one folder, so no other can be added to it")
    if in_copy and job.no_history and not job.apply:
        raise BadRequest("with no history, the copy's patch would be lost", hint=("apply",))
