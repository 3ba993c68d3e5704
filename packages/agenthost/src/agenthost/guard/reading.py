"""Works out what a tool call does, from everything that the agent has said about it.

ACP leaves a call's kind, title and input to the agent, and agents fill them in very differently.
One gives a kind and locations; another gives only `{"file_path": …, "content": …}`. The result of
interpreting these is a `Reading`, on which the policy, the question that a person sees, the grant
and the audit all rely. It depends on the shape of the data, and never on which agent sent it.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from agenthost.guard.tool_names import mcp_name, stated_name
from agenthost.policy import TOOL_KINDS, Action, same_command
from agenthost.policy.actions import CHANGING_KINDS, Command
from agenthost.policy.shell import survey
from agenthost.state.turn import PASSIVE_KINDS, ToolCall
from libacp import schema as s

# Keys of a tool's input, in lower case and without underscores.
_PATH_KEYS = {"path", "filepath", "filename", "absolutepath", "notebookpath", "targetfile"}
_MOVE_KEYS = {"destination", "oldpath", "newpath"}
_CONTENT_KEYS = {"content", "contents", "filetext", "newstring", "newstr", "newtext"}
_TEXT_KEYS = _CONTENT_KEYS | {"edits", "diff"}
_ENVELOPE_KEYS = ("arguments", "args", "input", "params")
# All that a file tool takes. With another key, such as `repo` or `url`, a path may not be local.
_FILE_TOOL_KEYS = {"oldstring", "oldstr", "oldtext", "replaceall", "insertline", "overwrite"}
_FILE_TOOL_KEYS |= {"command", "source", "tool", "description", "summary", "instruction"}
_FILE_TOOL_KEYS |= _PATH_KEYS | _MOVE_KEYS | _TEXT_KEYS | set(_ENVELOPE_KEYS)
_EDITOR_COMMANDS = ("create", "insert", "str_replace", "undo_edit", "write", "edit")
_MOST_MENTIONS = 100

_PATCH_START = r"\s*(?:\*\*\* Begin Patch|diff -(?:-git|u) |--- \S.*\n\+\+\+ )"
_PATCHED_FILE = (
    r"(?m)^(?:\*\*\* (?P<verb>Add File|Update File|Delete File|Move to): (?P<named>.+)"
    r"|rename (?:from|to) (?P<renamed>.+)"
    r"|--- (?:a/)?(?P<old>[^\t\n]++).*\n\+\+\+ (?:b/)?(?P<new>[^\t\n]+))"
)
_MCP_TOOL = r"(?i)(?<![a-z])mcp(?![a-z])"
_KIND_BY_VERB = dict.fromkeys(["write", "edit", "create", "update", "modify", "replace"], "edit")
_KIND_BY_VERB |= {"delete": "delete", "remove": "delete", "move": "move", "rename": "move"}


@dataclass(frozen=True)
class Reading:
    """An interpretation of one tool call.

    `action` is what the call evidently does. `also`, `perhaps` and `unexplained` keep an unclear
    call from slipping past a rule. The remaining fields are shown to the person who is asked.
    """

    call: ToolCall
    action: Action
    also: Sequence[Action] = ()
    """Other actions that the call performs. A rule against one applies, but none can allow it."""
    perhaps: Sequence[Action] = ()
    """Actions that a vague call might be. A rule against one makes the call need approval."""
    unexplained: Any = None
    """The arguments, if they do not show what the call does. Their `mentions` are judged too."""
    diffs: Sequence[s.Diff] = ()
    arguments: Any = None
    texts: Sequence[str] = ()

    @property
    def names_nothing(self) -> bool:
        return not (self.action.paths or self.action.command or self.arguments or self.texts)


def read_call(call: ToolCall, cwd: Path, mcp_servers: Collection[str] = ()) -> Reading:
    """Interpret a tool call, whose relative paths start at `cwd`.

    `mcp_servers` are the names of the session's servers, which some agents put in a tool's name.
    """
    reading = _read_effects(call, cwd)
    action, name = reading.action, stated_name(call, reading.arguments, mcp_servers)
    if name is None and (name := mcp_name(call.title, mcp_servers)) and _model_chose_title(reading):
        doubt = replace(action, tool=name)
        name, reading = "", replace(reading, perhaps=[*reading.perhaps, doubt])
    also = [replace(each, tool=name) for each in reading.also]
    return replace(reading, action=replace(action, tool=name), also=also)


def _model_chose_title(reading: Reading) -> bool:
    """Whether the title may come from the model, and not from the agent's own code.

    Some agents give an MCP tool's name only as the title. But others use a path, a command or a
    description that the model wrote, and a script at `db/query` must not pass for the MCP tool of
    that name.
    """
    action, title = reading.action, reading.call.title
    if reading.call.kind != "other" and (action.command or not reading.arguments):
        return True
    return any(title in text for text in (*_texts_in(reading.arguments), *map(str, action.paths)))


def _read_effects(call: ToolCall, cwd: Path) -> Reading:
    """Work out a call's kind, paths and command.

    A stated kind is taken at its word. For a call of the kind `other`, the kind is inferred from
    the arguments where they make it evident. A title is prose, so it is never taken for a command
    or a path.
    """
    known = call._known
    arguments = known.input or next(_objects_in(known.texts), None)
    given = _by_key(arguments)
    names = [place.path for place in call.locations] + [diff.path for diff in known.diffs]
    # Once a call has ended, it is judged on every path that it named along the way.
    names += known.places if call.ended or not names else ()
    located = bool(names)
    names += _paths_in(given)
    # A patch among the arguments names more files. But if it is the new content of a named file, it
    # is only text.
    values = [value for key, value in given.items() if not (names and key in _CONTENT_KEYS)]
    patched = list(_patched_files([arguments, *values]))
    unstated = known.kind == "other" or known.kind not in TOOL_KINDS
    names += [path for path, _ in patched] if unstated or not names else ()
    paths = _absolute(names, cwd)
    stated = Action(known.kind, paths, _command(given), _variables(given.get("env")))
    by_patch = [Action(kind, _absolute([path], cwd)) for path, kind in patched]
    reading = Reading(call, stated, by_patch, (), None, known.diffs, arguments, known.texts)
    kinds = _evident_kinds(reading, given, patched) if unstated or call.kind == "other" else []
    evident = [replace(stated, kind=kind) for kind in kinds]
    if not (unstated or evident):
        return reading
    # An MCP tool can do anything with its arguments, so it is not taken for an edit just because
    # they look like one. Nor is a call whose path may be on another machine.
    is_mcp = (
        re.search(_MCP_TOOL, known.name or call.title[:60].partition(":")[0]) or "server" in given
    )
    may_be_remote = paths and not (located or patched or given.keys() <= _FILE_TOOL_KEYS)
    if evident and not (is_mcp or may_be_remote):
        return replace(reading, action=evident[0], also=[stated, *evident[1:], *by_patch])
    reading = replace(reading, also=[*evident, *by_patch], unexplained=arguments)
    if is_mcp or evident:
        return reading
    names_nothing = not any(_texts_in(arguments))
    could_be = (*CHANGING_KINDS, "read") if paths else ("edit", "execute") * names_nothing
    return replace(reading, perhaps=[replace(stated, kind=kind) for kind in could_be])


def read_request(
    call: ToolCall,
    pending: Sequence[ToolCall],
    cwd: Path,
    mcp_servers: Collection[str] = (),
    *,
    asks_about_reads: bool = False,
) -> list[Reading]:
    """Interpret the tool calls that a permission request is about.

    `call` is the one under the request's id, and is usually the only one. But some agents announce
    a call, and then ask under a new id. Such a request is matched against `pending`, the open calls
    with no decision yet. If it names paths or a command, it is also about the calls that name the
    same. If it names nothing, it is about all the pending calls that fit its kind.
    """
    own = read_call(call, cwd, mcp_servers)
    if call._known.announced:
        return [own]
    kind = own.action.kind
    others = [read_call(other, cwd, mcp_servers) for other in pending if other._known.announced]
    if own.names_nothing:
        others = [other for other in others if kind in ("other", other.action.kind)]
        # Few agents ask about a read, so with only reads pending it is about something else.
        acts = asks_about_reads or any(o.action.kind not in PASSIVE_KINDS for o in others)
        return others if others and acts and kind == "other" else [own, *others]
    others = [o for o in others if "other" in (kind, o.action.kind) or kind == o.action.kind]
    # If several pending calls name the same thing, the request is about the earliest alone.
    same = {(o.action.paths, o.action.command): o for o in others[::-1] if _agree(own, o)}
    if not same and len(others) == 1 and _could_agree(own.action, others[0].action):
        return [own, *others]
    return [own, *same.values()]


def _agree(request: Reading, other: Reading) -> bool:
    """Whether an announced call has the request's command, or only paths that the request names."""
    asked, announced = request.action, other.action
    if asked.command and announced.command and asked.kind == "execute":
        return same_command(asked.command, announced.command)
    return bool(announced.paths) and set(announced.paths) <= set(asked.paths)


