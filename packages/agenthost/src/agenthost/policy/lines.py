"""Splits a shell line into its commands, so that a different rule can allow each of them.

Only a small part of the shell's grammar is accepted: plain commands joined by `&&`, `||`, `;`, `|`
or a newline, with `2>&1` or a redirect to `/dev/null`. At the first thing outside that grammar, the
rest of the line becomes a part that no rule can allow.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from agenthost.policy.actions import Action
from agenthost.policy.shell import WORD, as_line, plain_argv, split_words
from agenthost.policy.workspace import Workspace, as_named, as_resolved

MAX_COMMANDS = 100
MAX_FOLDERS = 8
MAX_FOLDER_DEPTH = 64

# One command: its words, its harmless redirects, and the operator that follows it. Digits directly
# before `>` are a file descriptor, not an argument.
_COMMAND = re.compile(
    rf"(?P<words>(?:[ \t]*+(?!\d++>){WORD})++)"
    r"(?:[ \t]*+(?:2>&1|(?:[12]?>>?|&>)[ \t]*+/dev/null)(?![^ \t\n;&|]))*+"
    r"[ \t]*+(?:(?P<joint>&&|\|\|?+)[ \t\n]*+(?!\Z)|[;\n][ \t\n]*+|\Z)"
)
_DURATION = r"[0-9]+(?:\.[0-9]+)?[smhd]?"
# `timeout` with its options and duration. It is matched against an argv joined with NULs.
_TIMEOUT = re.compile(
    r"timeout\0(?:(?:-v|--verbose|--foreground|--preserve-status"
    rf"|(?:-k\0?|--kill-after[=\0]){_DURATION}|(?:-s\0?|--signal[=\0])\w+)\0)*+{_DURATION}\0(?!-)"
)
# These are syntax, or change the shell itself and with it what the line's later commands mean:
# `export PATH=.; pytest` does not run the pytest that a rule has in mind.
_OF_THE_SHELL = re.compile(
    "alias|autoload|bind|builtin|case|cd|chdir|command|compgen|coproc|declare|do|done|elif|else"
    "|emulate|enable|esac|eval|exec|export|fc|fi|for|function|getopts|hash|if|jobs|let|local"
    "|mapfile|popd|print|pushd|read|readarray|readonly|select|set|setopt|shopt|then|time|trap"
    "|typeset|unalias|unset|until|wait|while"
)
_HARMLESS_FORMAT = re.compile(r"(?!-)(?:[^%*?\[]|%[s%])*+")


@dataclass(frozen=True)
class Part:
    """One command of a line."""

    text: str
    argvs: tuple[tuple[str, ...], ...] = ()
    """The forms in which a rule may allow the command.

    These are its argv and, for `timeout`, the argv that it wraps. There are none if the text is not
    understood.
    """
    folders: frozenset[str] = frozenset()
    """The folders that it might run in. Empty unless a `cd` came earlier in the line."""


def parts_of(action: Action, workspace: Workspace) -> Iterator[Part]:
    """Yield the commands of a line that each need a rule.

    A `cd` that stays in the session's folders needs none. It is tracked instead, so that later
    commands are judged in the folders where they might run. In `cd app && make`, that is `app`. In
    `cd app; make`, it is `app` or the starting folder, since the `cd` may have failed.
    """
    line, at, joint, moved = as_line(action.command or ""), 0, None, False
    # Any command may fail, `cd` too. So there are two sets of folders that the shell might be in:
    # those after a success, from which `&&` goes on, and those after a failure, for `||`.
    succeeded, failed = {_start(action, workspace)}, set[str]()
    here: set[str] = set()
    # bash reads `&>` as a redirect, but sh reads it as `&` and `>`. That puts what came before in
    # the background, where a `cd` has no effect on the rest of the line.
    may_fork = re.search(r"[;&|\n]", line.partition("&>")[2])
    for _ in range(MAX_COMMANDS):
        if not (found := _COMMAND.match(line, at)):
            break
        if joint == "&&":
            here, succeeded = succeeded, set()
        elif joint == "||":
            here, failed = failed, set()
        elif joint is None:
            here, succeeded, failed = succeeded | failed, set(), set()
        text = found["words"].strip(" \t")
        # Shells differ on whether a `cd` in a pipeline, or in the background, lasts.
        is_clear = "|" not in (joint, found["joint"]) and not may_fork
        if is_clear and (entered := _entered(text, here, workspace)):
            succeeded, moved = succeeded | entered, True
        else:
            yield Part(text, _argvs(text), frozenset(here if moved else ()))
            succeeded = succeeded | here
        failed, joint, at = failed | here, found["joint"], found.end()
        if at == len(line):
            return
    yield Part(line[at:], (), frozenset(succeeded | failed if moved else ()))


def _start(action: Action, workspace: Workspace) -> str:
    """The folder in which a line starts: the action's only path, or else the working folder."""
    stated = len(action.paths) == 1 and (workspace.cwd / action.paths[0])
    return as_named(stated) if stated and os.path.isdir(stated) else workspace.named  # noqa: PTH112


def _entered(text: str, here: set[str], workspace: Workspace) -> set[str] | None:
    """The folders that a `cd` leads to from those in `here`.

    Returns None if the command is not a plain `cd`, or might leave the session's folders.
    """
    words = split_words(text) or ()
    if len(words) != 2 or words[0] != "cd" or len(here) > MAX_FOLDERS:
        return None
    if not re.fullmatch(r"[^-+\0][^\0]{0,4096}", target := words[1]):
        return None
    if os.environ.get("CDPATH") and target.partition("/")[0] not in ("", ".", ".."):
        return None
    paths = [Path(folder, target) for folder in here]
    if any(len(path.parts) > MAX_FOLDER_DEPTH for path in paths):
        return None
    # After a link, `..` leads back in some shells, and to the parent of its target in others.
    if all(workspace.contains(p) and as_resolved(p) == as_resolved(as_named(p)) for p in paths):
        return set(map(as_named, paths))
    return None


def _argvs(text: str) -> tuple[tuple[str, ...], ...]:
    if not (argv := plain_argv(text)) or "\0" in text or _is_more_than_a_program(*argv):
        return ()
    if wrapper := _TIMEOUT.match("\0".join(argv)):
        inner = argv[wrapper[0].count("\0") :]
        return () if _is_more_than_a_program(*inner) else (argv, inner)
    return (argv,)


def _is_more_than_a_program(program: str, *arguments: str) -> bool:
    """Whether a command could change the shell's state, or run something that it does not name.

    Besides the obvious built-ins, bash's `printf -v` sets a variable, and its `test -v` runs
    substitutions in an array index. A glob could expand to either.
    """
    if program == "printf":
        return not _HARMLESS_FORMAT.fullmatch(arguments[0] if arguments else "")
    if program in ("test", "["):
        return any(re.search(r"[*?\[]", word) for word in arguments)
    return bool(_OF_THE_SHELL.fullmatch(program) or re.search(r"[*?\[]", program))
