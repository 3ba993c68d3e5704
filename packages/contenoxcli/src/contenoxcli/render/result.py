"""A turn's result as JSON. Scripts are written against these keys."""

from typing import Any

from agenthost import Permission, Session, ToolCall, Turn
from contenoxcli.failure import Failure
from libacp import encode


def result_of(agent: str, session: Session | None, failure: Failure | None) -> dict[str, Any]:
    turn = session.turn if session else Turn()
    usage = turn.usage
    return {
        "agent": agent,
        "session_id": session.id if session else None,
        "stop_reason": turn.stop_reason,
        "text": turn.text,
        "tool_calls": [tool_call_json(call) for call in turn.tool_calls],
        "permissions": [permission_json(permission) for permission in turn.permissions],
        "unasked": [tool_call_json(call) for call in turn.unasked],
        "usage": usage
        and {"used": usage.used, "size": usage.size, "cost": usage.cost and encode(usage.cost)},
        "error": failure
        and {
            "kind": failure.kind,
            "message": failure.message,
            "agent_exit_code": failure.agent_exit_code,
            "stderr": failure.stderr,
        },
    }


def tool_call_json(call: ToolCall) -> dict[str, Any]:
    return {
        "id": call.id,
        "title": call.title,
        "kind": call.kind,
        "status": call.status,
        "locations": [encode(location) for location in call.locations],
        "content": [encode(item) for item in call.content],
        "raw_input": call.raw_input,
        "raw_output": call.raw_output,
    }


def permission_json(permission: Permission) -> dict[str, Any]:
    return {
        "tool_call_id": permission.tool_call_id,
        "title": permission.title,
        "kind": permission.kind,
        "outcome": permission.outcome,
        "option_id": permission.option_id,
        "reason": permission.reason,
    }
