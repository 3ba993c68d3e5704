"""A service that takes tasks over a WebSocket, and streams each job to whoever asks.

python examples/service.py claude /run/user/1000/jobs.sock

A client sends {"task": "fix the test"} to start a job in this repository, or {"job": "ID"} to join
one. It gets the job's id, its events, and last its verdict. Jobs are detached, so they outlive
their client and the service. Whoever can open the socket can start one.
"""

import asyncio
import json
import sys
from functools import partial

from websockets.asyncio.server import ServerConnection, unix_serve

import agenthost
from agentregistry import NotFoundError


async def handle(agent: str, client: ServerConnection) -> None:
    request = json.loads(await client.recv())
    if "task" in request:
        # `project` takes the checks from the repository's contenox.toml.
        queued = await agenthost.run(agent, request["task"], project=True, copy=True, detach=True)
        if queued.error:
            await client.send(json.dumps({"type": "refused", "why": queued.error.message}))
            return
        request["job"] = queued.job_id
    try:
        job = await asyncio.to_thread(agenthost.find_job, request["job"])
    except NotFoundError as error:
        await client.send(json.dumps({"type": "refused", "why": str(error)}))
        return
    async for event in job.follow():
        await client.send(json.dumps(event.as_json()))
    result = await asyncio.to_thread(job.result)
    await client.send(json.dumps({"type": "done", "ok": result.ok, "verdict": result.verdict}))


async def main(agent: str, socket: str) -> None:
    async with unix_serve(partial(handle, agent), socket) as server:
        print("Listening.", flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
