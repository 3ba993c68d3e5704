"""An agent on the official Python SDK that answers `WORK COUNT` with COUNT chunks."""

import asyncio
from typing import Any

import acp
from acp import schema


class Talker:
    def on_connect(self, client: Any) -> None:
        self.client = client

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(protocol_version=acp.PROTOCOL_VERSION)

    async def new_session(self, **_: Any) -> schema.NewSessionResponse:
        return schema.NewSessionResponse(session_id="session")

    async def prompt(self, session_id: str, prompt: Any, **_: Any) -> schema.PromptResponse:
        for _chunk in range(int(prompt[0].text.split()[1])):
            update = schema.AgentMessageChunk(content=schema.TextContentBlock(text="a few words "))
            await self.client.session_update(session_id=session_id, update=update)
        return schema.PromptResponse(stop_reason="end_turn")


talker: Any = Talker()
asyncio.run(acp.run_agent(talker))
