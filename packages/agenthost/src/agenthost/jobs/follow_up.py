"""What a follow-up takes from the earlier jobs of its conversation.

`--continue` finds an agent's latest conversation in a folder. If that was a job without
`--session`, a named session is first created from the job's record. All other code therefore deals
only with named sessions, each of which hands on the terms of its workplace.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from agenthost.errors import BadRequest, PatchError
from agenthost.history.event_log import read_events
from agenthost.history.history import History
from agenthost.history.record import Record
from agenthost.history.replay import recorded_outcomes, replayed
from agenthost.jobs.options import Options
from agenthost.jobs.recovery import recover
from agenthost.launch.launch import plan_launch
from agenthost.patches.repository import home_of
from agenthost.policy import Policy
from agenthost.profiles.profile import profile_for
from agenthost.stored import parse_stored
from agenthost.workplaces.opening import create_copy
from agenthost.workplaces.terms import IN_WORDS, Terms, can_continue
from agentregistry import Registry, SavedSession, StorageError
from agentregistry.toolkit import COPIES, job_index, remove_tree

if TYPE_CHECKING:
    from agenthost.workplaces.copy import Copy


def as_follow_up(agent_name: str, options: Options) -> Options:
    """Return the options with the session's name, and with the terms that it hands on, if any."""
    if (session := session_of(agent_name, options)) is None:
        return options
    options = replace(options, session=session, continue_=False)
    with Registry.open() as registry:
        saved = registry.sessions.find_with(session, agent_name)
        # A session is saved only at its first prompt, and a detached job may be queued before that.
        live = History(registry).live_in_session(session)
        terms = live[-1].facts.terms if live else saved and terms_of_session(registry, saved)
    return inherit(options, terms) if terms else options


def working_folder(options: Options) -> Path:
    """The folder that a job will work in. A named session keeps its own, wherever it goes on."""
    if options.cwd or options.session is None:
        return options.cwd or Path()
    with Registry.open() as registry:
        saved = registry.sessions.find(options.session)
    return Path(saved.cwd if saved else ".")


def inherit(options: Options, earlier: Terms) -> Options:
    """Return a follow-up's options. It cannot change its kind of workplace, or unhide a path."""
    wanted = options.kind
    if not can_continue(earlier.kind, wanted, by_default="copy" in options.defaulted):
        began = f"the session {options.session!r} works {IN_WORDS[earlier.kind]}"
        problem = f"{began}; use another name to work {IN_WORDS[wanted]}"
        raise BadRequest(problem, hint=("remove_session", options.session or ""))
    # In the user's own folder, each job is a piece of work by itself, with no patch to build on.
    handed_on = replace(earlier, checks=None) if earlier.in_place else earlier
    kind = earlier.kind
    return replace(options.inheriting(handed_on), copy=kind == "copy", isolate=kind == "isolated")


def terms_of_session(registry: Registry, saved: SavedSession) -> Terms:
    try:
        if stored := registry.sessions.terms(saved.name):
            return parse_stored(Terms, stored)
        if saved.copy:
            return Terms.from_version_1_copy(registry.folder / COPIES / saved.copy)
    except (PatchError, ValueError) as error:
        problem = f"the workplace of the session {saved.name!r} cannot be used: {error}"
        raise PatchError(problem, hint=("remove_session", saved.name)) from error
    return Terms("folder", Path(saved.cwd))


def session_of(agent_name: str, options: Options) -> str | None:
    """The name of a job's session. For `--continue`, this may have to recreate a copy."""
    if not options.continue_:
        return options.session
    if options.session is not None:
        raise BadRequest("name a session, or continue the latest one, but not both")
    return _latest_session(agent_name, options.cwd or Path())


def _latest_session(agent_name: str, cwd: Path) -> str:
    with Registry.open() as registry:
        here, folder = _folders(registry, agent_name, cwd)
        # A session is saved only at its first prompt, so look first for a live job that has not got
        # that far.
        for record in reversed(History(registry).live()):
            facts = record.facts
            if (facts.agent, facts.cwd) == (agent_name, str(folder)) and facts.session:
                return facts.session
        sessions = registry.sessions.list()
        named = next((s for s in sessions if (s.agent, s.cwd) == (agent_name, str(folder))), None)
        job = next(_unnamed_jobs(registry, agent_name, here, folder), None)
        if job and not (named and named.updated_at >= _last_active(job)):
            return _give_name(registry, job)
        if named:
            return named.name
    problem = f"{agent_name!r} has no session in {folder} to continue"
    raise BadRequest(problem, hint=("nothing_to_continue",))


