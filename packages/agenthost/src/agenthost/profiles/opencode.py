"""Makes opencode and its fork Kilo ask, while all that the user's config denies stays denied.

They obey the last rule that matches, and the rules that we give them come after the user's. A plain
"ask" would thus replace a "deny", so each tool's rules are read from the config and restated.
"""

import json
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import reduce
from pathlib import Path
from typing import Any

from agenthost.profiles.opencode_config import DIALECTS, Json, Layer, Reader

# A rule pairs a tool's name or glob with an action, or with a table from patterns to actions.
Rules = list[tuple[str, Any]]

# opencode 2 translates these names wherever a config has the form of version 1.
_VERSION_2_NAMES = {"bash": "shell", "write": "edit", "patch": "edit", "apply_patch": "edit"}

# Our rules apply to all modes and come after the plan mode's built-in ban on edits. They would turn
# that ban into a question, so we restate it.
_PLAN_BAN = {"agent": {"plan": {"permission": {"edit": "deny"}}}}


def asking_env(
    asks: Mapping[str, str],
    env: Mapping[str, str],
    folder: Path,
    mcp_servers: Iterable[str],
    dialect: str = "opencode",
) -> dict[str, str]:
    """Return the variables that make an agent in `folder` ask. `asks` is its `ask_env`."""
    program = DIALECTS[dialect]
    reader = Reader(program.name, env, folder)
    layers = list(program.layers(reader))
    content = reader.inline("CONFIG_CONTENT")
    tools = list(json.loads(asks[reader.variable("PERMISSION")]))
    servers = {*mcp_servers, *(name for layer in layers for name in _servers(layer.config))}
    globs = sorted({re.sub(r"[^\w-]", "_", name, flags=re.ASCII) + "_*" for name in servers})

    if program.chains_rules:
        permission, content = _for_chained_rules(layers, content, tools, globs)
    else:
        own = reader.inline("PERMISSION")
        permission, content = _for_merged_rules(layers, content, own, tools, globs)
    return {
        reader.variable("PERMISSION"): json.dumps(permission),
        reader.variable("CONFIG_CONTENT"): json.dumps(content),
    }


def _for_merged_rules(
    layers: list[Layer], content: Json, own: Json, tools: list[str], globs: list[str]
) -> tuple[Json, Json]:
    """Return the values of PERMISSION and CONFIG_CONTENT for opencode 1 and Kilo.

    These merge the variable PERMISSION over their config. `own` is the user's value of it.
    """
    config: Json = reduce(_merge_layer, layers, {})
    rules = reduce(_merge, [_tool_switches(config), _object(config, "permission"), own])
    added = dict(_asking_rules(tools, globs, list(rules.items())))
    if not _object(config, "agent", "plan", "permission").get("edit"):
        content = _merge(content, _PLAN_BAN)
    if not rules:
        return _for_both_versions(added, content)
    # A merged key keeps its position in the user's config, where a later rule could override it.
    # `TOOL *` means the same as `TOOL`, but it is a new key and so comes last.
    return own | added | {f"{tool} *": value for tool, value in added.items()}, content


def _for_chained_rules(
    layers: list[Layer], content: Json, tools: list[str], globs: list[str]
) -> tuple[Json, Json]:
    """opencode 2 ignores the variable PERMISSION, so our rules go last in the inline config."""
    rules = [rule for layer in layers for rule in _chain(layer.config)]
    plan_rules = [rule for layer in layers for rule in _chain(_plan(layer.config))]
    plain = dict.fromkeys([*globs, *tools], "ask")

    # The plan mode bans edits. Where the user has allowed some, such as notes, make it ask.
    ban = _restate("edit", [("edit", "deny"), *plan_rules])
    if "plan" in _object(content, "agents"):
        plan = _with_listed(_plan(content), [("edit", ban)])
        content = _merge(content, {"agents": {"plan": plan}})
    else:
        key = "mode" if "plan" in _object(content, "mode") else "agent"
        tool = "edit *" if _object(_plan(content), "permission") else "edit"
        content = _merge(content, {key: {"plan": {"permission": {tool: ban}}}})
    if not rules:
        return _for_both_versions(plain, content)
    renamed = [_VERSION_2_NAMES.get(tool, tool) for tool in tools]
    return plain, _with_listed(content, _asking_rules(renamed, globs, rules))


