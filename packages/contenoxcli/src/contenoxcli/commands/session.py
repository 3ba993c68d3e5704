"""`contenox session list`, `show`, `stop` and `remove`."""

from itertools import zip_longest
from pathlib import Path
from typing import Annotated

import typer

from agenthost.toolkit import refuse_if_in_use
from agentregistry import ConflictError, Registry, SavedTurn
from agentregistry.toolkit import is_kept
from contenoxcli.commands.arguments import AsJson, complete_session
from contenoxcli.errors import CommandError
from contenoxcli.keeper_sockets import keepers_folder, socket_name
from contenoxcli.terminal.declarations import as_json, local_time
from contenoxcli.terminal.text import note, one_line, say, say_json, table

SessionName = Annotated[
    str, typer.Argument(metavar="NAME", help="A named session.", autocompletion=complete_session)
]


def list_(json_: AsJson = False) -> None:
    """List the named sessions, the most recently used first.

    \b
    Examples:
      contenox session list
      contenox session list --json
    """
    with Registry.open() as registry:
        sessions = {each: _state_of(registry, each.name) for each in registry.sessions.list()}
    if json_:
        say_json([as_json(session) | {"state": state} for session, state in sessions.items()])
    elif sessions:
        rows = [
            (each.name, each.agent, state or "", local_time(each.updated_at), each.cwd)
            for each, state in sessions.items()
        ]
        say(table(("NAME", "AGENT", "STATE", "LAST USED", "FOLDER"), rows))
    else:
        note("No named sessions yet. Start one with `contenox run AGENT --session NAME`.")


def show(name: SessionName, json_: AsJson = False) -> None:
    """Print a session's transcript.

    \b
    Examples:
      contenox session show refactor
      contenox session show refactor --json
    """
    with Registry.open() as registry:
        session = registry.sessions.get(name)
        turns = registry.sessions.transcript(name)
    if json_:
        say_json(as_json(session) | {"turns": [as_json(turn) for turn in turns]})
        return
    say(f"{session.name}: {session.agent} in {'a copy of ' * bool(session.copy)}{session.cwd}")
    for turn in turns:
        say("\n".join(_lines(turn)))


def stop(name: SessionName) -> None:
    """End the agent that --keep left running. The session can still be continued.

    \b
    Examples:
      contenox session stop refactor
    """
    with Registry.open() as registry:
        agent = registry.sessions.get(name).agent
        refuse_if_in_use(registry, name)
        was_kept = is_kept(registry.folder, name)
        # An idle keeper exits when another process asks for its session's lock.
        with registry.sessions.lock(name):
            if is_kept(registry.folder, name):
                raise CommandError(
                    "timeout", f"the keeper of {name!r} does not answer; try again in a moment"
                )
            # A keeper that was killed leaves its socket behind.
            Path(keepers_folder(), socket_name(agent, name)).unlink(missing_ok=True)
    say(f"Stopped the agent of {name}." if was_kept else f"No agent is kept for {name}.")


def remove(name: SessionName) -> None:
    """Remove a session, its transcript and its copy of the folder.

    The agent's own conversation files are not removed.

    \b
    Examples:
      contenox session remove refactor
    """
    with Registry.open() as registry:
        refuse_if_in_use(registry, name)
        registry.sessions.remove(name)
    say(f"Removed {name}.")


def _state_of(registry: Registry, name: str) -> str | None:
    try:
        refuse_if_in_use(registry, name)
    except ConflictError:
        return "running"
    return "kept" if is_kept(registry.folder, name) else None


def _lines(turn: SavedTurn) -> list[str]:
    lines = ["", f"[{local_time(turn.created_at)}]"]
    lines += [f"> {line}" for line in turn.prompt.splitlines()]
    for title, outcome in zip_longest(turn.tool_calls, turn.tool_outcomes):
        lines.append(f"[tool] {one_line(title)}" + (f" ({one_line(outcome)})" if outcome else ""))
    if turn.reply:
        lines.append(turn.reply.rstrip("\n"))
    if turn.stop_reason != "end_turn":
        lines.append(f"[stopped: {turn.stop_reason or 'the turn failed'}]")
    return lines
