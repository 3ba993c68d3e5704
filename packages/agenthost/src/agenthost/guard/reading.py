"""What a tool call is about, worked out from everything that the agent has said of it.

ACP leaves a call's kind, title and input to the agent, and agents fill them in very differently.
The policy, the question that a person sees, the grant and the audit all go by this one reading. It
looks at shapes, and never at which agent is speaking.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agenthost.policy import TOOL_KINDS, Action, same_command
from agenthost.policy.actions import Command
from agenthost.state.turn import ToolCall
from libacp import schema as s

CHANGING_KINDS = ("edit", "delete", "move")

# Keys of a tool's input, in lower case and without underscores.
_PATH_KEYS = {"path", "filepath", "filename", "absolutepath", "notebookpath", "targetfile"}
_MOVE_KEYS = {"destination", "oldpath", "newpath"}
_TEXT_KEYS = {"content", "contents", "filetext", "newstring", "newstr", "newtext", "edits", "diff"}
_ENVELOPE_KEYS = ("arguments", "args", "input", "params")

_PATCH_START = re.compile(r"\s*(?:\*\*\* Begin Patch|diff -(?:-git|u) |--- \S.*\n\+\+\+ )")
_PATCHED_FILE = re.compile(
    r"(?m)^(?:\*\*\* (?P<verb>Add File|Update File|Delete File|Move to): (?P<named>.+)"
    r"|--- (?:a/)?(?P<old>[^\t\n]+).*\n\+\+\+ (?:b/)?(?P<new>[^\t\n]+))"
)
_MCP_TOOL = re.compile(r"(?i)(?<![a-z])mcp(?![a-z])")
_KIND_BY_VERB = dict.fromkeys(["write", "edit", "create", "update", "modify", "replace"], "edit")
_KIND_BY_VERB |= {"delete": "delete", "remove": "delete", "move": "move", "rename": "move"}


@dataclass(frozen=True)
class Reading:
    """`action` is what the call plainly does. The rest is for the doubts and the person."""

    call: ToolCall
    action: Action
    also: Sequence[Action] = ()
    """What it is as well. These cannot allow it, but a rule against one of them holds."""
    perhaps: Sequence[Action] = ()
    """What it might be, as it names nothing. A rule against one of them makes it a question."""
    diffs: Sequence[s.Diff] = ()
    arguments: Any = None
    texts: Sequence[str] = ()

    @property
    def names_nothing(self) -> bool:
        return not (self.action.paths or self.action.command or self.arguments or self.texts)


def read_call(call: ToolCall, cwd: Path) -> Reading:
    """A title is prose, so it is never taken for a command or a path."""
    known = call._known
    arguments = known.input or next(_objects_in(known.texts), None)
    given = _by_key(arguments)
    patched = list(_patched_files([arguments, *given.values()]))
    names = [place.path for place in call.locations] + [diff.path for diff in known.diffs]
    names += known.places if call.ended or not names else ()
    # Alone, `source` is more often a text.
    keys = _PATH_KEYS | _MOVE_KEYS | ({"source"} if "destination" in given else set())
    names += [value for key, value in given.items() if key in keys and isinstance(value, str)]
    unstated = known.kind == "other" or known.kind not in TOOL_KINDS
    names += [path for path, _ in patched] if unstated or not names else ()
    paths = tuple(dict.fromkeys(cwd / _expand_home(name) for name in names if name))
    stated = Action(known.kind, paths, _command(given), _variables(given.get("env")))
    reading = Reading(call, stated, (), (), known.diffs, arguments, known.texts)
    if not unstated:
        return reading
    evident = [replace(stated, kind=kind) for kind in _evident_kinds(reading, given, patched)]
    # An MCP tool can do anything with its arguments, so they never make it a mere edit.
    if _MCP_TOOL.search(known.name or call.title[:60].partition(":")[0]) or "server" in given:
        return replace(reading, also=evident)
    if evident:
        return replace(reading, action=evident[0], also=[stated, *evident[1:]])
    could_be = (*CHANGING_KINDS, "read") if paths else () if arguments else ("edit", "execute")
    return replace(reading, perhaps=[replace(stated, kind=kind) for kind in could_be])


def read_request(call: ToolCall, pending: Sequence[ToolCall], cwd: Path) -> list[Reading]:
    """The calls that a permission request is about. `pending` are those not yet decided on.

    Some agents announce a call, and then ask under an id of the request's own. If such a request
    names something, it is also about the call that names the same. If it names nothing, it can
    only be about all that are pending, and says nothing itself.
    """
    own = read_call(call, cwd)
    if call._known.announced:
        return [own]
    others = [read_call(other, cwd) for other in pending if other._known.announced]
    others = [other for other in others if own.action.kind in ("other", other.action.kind)]
    if own.names_nothing:
        return others or [own]
    return [own, *[other for other in others if _agree(own.action, other.action)][:1]]


def _agree(asked: Action, announced: Action) -> bool:
    if asked.command and announced.command and asked.kind == "execute":
        return same_command(asked.command, announced.command)
    return bool(asked.paths) and set(asked.paths) == set(announced.paths)


def _evident_kinds(
    reading: Reading, given: dict[str, Any], patched: Sequence[tuple[str, str]]
) -> list[str]:
    """The kinds that a call shows itself to be, although it states none. The first is its own."""
    action, call = reading.action, reading.call
    if reading.diffs or patched or (action.paths and given.keys() & _TEXT_KEYS):
        kinds = ["edit", *{kind for _, kind in patched} - {"edit"}]
        # An editor tool has commands such as `create`. One of several words is for a shell.
        return ["execute", *kinds] if " " in str(action.command or "") else kinds
    if action.command:
        return ["execute"]
    verb = re.match(r"[A-Za-z][a-z]*", call._known.name or call.title)
    kind = _KIND_BY_VERB.get(verb[0].lower()) if verb and action.paths else None
    return [kind] if kind else []


def _objects_in(texts: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Some agents give a call's input only as JSON in its text."""
    for text in reversed(texts):
        with suppress(ValueError, RecursionError):
            if text.startswith("{") and isinstance(value := json.loads(text), dict):
                yield value


