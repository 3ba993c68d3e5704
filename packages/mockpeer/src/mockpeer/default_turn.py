"""The turn that mockpeer plays when nothing else is asked of it."""

from collections.abc import Iterator
from contextlib import suppress

import anyio

from libacp import AcpError, Conn
from libacp import schema as s
from libacp.schema import methods as m

# A client may answer the open permission just before it sends `session/cancel`.
_CANCEL_SECONDS = 0.2
_TITLE = "Read the greeting"


async def play_default_turn(conn: Conn, session_id: str, call_id: str, elicit: bool) -> None:
    """No answer of the client's, an error included, changes how the turn ends."""
    for update in _updates(call_id):
        notification = s.SessionNotification(session_id=session_id, update=update)
        await conn.notify(m.SESSION_UPDATE, notification)
    with suppress(AcpError):
        answer = await conn.request(m.SESSION_REQUEST_PERMISSION, _permission(session_id, call_id))
        if isinstance(answer.outcome, s.CancelledPermissionOutcome):
            await anyio.sleep(_CANCEL_SECONDS)
    if elicit:
        with suppress(AcpError):
            await conn.request(m.ELICITATION_CREATE, _name_form(session_id))


def _name_form(session_id: str) -> s.FormElicitation:
    return s.FormElicitation(
        session_id=session_id,
        message="Whom shall mockpeer greet?",
        requested_schema=s.ElicitationSchema(
            type="object",
            properties={"name": s.StringPropertySchema(title="Name")},
            required=["name"],
        ),
    )


def _updates(call_id: str) -> Iterator[s.SessionUpdate]:
    yield s.AgentMessageChunk(content=s.TextContent(text="Hello from mockpeer."))
    yield s.AgentThoughtChunk(content=s.TextContent(text="I should ask before I read."))
    yield s.ToolCall(tool_call_id=call_id, title=_TITLE, kind="read", status="pending")
    yield s.ToolCallProgress(tool_call_id=call_id, raw_input={"topic": "greeting"})
    yield s.Plan(entries=[s.PlanEntry(content=_TITLE, priority="medium", status="in_progress")])


def _permission(session_id: str, call_id: str) -> s.RequestPermissionRequest:
    return s.RequestPermissionRequest(
        session_id=session_id,
        tool_call=s.ToolCallUpdate(tool_call_id=call_id, title=_TITLE, kind="read"),
        options=[
            s.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
            s.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
        ],
    )
