"""An agent on the official Python SDK, with every method of ACP v1.

It repeats each prompt, but for two. `callbacks` makes every client callback, advertised or not,
and replies with their outcomes as JSON. `wait` replies `waiting`, then waits to be cancelled.
node_agent.js and rust/src/agent.rs behave alike.
"""

import asyncio
import json
import uuid
from dataclasses import dataclass, field

import acp
from acp import schema

MODES = ["plain", "loud"]


@dataclass
class Session:
    cwd: str
    mode: str = "plain"
    replies: list[str] = field(default_factory=list)
    cancelled: asyncio.Event = field(default_factory=asyncio.Event)

    def settings(self):
        modes = [{"id": mode, "name": mode} for mode in MODES]
        option = {
            "type": "select",
            "id": "mode",
            "name": "Mode",
            "currentValue": self.mode,
            "options": [{"value": mode, "name": mode} for mode in MODES],
        }
        return {
            "modes": {"currentModeId": self.mode, "availableModes": modes},
            "config_options": [option],
        }


class EchoAgent:
    def __init__(self):
        self.sessions = {}

    def on_connect(self, client):
        self.client = client

    async def initialize(self, **_):
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info={"name": "python-sdk-agent", "version": "1.0.0"},
            auth_methods=[schema.AuthMethodAgent(id="none", name="No login")],
            agent_capabilities={
                "loadSession": True,
                "sessionCapabilities": {"list": {}, "delete": {}, "resume": {}, "close": {}},
                "auth": {"logout": {}},
            },
        )

    async def authenticate(self, **_):
        return schema.AuthenticateResponse()

    async def logout(self, **_):
        return schema.LogoutResponse()

    async def new_session(self, cwd, **_):
        session_id = uuid.uuid4().hex
        session = self.sessions[session_id] = Session(cwd)
        return schema.NewSessionResponse(session_id=session_id, **session.settings())

    async def load_session(self, session_id, cwd, **_):
        session = self.sessions.setdefault(session_id, Session(cwd))
        for reply in session.replies:
            await self.say(session_id, reply)
        return schema.LoadSessionResponse(**session.settings())

    async def resume_session(self, session_id, cwd, **_):
        session = self.sessions.setdefault(session_id, Session(cwd))
        return schema.ResumeSessionResponse(**session.settings())

    async def list_sessions(self, **_):
        sessions = [{"sessionId": key, "cwd": value.cwd} for key, value in self.sessions.items()]
        return schema.ListSessionsResponse(sessions=sessions)

    async def close_session(self, session_id, **_):
        await self.cancel(session_id)
        return schema.CloseSessionResponse()

    async def delete_session(self, session_id, **_):
        self.sessions.pop(session_id, None)
        return schema.DeleteSessionResponse()

    async def set_session_mode(self, session_id, mode_id, **_):
        self.sessions[session_id].mode = mode_id
        return schema.SetSessionModeResponse()

    async def set_config_option(self, session_id, value, **_):
        await self.set_session_mode(session_id, value)
        options = self.sessions[session_id].settings()["config_options"]
        return schema.SetSessionConfigOptionResponse(config_options=options)

    async def cancel(self, session_id, **_):
        self.sessions[session_id].cancelled.set()

    async def ext_method(self, method, params):
        if method != "echo":
            raise acp.RequestError.method_not_found(method)
        return params

    async def prompt(self, session_id, prompt, **_):
        session = self.sessions[session_id]
        reply = "".join(block.text for block in prompt if block.type == "text")
        if reply == "wait":
            session.cancelled.clear()
            await self.say(session_id, "waiting")
            await session.cancelled.wait()
            return schema.PromptResponse(stop_reason="cancelled")
        if reply == "callbacks":
            reply = json.dumps(await self.make_callbacks(session_id, f"{session.cwd}/note.txt"))
        if session.mode == "loud":
            reply = reply.upper()
        session.replies.append(reply)
        await self.say(session_id, reply)
        return schema.PromptResponse(stop_reason="end_turn")

    async def say(self, session_id, text):
        chunk = schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))
        await self.client.session_update(session_id=session_id, update=chunk)

    async def make_callbacks(self, session_id, path):
        client, outcomes = self.client, {}

        async def attempt(name, call, pick=lambda response: "ok", **params):
            try:
                response = await call(**params)
            except acp.RequestError as error:
                outcomes[name] = f"error {error.code}"
                return None
            outcomes[name] = pick(response)
            return response

        session = {"session_id": session_id}
        tool_call = schema.ToolCallUpdate(
            tool_call_id="note", title="Write a note", kind="edit", locations=[{"path": path}]
        )
        options = [
            schema.PermissionOption(option_id="reject", name="No", kind="reject_once"),
            schema.PermissionOption(option_id="allow", name="Yes", kind="allow_once"),
        ]
        await attempt(
            "permission",
            client.request_permission,
            lambda response: getattr(response.outcome, "option_id", "cancelled"),
            **session,
            tool_call=tool_call,
            options=options,
        )
        await attempt("write", client.write_text_file, **session, path=path, content="héllo\n")
        await attempt("read", client.read_text_file, lambda r: r.content, **session, path=path)

        made = await attempt(
            "create", client.create_terminal, **session, command="echo", args=["hi"]
        )
        terminal = session | {"terminal_id": made.terminal_id if made else "missing"}
        await attempt("wait", client.wait_for_terminal_exit, lambda r: r.exit_code, **terminal)
        await attempt("output", client.terminal_output, lambda r: r.output, **terminal)
        await attempt("kill", client.kill_terminal, **terminal)
        await attempt("release", client.release_terminal, **terminal)

        form = schema.ElicitationFormSessionMode(
            **session,
            requested_schema={"type": "object", "properties": {"name": {"type": "string"}}},
        )
        await attempt(
            "elicit", client.create_elicitation, lambda r: r.action, message="Your name?", mode=form
        )
        return outcomes


asyncio.run(acp.run_agent(EchoAgent(), use_unstable_protocol=True))
