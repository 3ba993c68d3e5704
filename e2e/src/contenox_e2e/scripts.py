"""Steps for mockpeer scripts, and agents that play them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentregistry import AgentConfig, Registry, ResolvedAgent

Step = dict[str, Any]


def declare(
    folder: Path,
    turn: Sequence[Any] | str | None = None,
    on: dict[str, Any] | None = None,
    *,
    name: str = "mock",
    command: Sequence[str] = ("mockpeer",),
    start: bool = True,
    **config: Any,
) -> ResolvedAgent:
    """Register an agent that plays these steps, or the shipped script that `turn` names.

    With `start`, each start of it adds a line to `folder / "starts"`.
    """
    script = folder / f"{name}.json"
    count = [{"spawn": ["sh", "-c", 'echo >> "$0"', str(folder / "starts")], "wait": True}]
    steps = {"version": 1, "start": count * start, "on": on or {}}
    steps |= {"turn": turn} if turn else {}
    script.write_text(json.dumps(steps))
    env = {"ACP_MOCK_SCRIPT": turn if isinstance(turn, str) else str(script)}
    fields = {"command": command[0], "args": list(command[1:]), "env": env, **config}
    with Registry.open() as registry:
        registry.agents.create(name, AgentConfig.parse(fields, name), replace=True)
        return registry.resolve(name)


def able(**capabilities: Any) -> dict[str, list[Step]]:
    return {"initialize": [{"reply": {"agentCapabilities": capabilities}}]}


def update(session_update: str, **fields: Any) -> Step:
    return {"update": {"sessionUpdate": session_update, **fields}}


def tool(kind: str, call_id: str = "c", **fields: Any) -> Step:
    return update("tool_call", toolCallId=call_id, title=f"Try {kind}", kind=kind, **fields)


def tool_ends(call_id: str = "c") -> Step:
    return update("tool_call_update", toolCallId=call_id, status="completed")


def does(line: str) -> Step:
    """Run a shell line in the session's folder, and tell the client nothing of it."""
    return {"spawn": ["sh", "-ec", f'cd "$0"; {line}', "${cwd}"], "wait": True}


def call(method: str, params: dict[str, Any], **options: Any) -> Step:
    """A request to the client. With no `expect_error`, it must succeed."""
    default: Step = {} if "expect_error" in options else {"expect": {}}
    return {"request": method, "params": params, **default, **options}


def ask(
    chosen: str | None,
    call_id: str = "c",
    kinds: Sequence[str] = ("allow_always", "reject_always", "allow_once", "reject_once"),
) -> Step:
    """Ask about a tool call by its id alone, and expect an option of the kind `chosen`."""
    options = [{"optionId": kind, "name": "Go", "kind": kind} for kind in kinds]
    outcome = {"optionId": chosen} if chosen else {"outcome": "cancelled"}
    params = {"toolCall": {"toolCallId": call_id}, "options": options}
    return call("session/request_permission", params, expect={"outcome": outcome})
