"""The declared agents that a session delegates to. Each has one session, kept across turns."""

import logging
import shutil
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import agenthost
from agenthost.toolkit import connect_launch, plan_delegate
from agentregistry import McpServer, RegistryError
from contenoxcli.chains.acp.delegate_client import DelegateClient
from contenoxcli.chains.acp.mcp_servers import declared_fields
from contenoxcli.chains.acp.prompts import write_prompt
from contenoxcli.chains.acp.session import ChainSession
from contenoxcli.chains.acp.turn import ChainTurn
from contenoxcli.chains.errors import TaskFailed, TurnStopped
from contenoxcli.chains.interface import Prompt, TaskOutput
from libacp import schema as s
from libacp.toolkit import Held

MAX_DEPTH = 4

log = logging.getLogger("contenoxcli")


@dataclass
class _Delegate:
    conn: agenthost.Connection
    session: agenthost.Session
    client: DelegateClient


async def delegate(turn: ChainTurn, agent: str, prompt: Prompt, output: TaskOutput) -> None:
    if turn.session.service.depth >= MAX_DEPTH:
        raise TaskFailed(
            f"stopped at the limit of {MAX_DEPTH} nested delegations; "
            f"check that the agent {agent!r} does not lead back to this chain"
        )
    try:
        worker = await _running(turn, agent)
        blocks = write_prompt(prompt, worker.conn.capabilities.prompt_capabilities)
        async with worker.client.relaying_to(turn, output, worker.session):
            try:
                stop_reason = (await worker.session.prompt(blocks, collect=False)).stop_reason
            except BaseException as error:
                answered = isinstance(error, agenthost.HostError) or worker.session.turn.stop_reason
                if not answered:  # It was cancelled, and did not stop in time.
                    turn.session.delegates[agent].release(within=0)
                raise
    except (agenthost.HostError, RegistryError) as error:
        raise TaskFailed(turn.session.service.advise(error, error.hint)) from error
    match stop_reason:
        case "end_turn" if worker.session.turn.model_failed:
            raise TaskFailed(f"the agent {agent!r} says that its model failed")
        case "end_turn":
            return
        case "max_tokens":
            raise TurnStopped("max_tokens")
        case "max_turn_requests":
            raise TurnStopped("max_turn_requests")
        # Some agents end with `cancelled` after a denial. Unless our client really cancelled a
        # permission request, report that as a refusal.
        case "refusal" | "cancelled":
            raise TurnStopped("cancelled" if worker.client.client_cancelled else "refusal")
    raise TaskFailed(f"the agent {agent!r} stopped with the reason {stop_reason!r}")


async def _running(turn: ChainTurn, agent: str) -> _Delegate:
    """Return the agent if it is still running from an earlier step, or else start it."""
    session = turn.session
    held: Held[_Delegate] | None = session.delegates.get(agent)
    if held:
        if held.value and not held.value.conn.closed:
            return held.value
        held.release(within=0)
        await held.ended.wait()
    earlier = session.memory.worker_sessions.get(agent)
    held = session.delegates[agent] = Held(_open(session, agent, earlier))
    try:
        worker = await held.start(session.service.tasks).get()
    except BaseException:
        held.release(within=0)
        raise
    session.memory.worker_sessions[agent] = worker.session.id
    if earlier and earlier != worker.session.id:
        reason = "The agent could not continue it, so it starts a new session."
        await turn.report_failure(f"Continue the session of {agent}", reason)
    return worker


@asynccontextmanager
async def _open(session: ChainSession, agent: str, earlier: str | None) -> AsyncIterator[_Delegate]:
    cwd, more = session.summary.cwd, session.summary.additional_directories
    launch = plan_delegate(agent, [cwd, *more], list(_declare(session.mcp_servers)))
    session.secrets |= launch.secrets.values
    client = DelegateClient(session)
    try:
        # No policy judges requests here. Each goes to the chain's client, so that its user sees
        # every decision.
        async with connect_launch(launch, client) as conn:
            continued = None
            if earlier:
                with suppress(agenthost.CannotContinue):
                    continued = await conn.continue_session(earlier, cwd, more)
            yield _Delegate(conn, continued or await conn.new_session(cwd, more), client)
    finally:
        await client.release_terminals()


def _declare(servers: Sequence[s.McpServer]) -> Iterator[McpServer]:
    for server in servers:
        if isinstance(server, s.McpServerStdio) and not shutil.which(server.command):
            log.warning("the command of the MCP server %r was not found", server.name)
        else:
            yield McpServer.parse(declared_fields(server), f"the MCP server {server.name!r}")