def _by_key(arguments: Any) -> dict[str, Any]:
    """The input by its plain keys, with those of an envelope such as `{tool, arguments}`."""
    outer = arguments if isinstance(arguments, dict) else {}
    inner = [outer[key] for key in _ENVELOPE_KEYS if isinstance(outer.get(key), dict)]
    return {k.lower().replace("_", ""): v for part in (*inner, outer) for k, v in part.items()}


def _patched_files(values: Sequence[Any]) -> Iterator[tuple[str, str]]:
    """Each path in a patch among these values, with the kind of change."""
    for value in values:
        if isinstance(value, str) and _PATCH_START.match(value):
            for found in _PATCHED_FILE.finditer(value):
                gone = found["verb"] == "Delete File" or found["new"] == "/dev/null"
                kind = "delete" if gone else "move" if found["verb"] == "Move to" else "edit"
                paths = filter(None, found.group("named", "old", "new"))
                yield from ((path.strip(), kind) for path in paths if path != "/dev/null")


def _command(given: dict[str, Any]) -> Command | None:
    command, args = given.get("command") or given.get("cmd"), given.get("args")
    if not command and _are_texts(lines := given.get("commands")):
        return "\n".join(lines or ())
    if isinstance(command, str) and (not args or isinstance(args, dict)):
        return command
    words: Any = [command, *args] if isinstance(args, list) and args else command
    return tuple(words) if _are_texts(words) else None


def _are_texts(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, str) for each in value)


def _variables(env: Any) -> tuple[str, ...]:
    if isinstance(env, list):
        return tuple(str(pair.get("name") if isinstance(pair, dict) else pair) for pair in env)
    return tuple(env) if isinstance(env, dict) else ()


def _expand_home(name: str) -> str:
    """Agents' own tools do this, and report the path as the model wrote it."""
    return os.path.expanduser(name) if name == "~" or name.startswith("~/") else name  # noqa: PTH111
