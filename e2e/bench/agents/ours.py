"""An agent on libacp that answers `WORK COUNT` with COUNT chunks."""

import anyio

import libacp
from libacp import schema as s


class Talker(libacp.Agent):
    def __init__(self, client: libacp.RemoteClient) -> None:
        self.client = client

    async def new_session(self, request: s.NewSessionRequest) -> s.NewSessionResponse:
        return s.NewSessionResponse(session_id="session")

    async def prompt(self, request: s.PromptRequest) -> s.PromptResponse:
        assert isinstance(request.prompt[0], s.TextContent)
        for _ in range(int(request.prompt[0].text.split()[1])):
            chunk = s.AgentMessageChunk(content=s.TextContent(text="a few words "))
            await self.client.session_update(
                s.SessionNotification(session_id=request.session_id, update=chunk)
            )
        return s.PromptResponse(stop_reason="end_turn")


anyio.run(libacp.serve, libacp.stdio(), Talker)