def _could_agree(asked: Action, announced: Action) -> bool:
    """Whether the two could be the same call, because one gives too little detail to differ."""
    if asked.paths or asked.command:
        return asked.kind == announced.kind and not (announced.paths or announced.command)
    return asked.kind in ("other", announced.kind)


def _evident_kinds(
    reading: Reading, given: dict[str, Any], patched: Sequence[tuple[str, str]]
) -> list[str]:
    """Infer the kinds of a call that states none, the main one first. Empty if there is no clue."""
    action, call = reading.action, reading.call
    if reading.diffs or patched or (action.paths and given.keys() & _TEXT_KEYS):
        return ["edit"] if action.command in (None, *_EDITOR_COMMANDS) else ["execute", "edit"]
    if action.command:
        return ["execute"]
    verb = re.match(r"[A-Za-z][a-z]*", call._known.name or call.title)
    kind = _KIND_BY_VERB.get(verb[0].lower()) if verb and action.paths else None
    return [kind] if kind else []


def _paths_in(given: dict[str, Any]) -> Iterator[str]:
    """The paths in an input, and in the objects of its lists, such as `edits`."""
    lists = (value for value in given.values() if isinstance(value, list))
    for part in (given, *(_by_key(item) for items in lists for item in items)):
        # Without a `destination`, `source` is more likely to be text than a path.
        keys = _PATH_KEYS | _MOVE_KEYS | ({"source"} if "destination" in part else set())
        yield from (value for key, value in part.items() if key in keys and isinstance(value, str))


