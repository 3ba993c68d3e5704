"""What a session's agent has been allowed, and so which of its actions went unasked."""

import os
from pathlib import Path

from agenthost.harness.actions import tool_action
from agenthost.policy import Action, Policy, same_command
from agenthost.policy.shell import HARMLESS_VARIABLES
from agenthost.session.state import SessionState
from agenthost.session.turn import ToolCall

CHANGING_KINDS = ("edit", "delete", "move")


class Grants:
    """A grant covers the paths or command that its tool call had then, until that call ends."""

    def __init__(self, policy: Policy, state: SessionState) -> None:
        self._policy = policy
        self._state = state
        self._turn = state.turn
        self._open: dict[ToolCall, Action] = {}
        self._settled: set[ToolCall] = set()
        # What went through our own file and terminal calls, with a yes, in this turn.
        self._served_paths: set[tuple[bool, Path]] = set()
        self._served_commands: list[Action] = []
        # Kinds for which a person chose "always", after which the agent rightly stops asking.
        self._standing: set[str] = set()

    def grant(self, call: ToolCall, action: Action, *, always: bool = False) -> None:
        self._follow_turn()
        command = action.command or (call.title if action.kind == "execute" else None)
        self._open[call] = Action(action.kind, _real(action.paths), command, action.env)
        if always:
            self._standing.add(action.kind)

    def served(self, action: Action) -> None:
        self._follow_turn()
        if action.kind == "execute":
            self._served_commands.append(action)
        else:
            self._served_paths.update((_changes(action), path) for path in _real(action.paths))

    def covers(self, action: Action) -> bool:
        """Whether a file or terminal call carries out a tool call that was granted."""
        self._follow_turn()
        return any(_covers(grant, action) for grant in self._open.values())

    def settle(self, call: ToolCall) -> bool:
        """Note that a call has ended. If it went unasked, list it in the turn and say so."""
        self._follow_turn()
        if self._open.pop(call, None) is not None:
            self._settled.add(call)
        # Thinking acts on nothing, so no agent asks about it.
        if call.status != "completed" or call.kind == "think" or call in self._settled:
            return False
        self._settled.add(call)
        folders = self._state.folders
        action = tool_action(call, folders.cwd)
        decision = self._policy.judge(action, folders.cwd).decision
        if decision == "allow" or self._was_served(action):
            return False
        if decision == "ask" and action.kind in self._standing:
            return False
        self._turn.unasked.append(call)
        if _changes(action) and any(map(folders.contains, action.paths)):
            self._turn.changed_files_unasked = True
        return True

    def _was_served(self, action: Action) -> bool:
        if action.kind == "execute":
            commands = (served.command or "" for served in reversed(self._served_commands))
            return any(same_command(command, action.command or ()) for command in commands)
        wanted = {(_changes(action), path) for path in _real(action.paths)}
        return bool(wanted) and wanted <= self._served_paths

    def _follow_turn(self) -> None:
        if self._turn is not self._state.turn:
            self._turn = self._state.turn
            # A call that outlives its turn keeps its yes, but covers nothing more.
            self._settled = set(self._open)
            self._open.clear()
            self._served_paths.clear()
            self._served_commands.clear()


def _covers(grant: Action, action: Action) -> bool:
    if action.kind == "execute":
        return (
            grant.kind == "execute"
            and HARMLESS_VARIABLES.union(grant.env).issuperset(action.env)
            and same_command(grant.command or (), action.command or ())
        )
    return (_changes(grant) or not _changes(action)) and {*_real(action.paths)} <= {*grant.paths}


def _changes(action: Action) -> bool:
    return action.kind in CHANGING_KINDS


def _real(paths: tuple[Path, ...]) -> tuple[Path, ...]:
    return tuple(Path(os.path.realpath(path)) for path in paths if "\0" not in str(path))
