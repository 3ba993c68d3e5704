"""Asks the gateway's client about a request that the policy leaves to a person."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from agenthost.gateway.raw_json import members, text
from agenthost.guard import options
from agenthost.guard.questions import Answer, Question
from libacp import AcpError, Conn, RpcError, encode
from libacp import schema as s

_METHOD = "session/request_permission"
_OWN_OPTIONS = [
    s.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
    s.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
]


class ClientQuestion:
    """One question to the client, and its raw answer or error.

    If the agent asked for permission, `params` is its request, which is forwarded unchanged. A file
    or terminal call has no such request, so we announce a tool call of our own and ask permission
    for that.
    """

    def __init__(self, client: Conn, session_id: str, params: Any = None) -> None:
        self._client = client
        self._session_id = session_id
        self._params = params
        self._own_call: str | None = None
        self.answer: Any = None
        self.error: RpcError | None = None

    async def ask(self, question: Question) -> Answer | None:
        try:
            params = self._params or await self._announce(question)
            self.answer = await self._client.forward(_METHOD, params)
        except RpcError as error:
            self.error = error
        except AcpError:
            return None
        return options.chosen(question.options if self._params else _OWN_OPTIONS, self.chosen_id)

    @property
    def chosen_id(self) -> str | None:
        outcome = members(self.answer).get("outcome")
        return text(outcome, "optionId") if text(outcome, "outcome") == "selected" else None

    async def finish(self, status: str) -> None:
        """End the tool call that we showed, if any."""
        if self._own_call:
            ending = {"toolCallId": self._own_call, "status": status}
            await _show(self._client, self._session_id, "tool_call_update", ending)

    async def _announce(self, question: Question) -> dict[str, Any]:
        action = question.action
        self._own_call = _new_id()
        call: dict[str, Any] = {
            "toolCallId": self._own_call,
            "title": question.title,
            "kind": action.kind,
            "status": "pending",
            "locations": [{"path": str(path)} for path in action.paths],
            "content": [encode(diff) for diff in question.diffs],
        }
        if action.command:
            call["rawInput"] = {"command": action.command, "env": action.env}
        await _show(self._client, self._session_id, "tool_call", call)
        offered = [encode(option) for option in _OWN_OPTIONS]
        return {"sessionId": self._session_id, "toolCall": call, "options": offered}


async def tell_client(client: Conn, session_id: str, title: str) -> None:
    """Show the client a notice. It is a failed tool call, to keep it out of the agent's reply."""
    call = {"toolCallId": _new_id(), "title": title, "kind": "other", "status": "failed"}
    await _show(client, session_id, "tool_call", call)


async def _show(client: Conn, session_id: str, kind: str, fields: dict[str, Any]) -> None:
    update = {"sessionUpdate": kind, **fields}
    with suppress(AcpError):
        await client.notify("session/update", {"sessionId": session_id, "update": update})


def _new_id() -> str:
    return f"contenox-{os.urandom(6).hex()}"
