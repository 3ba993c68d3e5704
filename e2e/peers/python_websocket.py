"""The official Python SDK's WebSocket transport, in either role.

`python_websocket.py` serves an agent that repeats its prompt, and prints its URL.
`python_websocket.py URL PROMPT` prints an agent's reply. It sends CONTENOX_TOKEN.
"""

import asyncio
import os
import socket
import sys
from pathlib import Path

import acp
import uvicorn
from acp import schema
from acp.http.asgi import create_asgi_app
from acp.ws import create_websocket_stream


class Agent:
    def __init__(self, client):
        self.client = client

    async def initialize(self, **_):
        return schema.InitializeResponse(protocol_version=acp.PROTOCOL_VERSION)

    async def new_session(self, **_):
        return schema.NewSessionResponse(session_id="one")

    async def prompt(self, session_id, prompt, **_):
        update = schema.AgentMessageChunk(session_update="agent_message_chunk", content=prompt[0])
        await self.client.session_update(session_id=session_id, update=update)
        return schema.PromptResponse(stop_reason="end_turn")


class Client:
    async def session_update(self, update, **_):
        if update.session_update == "agent_message_chunk":
            print(update.content.text, end="", flush=True)


async def serve():
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"ws://127.0.0.1:{listener.getsockname()[1]}/acp", flush=True)
    config = uvicorn.Config(create_asgi_app(Agent), log_level="error", ws="websockets-sansio")
    await uvicorn.Server(config).serve([listener])


async def call(url, text):
    headers = {"Authorization": f"Bearer {os.environ['CONTENOX_TOKEN']}"}
    agent = acp.connect_to_agent(Client(), await create_websocket_stream(url, headers=headers))
    await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
    session = await agent.new_session(cwd=str(Path.cwd()), mcp_servers=[])
    await agent.prompt(session_id=session.session_id, prompt=[schema.TextContentBlock(text=text)])
    await agent.close()


asyncio.run(call(*sys.argv[1:]) if sys.argv[1:] else serve())
