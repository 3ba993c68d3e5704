"""Leaving a decision to the client. Each of the agent's judged requests has one `Asking`."""

import os
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from agenthost.gateway.plain import members, text
from agenthost.harness.permissions import Answer, Question
from agenthost.session.turn import Permission
from libacp import AcpError, Conn, RpcError, encode
from libacp import schema as s

_METHOD = "session/request_permission"
_YES_OR_NO = [
    s.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
    s.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
]

current: ContextVar["Asking"] = ContextVar("agenthost.asking")


class Asking:
    """`params` are those of a permission request. For another call, we put the question."""

    def __init__(self, client: Conn, session_id: str, params: Any = None) -> None:
        self._client = client
        self._session_id = session_id
        self._params = params
        self._own_call: str | None = None
        self._chose = False
        self.asked = False
        self.answer: Any = None
        self.error: RpcError | None = None

    async def ask(self, question: Question) -> Answer:
        self.asked = True
        try:
            params = self._params or await self._put(question)
            self.answer = await self._client.forward(_METHOD, params)
        except RpcError as error:
            self.error = error
        except AcpError:
            return False
        outcome = members(self.answer).get("outcome")
        selected = text(outcome, "outcome") == "selected"
        for option in question.options if self._params else _YES_OR_NO:
            if selected and text(outcome, "optionId") == option.option_id:
                self._chose = True
                return option if self._params else option.kind == "allow_once"
        return False

    def as_it_went(self, permission: Permission) -> Permission:
        """A question that got no choice was not answered with a no."""
        if not self.asked or self._chose or permission.outcome == "cancelled":
            return permission
        reason = "the client chose no option"
        return replace(permission, outcome="cancelled", reason=reason, option_id=None)

    async def finish(self, status: str) -> None:
        """End the tool call that we showed, if any. Until then, the client's yes holds."""
        if self._own_call:
            ending = {"toolCallId": self._own_call, "status": status}
            with suppress(AcpError):
                await self._update({"sessionUpdate": "tool_call_update", **ending})

    async def report(self, title: str) -> None:
        """Show the client something that the gateway did, outside the agent's reply."""
        call = {"toolCallId": _new_id(), "title": title, "kind": "other", "status": "failed"}
        with suppress(AcpError):
            await self._update({"sessionUpdate": "tool_call", **call})

    async def _put(self, question: Question) -> dict[str, Any]:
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
        await self._update({"sessionUpdate": "tool_call", **call})
        options = [encode(option) for option in _YES_OR_NO]
        return {"sessionId": self._session_id, "toolCall": call, "options": options}

    async def _update(self, update: dict[str, Any]) -> None:
        params = {"sessionId": self._session_id, "update": update}
        await self._client.notify("session/update", params)


def _new_id() -> str:
    return f"contenox-{os.urandom(6).hex()}"
