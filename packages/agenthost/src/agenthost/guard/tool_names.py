"""Finds the name of the tool that a call uses, and spells it the same for every agent.

ACP's `name` field is optional, and few agents send it. Most give the name somewhere else, and each
has its own spelling for an MCP tool. Rules always see such a tool as `mcp__SERVER__TOOL`.
"""

import re
from collections.abc import Collection
from typing import Any

from agenthost.policy.actions import MCP_PREFIX, PATCH_TOOL
from agenthost.state.turn import ToolCall

_LONGEST_NAME = 256
_MCP_SPELLINGS = (
    re.compile(r"mcp__([\w.-]+?)__([\w.-]+)"),
    re.compile(r"mcp[_.]([\w-]+)\.([\w-]+)"),
    re.compile(r"([\w-]+)/([\w-]+)"),
)
# These call other tools, as from a script, so their own name does not say what will run.
_DISPATCHERS = ("execute", "execute_code", "run_typescript", "tool_call", "call_tool")


def stated_name(call: ToolCall, arguments: Any, servers: Collection[str]) -> str | None:
    """The tool's name, from the fields that the agent's code fills in and its model cannot forge.

    Returns None if the agent gives no name, and "" if the name does not tell which tool will run.
    `servers` are the names of the MCP servers that the session was given.
    """
    known = call._known
    for meta in (known.meta, *known.meta.values()):
        match meta:
            case {"mcp": {"server_name": str(server), "tool_name": str(tool)}}:
                return _mcp(server, tool)
    if name := known.name or _name_in(known.meta):
        hides = name.startswith("mcp_") or (name in _DISPATCHERS and known.kind == "other")
        return mcp_name(name, servers) or ("" if hides else name)
    match arguments:
        # A model could pass such arguments to any tool, so the title must name the same one.
        case {"server": str(server), "tool": str(tool), **rest} if rest.keys() <= {"arguments"}:
            if re.split(r"[:/. ]+", call.title)[-2:] == [server, tool]:
                return _mcp(server, tool)
        # cline gives its patch tool neither a name nor a kind, and titles it with its name.
        case {"input": str(), **rest} if not rest and known.kind == "other":
            if call.title.startswith(f"{PATCH_TOOL}: "):
                return PATCH_TOOL
    return None


def mcp_name(text: str, servers: Collection[str]) -> str:
    """Respell `text` as `mcp__SERVER__TOOL`. Returns "" unless it clearly names an MCP tool."""
    if len(text) > _LONGEST_NAME:
        return ""
    for spelling in _MCP_SPELLINGS:
        if found := spelling.fullmatch(text):
            return _mcp(*found.groups())
    # In `my_db_query`, only the list of servers tells where the server's name ends.
    readings = [
        _mcp(server, found[1])
        for server in servers
        if (found := re.fullmatch(rf"(?:mcp_)?{re.escape(server)}(?:__?|-|: )([\w-]+)", text))
    ]
    return readings[0] if len(readings) == 1 else ""


def _name_in(meta: dict[str, Any]) -> str:
    for part in (meta, *meta.values()):
        match part:
            case {"toolName": str(name)} | {"tool_name": str(name)}:
                return name
    return ""


def _mcp(server: str, tool: str) -> str:
    return f"{MCP_PREFIX}{server}__{tool}"