def _absolute(names: Iterable[str], cwd: Path) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(cwd / _expand_home(name) for name in names if name))


def _texts_in(arguments: Any) -> Iterator[str]:
    waiting = [arguments]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value


def mentions(arguments: Any, cwd: Path) -> list[Action]:
    """The actions that a tool's string arguments would be, if each were a command or a path.

    This lets a rule against `.env` catch an unknown tool that is given `.env`. These are guesses,
    so the guard heeds one only if a rule matches it.
    """
    texts = (text for text in _texts_in(arguments) if 0 < len(text) <= 1000 and text.isprintable())
    lines = list(islice(texts, _MOST_MENTIONS))
    # What cannot be read as a shell line, such as "don't", is prose.
    commands = [Action("execute", (), line) for line in lines if survey(line).complete]
    return [*commands, *(Action("edit", _absolute([line], cwd)) for line in lines)]


def _objects_in(texts: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The JSON objects among a call's texts, the latest first.

    Some agents give a tool's input only in that form.
    """
    for text in reversed(texts):
        with suppress(ValueError, RecursionError):
            if text.startswith("{") and isinstance(value := json.loads(text), dict):
                json.dumps(value, ensure_ascii=False).encode()  # No half of a surrogate pair.
                yield value


def _by_key(arguments: Any) -> dict[str, Any]:
    """The input with normalized keys, and any envelope such as `{tool, arguments}` unwrapped."""
    outer = arguments if isinstance(arguments, dict) else {}
    inner = [outer[key] for key in _ENVELOPE_KEYS if isinstance(outer.get(key), dict)]
    return {k.lower().replace("_", ""): v for part in (*inner, outer) for k, v in part.items()}


def _patched_files(values: Sequence[Any]) -> Iterator[tuple[str, str]]:
    """Each path in a patch among these values, with the kind of change."""
    for value in values:
        if isinstance(value, str) and re.match(_PATCH_START, value):
            for found in re.finditer(_PATCHED_FILE, value):
                gone = found["verb"] == "Delete File" or found["new"] == "/dev/null"
                moved = found["verb"] == "Move to" or found["renamed"]
                kind = "delete" if gone else "move" if moved else "edit"
                paths = filter(None, found.group("named", "renamed", "old", "new"))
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
    """Expand `~`. Agents' own tools do so, but report the path as the model wrote it."""
    return os.path.expanduser(name) if name == "~" or name.startswith("~/") else name  # noqa: PTH111
