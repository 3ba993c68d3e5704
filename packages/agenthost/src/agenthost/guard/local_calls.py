"""Turns the agent's file and terminal requests ("local calls") into actions for the policy."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TypeAlias

from agenthost.policy import Action
from agenthost.policy.actions import as_line
from agenthost.policy.shell import SYSTEM_SHELLS, split_words
from libacp import schema as s

LocalCall: TypeAlias = "s.ReadTextFileRequest | s.WriteTextFileRequest | s.CreateTerminalRequest"

# Variables, with their harmless values, that agents' shell tools add to an approved command.
_ADDED_VARIABLES = {"GIT_TERMINAL_PROMPT": {"0"}, "SHELL": SYSTEM_SHELLS}
_PLAIN_WORD = re.compile(r"[\w@%+:,./-]+")


def verb_and_kind(request: LocalCall) -> tuple[str, str]:
    """What a call does at its path: in words, and as a tool kind."""
    if isinstance(request, s.ReadTextFileRequest):
        return "Read", "read"
    if isinstance(request, s.WriteTextFileRequest):
        return "Write", "edit"
    return "Run a command in", "execute"


def local_action(request: LocalCall, place: Path, cwd: Path) -> tuple[str, Action]:
    """The title and the action of a file or terminal call whose path resolves to `place`."""
    if isinstance(request, s.CreateTerminalRequest):
        command = terminal_command(request)
        title = f"Run {as_line(command)}"
        return title, Action("execute", (place,), command, tuple(v.name for v in request.env))
    # The path is kept as it was named, since a rule may be about a symlink as well as its target.
    verb, kind = verb_and_kind(request)
    return f"{verb} {place}", Action(kind, (cwd / request.path,))


def terminal_command(request: s.CreateTerminalRequest) -> str | tuple[str, ...]:
    """A request's command as an argv, or as a shell line, which many agents put in `command`."""
    command = request.command
    is_program = _PLAIN_WORD.fullmatch(command) or (command.startswith("/") and _is_file(command))
    return (command, *request.args) if request.args or is_program else command


def as_approved(request: s.CreateTerminalRequest, place: Path) -> Action:
    """A terminal request's action in the form that the agent would have asked about.

    An agent may ask about `pytest`, and then run `sh -c 'cd FOLDER && pytest'` with extra
    variables. This removes that wrapping, so that the command can be matched with its grant.
    """
    command = terminal_command(request)
    if not isinstance(command, str) and command[0] in SYSTEM_SHELLS and command[1:-1] == ("-c",):
        change, joint, rest = command[-1].partition(" && ")
        words = split_words(change) or ()
        if (
            joint
            and len(words) == 2
            and words[0] == "cd"
            and os.path.realpath(words[1]) == str(place)
        ):
            command = rest
    env = [
        variable.name
        for variable in request.env
        if variable.value not in _ADDED_VARIABLES.get(variable.name, ())
    ]
    return Action("execute", (place,), command, tuple(env))


def _is_file(name: str) -> bool:
    try:
        return Path(name).is_file()
    except OSError:
        return False
