"""Makes opencode ask, while all that its user's config denies stays denied.

opencode merges OPENCODE_PERMISSION over its config, and obeys the last rule that matches. A plain
"ask" would thus replace a "deny", so each tool's rules are read from the config and restated.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

import json5

from agenthost.errors import BadRequest

MAX_CONFIG_CHARACTERS = 256 << 10

_PERMISSION = "OPENCODE_PERMISSION"
_CONTENT = "OPENCODE_CONFIG_CONTENT"
_FILE_NAMES = ("opencode.json", "opencode.jsonc")
_MANAGED_FOLDERS = (Path("/etc/opencode"), Path("/Library/Application Support/opencode"))

Json = dict[str, Any]

# json5 is slow, and one launch looks at the same texts several times.
_loads = lru_cache(maxsize=16)(json5.loads)


def asking_env(
    asks: Mapping[str, str],
    env: Mapping[str, str],
    folder: Path,
    mcp_servers: Iterable[str],
    dialect: str = "opencode",
) -> dict[str, str]:
    """The variables for an opencode that works in `folder`. `asks` are the profile's."""
    content = _parse(env.get(_CONTENT, ""), _CONTENT, env)
    layers = [*_read(_files(env, folder), env), content, *_read(_in(_MANAGED_FOLDERS), env)]
    config = reduce(_merge, layers)
    own = _parse(env.get(_PERMISSION, ""), _PERMISSION, env)
    rules = reduce(_merge, [_tool_switches(config), _object(config, "permission"), own])

    servers = [*mcp_servers, *_object(config, "mcp")]
    added = _mcp_rules([re.sub(r"[^\w-]", "_", name, flags=re.ASCII) for name in servers], rules)
    added += [(tool, _restate(tool, rules)) for tool in json.loads(asks[_PERMISSION])]
    permission = dict(own)
    for tool, value in added:
        permission[tool] = value
    # A key that the user has keeps its place in their order. `TOOL *` means the same, and is last.
    if rules:
        permission |= {f"{tool} *": value for tool, value in added}

    # Rules for all modes come after the plan mode's own ban on edits, and would lift it.
    if not _object(config, "agent", "plan", "permission").get("edit"):
        content = _merge(content, {"agent": {"plan": {"permission": {"edit": "deny"}}}})
    return {_PERMISSION: json.dumps(permission), _CONTENT: json.dumps(content)}


def _mcp_rules(servers: list[str], rules: Json) -> list[tuple[str, Any]]:
    """A server's tools are named `SERVER_TOOL`. The user's rules for some of them come last."""
    globs = [f"{server}_*" for server in sorted(servers)]
    added = [(glob, _restate(glob, rules)) for glob in globs]
    for key, value in rules.items():
        if "*" in key or "?" in key:
            denied = {what: "deny" for what, do in _patterns(value).items() if do == "deny"}
            if denied and not all(_matches(glob, key) for glob in globs):
                added.append((key, denied))
    named = [key for key in rules if "*" not in key and any(_matches(key, g) for g in globs)]
    return added + [(tool, _restate(tool, rules)) for tool in named]


def _restate(tool: str, rules: Json) -> str | Json:
    """All the user's rules for a tool, in their order, with "ask" for whatever is not denied."""
    table = {"*": "ask"}
    for key, value in rules.items():
        if _matches(tool, key):
            for pattern, action in _patterns(value).items():
                if pattern == "*":
                    table.clear()
                table.pop(pattern, None)
                table[pattern] = action
    return table if len({*table.values()}) > 1 else table["*"]


def _matches(tool: str, key: str) -> bool:
    return fnmatchcase(tool, key.removesuffix(" *"))


def _patterns(value: Any) -> Json:
    """An action that we cannot read, such as `{file:...}`, may be a denial."""
    patterns = value if isinstance(value, dict) else {"*": value}
    return {what: "ask" if do in ("allow", "ask") else "deny" for what, do in patterns.items()}


def _tool_switches(config: Json) -> Json:
    """`tools` is the older way to deny."""
    return {
        "edit" if tool in ("write", "patch") else tool: "allow" if on else "deny"
        for tool, on in _object(config, "tools").items()
    }


def _files(env: Mapping[str, str], folder: Path) -> Iterator[Path]:
    """Where opencode looks, in its order: a later file wins."""
    home = Path(env.get("HOME") or Path.home())
    user = Path(env.get("XDG_CONFIG_HOME") or home / ".config", "opencode")
    project = []
    if env.get("OPENCODE_DISABLE_PROJECT_CONFIG", "").lower() not in ("1", "true"):
        for above in (folder, *folder.parents):
            project.append(above)
            if (above / ".git").exists():
                break
    yield user / "config.json"
    yield from _in([user])
    if named := env.get("OPENCODE_CONFIG"):
        yield Path(named)
    yield from _in(reversed(project))
    yield from _in(dict.fromkeys(above / ".opencode" for above in (*project, home)))
    if named := env.get("OPENCODE_CONFIG_DIR"):
        yield from _in([Path(named)])


def _in(folders: Iterable[Path]) -> Iterator[Path]:
    return (folder / name for folder in folders for name in _FILE_NAMES)


def _read(paths: Iterable[Path], env: Mapping[str, str]) -> Iterator[Json]:
    for path in paths:
        try:
            if not path.is_file():
                continue
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(MAX_CONFIG_CHARACTERS + 1)
        except OSError as error:
            raise _unreadable(str(path), error.strerror) from error
        yield _parse(text, str(path), env)


def _parse(text: str, source: str, env: Mapping[str, str]) -> Json:
    if len(text) > MAX_CONFIG_CHARACTERS:
        raise _unreadable(source, f"it is past the limit of {MAX_CONFIG_CHARACTERS} characters")
    text = re.sub(r"\{env:(\w+)\}", lambda found: env.get(found[1], ""), text)
    try:
        config = _loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise _unreadable(source, str(error).replace("<string>:", "line ", 1)) from error
    if isinstance(config, str) and source == _PERMISSION:
        return {"*": config}
    if not isinstance(config, dict):
        raise _unreadable(source, "it is not a JSON object")
    if isinstance(config.get("permission"), str):
        return config | {"permission": {"*": config["permission"]}}
    return config


def _object(config: Json, *keys: str) -> Json:
    for key in keys:
        config = value if isinstance(value := config.get(key), dict) else {}
    return config


def _merge(under: Json, over: Json) -> Json:
    return under | {
        key: _merge(_object(under, key), value) if isinstance(value, dict) else value
        for key, value in over.items()
    }


def _unreadable(source: str, cause: str | None) -> BadRequest:
    return BadRequest(
        f"cannot tell what opencode's config denies: {source}: {cause}. Correct it and try again."
    )
