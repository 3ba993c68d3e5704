"""`python_client.py PROMPT -- COMMAND...`: a client on the official Python SDK.

Prints the agent's reply, allows what it asks, and exits 0 if the turn ends with `end_turn`.
"""

import asyncio
import os
import sys
from pathlib import Path

import acp
from acp import schema


class Client:
    async def session_update(self, update, **_):
        if update.session_update == "agent_message_chunk" and update.content.type == "text":
            print(update.content.text, end="", flush=True)

    async def request_permission(self, options, **_):
        allow = next(option for option in options if option.kind == "allow_once")
        outcome = schema.AllowedOutcome(option_id=allow.option_id)
        return schema.RequestPermissionResponse(outcome=outcome)


async def main(prompt, _separator, *command):
    pipes = {"stderr": None, "limit": 2**24}
    spawn = acp.spawn_agent_process(Client(), *command, env=os.environ, transport_kwargs=pipes)
    async with spawn as (agent, _):
        await agent.initialize(
            protocol_version=acp.PROTOCOL_VERSION,
            client_info=schema.Implementation(name="python-sdk-client", version="1.0.0"),
        )
        session = await agent.new_session(cwd=str(Path.cwd()), mcp_servers=[])
        turn = await agent.prompt(
            session_id=session.session_id, prompt=[schema.TextContentBlock(text=prompt)]
        )
    print()
    return 0 if turn.stop_reason == "end_turn" else f"stopped: {turn.stop_reason}"


sys.exit(asyncio.run(main(*sys.argv[1:])))
