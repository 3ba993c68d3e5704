"""Finds the commands that an agent has reported as finished, but that still run.

An agent can start a command in the background, and end its turn before the command does. The
command is then ended with the agent, and its work is not done. ACP does not report this, so we look
for the command among the agent's processes.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

import psutil

from agenthost.state.turn import ToolCall

_SHELLS = {"sh", "bash", "dash", "zsh", "fish"}
_QUOTING = re.compile(r"""["'\\]""")
_OPERATORS = re.compile(r"[;&|()<>]")
_SEPARATORS = re.compile(r"[;&|()\n]")
_REDIRECTION = re.compile(r"(?: \d)?[<>]")
_PREFIX = re.compile(r"\w+=.*|nohup|setsid|exec|env")


def still_running(calls: Iterable[ToolCall], pids: Collection[int]) -> list[ToolCall]:
    """Return those of the calls whose command one of these processes runs. This blocks."""
    lines = []
    for pid in pids:
        with suppress(psutil.Error):
            lines.append(psutil.Process(pid).cmdline())
    return [call for call in calls if any(runs(line, _command_of(call)) for line in lines)]


def runs(argv: Sequence[str], command: str) -> bool:
    """Whether a process is the shell that was given the command, or a program that it names."""
    if not (argv and command.strip()):
        return False
    program, arguments = Path(argv[0]).name, " ".join(argv[1:])
    if program in _SHELLS and re.search(r"(^| )-\w*c ", arguments):
        return _words(command) in _words(arguments)
    if not arguments and program not in _SHELLS:
        # One word could be anywhere in a command, as when a language server is `gopls`.
        return [program] in map(_program_and_arguments, _SEPARATORS.split(command))
    is_idle_shell = program in _SHELLS and all(word[:1] == "-" for word in argv[1:])
    named = _words(f"{program} {arguments}")
    return not is_idle_shell and any(f"{c}{named[1:]}" in _words(command) for c in " /")


def _program_and_arguments(command: str) -> list[str]:
    """The words of a simple command, without their folders, its prefixes and its redirections."""
    words = _words(_REDIRECTION.split(command)[0]).split()
    return [Path(word).name for word in dropwhile(_PREFIX.fullmatch, words)]


def _words(line: str) -> str:
    """A line without its quoting, which differs between the agent's report and its shell."""
    return f" {' '.join(_OPERATORS.sub(' ', _QUOTING.sub('', line)).split())} "


def _command_of(call: ToolCall) -> str:
    given = call.raw_input if isinstance(call.raw_input, dict) else {}
    command = given.get("command") or given.get("cmd")
    return command if isinstance(command, str) else call.title
