"""`--continue`: finds an agent's latest session in a folder, and returns its name.

If that was a job without `--session`, a named session is first created from the job's record. The
rest of the code therefore deals only with named sessions.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.history.event_log import read_events
from agenthost.history.history import History
from agenthost.history.record import Record
from agenthost.history.replay import recorded_outcomes, replayed
from agenthost.jobs.remade_copy import remake_copy
from agenthost.launch.launch import plan_launch
from agenthost.launch.profiles.profile import profile_for
from agenthost.local.folders import PathLike
from agenthost.patches.repository import home_of
from agenthost.policy import Policy
from agentregistry import Registry, StorageError
from agentregistry.toolkit import job_index


def continued_session(agent_name: str, cwd: PathLike | None = None) -> str:
    """The name of the session to continue. This blocks, and may have to recreate a copy."""
    with Registry.open() as registry:
        here, folder = _folders(registry, agent_name, Path(cwd or "."))
        # A session is saved only at its first prompt, so look first for a live job that has not got
        # that far.
        for record in reversed(History(registry).live()):
            facts = record.facts
            if (facts.agent, facts.cwd) == (agent_name, str(folder)) and facts.options.get(
                "session"
            ):
                return str(facts.options["session"])
        sessions = registry.sessions.list()
        named = next((s for s in sessions if (s.agent, s.cwd) == (agent_name, str(folder))), None)
        job = next(_unnamed_jobs(registry, agent_name, here, folder), None)
        if job and not (named and named.updated_at >= _last_active(job)):
            return _give_name(registry, job)
        if named:
            return named.name
    problem = f"{agent_name!r} has no session in {folder} to continue"
    raise BadRequest(problem, hint=("nothing_to_continue",))


def refuse_two_sessions(session: str | None) -> None:
    if session is not None:
        raise BadRequest("name a session, or continue the latest one, but not both")


def _folders(registry: Registry, agent_name: str, cwd: Path) -> tuple[Path, Path]:
    """The folder under which the agent's jobs are listed, and its working folder.

    The two differ only for a remote agent.
    """
    if (agent := registry.agents.find(agent_name)) and agent.config.url:
        launch = plan_launch(registry.resolve(agent_name), Policy())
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
            if session := facts.options.get("session"):
                names.add(session)
            elif (facts.agent, facts.cwd) == (agent_name, str(folder)):
                if record.batch.get("on_cluster"):
                    continue  # Its conversation is on a worker.
                prompts = (e for e in read_events(record.events_file) if e["type"] == "prompt")
                if _name_of(record) not in names and (record.is_live or any(prompts)):
                    yield record


def _give_name(registry: Registry, record: Record) -> str:
    """Save the session that the job would have had with `--session`."""
    name, facts, sessions = _name_of(record), record.facts, registry.sessions
    if record.is_live:
        raise BadRequest(f"the job {record.id} is still running; continue it when it has ended")
    if facts.options.get("isolate"):
        _require_kept_conversation(registry, record)
    with sessions.lock(name):
        if sessions.find(name):  # Another process was faster.
            return name
        if record.state == "lost":
            History(registry).tidy(Path(facts.cwd))
        replay = replayed(record)
        session_id, turns = replay.result(facts.agent).session_id or "", replay.prompts
        if facts.copy:
            remake_copy(record)
        sessions.create(
            name,
            agent=facts.agent,
            session_id=session_id,
            cwd=facts.cwd,
            additional_directories=facts.options.get("add_dir", ()),
            copy=facts.copy,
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


def _require_kept_conversation(registry: Registry, record: Record) -> None:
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