def _for_both_versions(permission: Json, content: Json) -> tuple[Json, Json]:
    """Return values that suit both opencode 1 and 2, for a user who has no rules.

    We learn the version only once the agent runs, and must restart it if it needs other variables.
    This avoids that restart. With user rules it cannot be avoided, since the versions read
    different files and combine them differently.
    """
    return permission, content | {"permission": permission}


def _chain(config: Json) -> Rules:
    """The rules of one layer, or of one mode in it, in the order of opencode 2."""
    older = [(tool, "allow" if on else "deny") for tool, on in _object(config, "tools").items()]
    older += _object(config, "permission").items()
    rules: Rules = [(_VERSION_2_NAMES.get(tool, tool), value) for tool, value in older]
    for rule in _listed(config):
        match rule:
            case {"action": str(tool), "resource": str(pattern), "effect": action}:
                rules.append((tool, {pattern: action}))
    return rules


def _plan(config: Json) -> Json:
    """Return the plan mode's config. Of its three possible keys, opencode 2 uses the first."""
    for key in ("agents", "mode", "agent"):
        if "plan" in _object(config, key):
            return _object(config, key, "plan")
    return {}


def _listed(config: Json) -> list[Any]:
    return rules if isinstance(rules := config.get("permissions"), list) else []


def _with_listed(config: Json, rules: Rules) -> Json:
    added = [
        {"action": tool, "resource": pattern, "effect": action}
        for tool, value in rules
        for pattern, action in _patterns(value).items()
    ]
    return config | {"permissions": _listed(config) + added}


def _servers(config: Json) -> list[str]:
    """The names of the MCP servers. opencode 2 has them one level down, in `mcp.servers`."""
    nested = _object(config, "mcp", "servers")
    if isinstance(nested.get("type"), str):  # It is a server with the name "servers".
        return [*_object(config, "mcp")]
    return [*nested, *(name for name in _object(config, "mcp") if name != "servers")]


def _asking_rules(tools: list[str], globs: list[str], rules: Rules) -> Rules:
    return _mcp_rules(globs, rules) + [(tool, _restate(tool, rules)) for tool in tools]


def _mcp_rules(globs: list[str], rules: Rules) -> Rules:
    """Return rules that make MCP tools ask, followed by the user's own rules for such tools.

    An MCP tool is named `SERVER_TOOL`, so `globs` has one `SERVER_*` for each server.
    """
    added: Rules = [(glob, _restate(glob, rules)) for glob in globs]
    for key, value in rules:
        if "*" in key or "?" in key:
            denied = {what: "deny" for what, do in _patterns(value).items() if do == "deny"}
            if denied and not all(_matches(glob, key) for glob in globs):
                added.append((key, denied))
    named = [key for key, _ in rules if "*" not in key and any(_matches(key, g) for g in globs)]
    return added + [(tool, _restate(tool, rules)) for tool in named]


def _restate(tool: str, rules: Rules) -> str | Json:
    """All the user's rules for a tool, in their order, with "ask" for whatever is not denied."""
    table = {"*": "ask"}
    for key, value in rules:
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
    """Return a rule's value as a table from pattern to "ask" or "deny".

    An action that we cannot read, such as `{file:...}`, may be a denial and so counts as one.
    """
    patterns = value if isinstance(value, dict) else {"*": value}
    return {
        what: "ask" if do in ("allow", "ask") else "deny"
        for what, do in patterns.items()
        if do is not None
    }


def _tool_switches(config: Json) -> Json:
    """Convert `tools`, the older table of on/off switches, to permission rules."""
    return {
        "edit" if tool in ("write", "patch") else tool: "allow" if on else "deny"
        for tool, on in _object(config, "tools").items()
    }


def _object(config: Json, *keys: str) -> Json:
    for key in keys:
        config = value if isinstance(value := config.get(key), dict) else {}
    return config


def _merge(under: Json, over: Json) -> Json:
    return under | {
        key: _merge(_object(under, key), value) if isinstance(value, dict) else value
        for key, value in over.items()
    }


def _merge_layer(config: Json, layer: Layer) -> Json:
    if layer.extends:
        tables = {
            tool: {"*": action}
            for tool, action in _object(config, "permission").items()
            if isinstance(action, str) and _object(layer.config, "permission", tool)
        }
        config = _merge(config, {"permission": tables})
    return _merge(config, layer.config)