def _folders(registry: Registry, agent_name: str, cwd: Path) -> tuple[Path, Path]:
    """The folder under which the agent's jobs are listed, and its working folder.

    The two differ only for a remote agent.
    """
    if (agent := registry.agents.find(agent_name)) and agent.config.url:
        launch = plan_launch(registry.resolve(agent_name), Policy(), enforces=False)
        return Path.cwd(), launch.session_folders(cwd, ()).cwd
    return cwd.resolve(), cwd.resolve()


def _unnamed_jobs(
    registry: Registry, agent_name: str, here: Path, folder: Path
) -> Iterator[Record]:
    """The agent's jobs without a session that are live or have sent a prompt, newest first."""
    # Skip a job that has been continued before. Later jobs name its session, even if the user has
    # since removed that session, and then it must not be recreated.
    names: set[str | None] = {session.name for session in registry.sessions.list()}
    for job_id in job_index(registry).newest_first_in(home_of(here)):
        record = Record(registry.folder, job_id)
        with suppress(StorageError):
            facts = record.facts
            if facts.session:
                names.add(facts.session)
            elif (facts.agent, facts.cwd) == (agent_name, str(folder)):
                if record.batch.get("on_cluster"):
                    continue  # Its conversation is on a worker.
                prompts = (e for e in read_events(record.events_file) if e["type"] == "prompt")
                if _name_of(record) not in names and (record.is_live or any(prompts)):
                    yield record


def _give_name(registry: Registry, record: Record) -> str:
    """Create a named session from the record of a job that had none, and return its name."""
    name, facts, sessions = _name_of(record), record.facts, registry.sessions
    if record.is_live:
        raise record.still_running()
    if facts.terms.discards_agents_state:
        _require_stored_conversation(registry, record)
    with sessions.lock(name):
        if sessions.find(name):  # Another process was faster.
            return name
        if record.state == "lost":
            recover(History(registry), Path(facts.cwd))
        replay = replayed(record)
        session_id, turns = replay.result(facts.agent).session_id or "", replay.prompts
        terms = _remake_copy(record) if facts.copy else facts.terms
        sessions.create(
            name,
            agent=facts.agent,
            session_id=session_id,
            cwd=facts.cwd,
            additional_directories=facts.options.get("add_dir", ()),
            copy=facts.copy,
            terms=terms.as_json(),
        )
        for number, (prompt, turn) in enumerate(turns, 1):
            # A record tells only how its last turn stopped.
            stop = (record.result or {}).get("stop_reason") if number == len(turns) else "end_turn"
            sessions.append_turn(
                name,
                prompt=prompt,
                reply=turn.text,
                stop_reason=stop,
                tool_calls=[call.title for call in turn.tool_calls],
                tool_outcomes=recorded_outcomes(turn),
            )
    return name


def _remake_copy(record: Record) -> Terms:
    """Make a finished job's copy again, from the user's folder as it is now and the job's patch.

    An agent stores a conversation under its working folder, so the copy gets the old one's path.
    """
    facts, folder, saved = record.facts, record.workplace_folder, record.saved_changes
    if saved is None and record.remaining_copy:
        return facts.terms  # No patch could be made, so the old copy is all that there is.
    terms = facts.terms.begun_in(Path(facts.cwd))
    remove_tree(folder)
    try:
        copy = create_copy(folder, terms, None, [record.state_folder.resolve()])
        if saved:
            _put_own_patch_in(copy, record)
    except BaseException:
        remove_tree(folder)
        raise
    return terms


def _put_own_patch_in(copy: "Copy", record: Record) -> None:
    """Give a job's new copy its patch, and make the record describe that copy."""
    patch = record.require_patch()
    try:
        end = copy.start_with(patch, record.state_folder, record.sortable_name)
    except PatchError as error:
        problem = f"cannot continue the job {record.id} in a new copy: {error}"
        raise PatchError(problem, hint=("see_patch", record.id)) from error
    record.save_changes(replace(patch.changes, end=end.without_ignored()))
    record.set_applied(patch.changes.applied)
    from agenthost.jobs.takeover import carry_over  # It brings in all of landing.

    carry_over(record, copy, end, is_as_it_ended=end.tree == patch.changes.end.tree)


def _require_stored_conversation(registry: Registry, record: Record) -> None:
    """Refuse to continue an isolated job if the agent's stored conversation no longer exists.

    Some agents keep conversations in a database, whose changes are discarded along with the copy.
    """
    name = record.facts.agent
    profile = profile_for(registry.resolve(name)) if registry.agents.find(name) else None
    if profile and profile.state_folders and not profile.conversations:
        problem = f"{name}'s conversation ended with the isolated job {record.id}"
        raise BadRequest(f"{problem}; with this agent, only a named session outlasts isolation")


def _name_of(record: Record) -> str:
    return f"job-{record.id}"


def _last_active(record: Record) -> datetime:
    with suppress(OSError):
        return datetime.fromtimestamp(record.events_file.stat().st_mtime, UTC)
    return datetime.fromisoformat(record.facts.created_at)
