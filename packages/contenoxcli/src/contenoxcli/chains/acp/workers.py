"""The registered agents that a session delegates to. Each has one session, kept across turns."""

import shutil
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import agenthost
from agentregistry import McpServer, Registry, RegistryError, ResolvedAgent
from contenoxcli.chains.acp.kept import Kept
from contenoxcli.chains.acp.prompts import write_prompt
from contenoxcli.chains.acp.relay import Relay
from contenoxcli.chains.acp.session import Session
from contenoxcli.chains.acp.turn import Turn
from contenoxcli.chains.errors import TaskFailed, TurnStopped
from contenoxcli.chains.port import Output, Prompt
from contenoxcli.limits import connection_limits
from contenoxcli.render.text import note
from libacp import schema as s

MAX_DEPTH = 4


@dataclass
class Worker:
    conn: agenthost.Connection
    session: agenthost.Session
    relay: Relay


async def delegate(turn: Turn, agent: str, prompt: Prompt, output: Output) -> None:
    if turn.session.service.depth >= MAX_DEPTH:
        raise TaskFailed(
            f"stopped at the limit of {MAX_DEPTH} nested delegations; "
            f"check that the agent {agent!r} does not lead back to this chain"
        )
    try:
        worker = await _running_worker(turn, agent)
        blocks = write_prompt(prompt, worker.conn.capabilities.prompt_capabilities)
        async with worker.relay.relaying_to(turn, output):
            try:
                stop_reason = (await worker.session.prompt(blocks, collect=False)).stop_reason
            except BaseException as error:
                answered = isinstance(error, agenthost.HostError) or worker.session.turn.stop_reason
                if not answered:  # It was cancelled, and did not stop in time.
                    turn.session.workers[agent].abort()
                raise
    except (agenthost.HostError, RegistryError) as error:
        raise TaskFailed(str(error)) from error
    match stop_reason:
        case "end_turn":
            return
        case "max_tokens":
            raise TurnStopped("max_tokens")
        case "max_turn_requests":
            raise TurnStopped("max_turn_requests")
        # Some agents say `cancelled` when a permission is denied. Our client cancelled nothing.
        case "refusal" | "cancelled":
            raise TurnStopped("cancelled" if worker.relay.client_cancelled else "refusal")
    raise TaskFailed(f"the agent {agent!r} stopped with the reason {stop_reason!r}")


async def _running_worker(turn: Turn, agent: str) -> Worker:
    """The agent as an earlier step left it, or else started anew."""
    session = turn.session
    if kept := session.workers.get(agent):
        if kept.value and not kept.value.conn.closed:
            return kept.value
        kept.abort()
        await kept.ended.wait()
    earlier = session.memory.worker_sessions.get(agent)
    opener = partial(_open_worker, session, _resolve(agent, session.mcp_servers), earlier)
    kept = session.workers[agent] = Kept(session.service.tasks, opener)
    try:
        worker = await kept.get()
    except BaseException:
        kept.abort()
        raise
    session.memory.worker_sessions[agent] = worker.session.id
    if earlier and earlier != worker.session.id:
        reason = "It could not, so it starts afresh, without what was said before."
        await turn.report_failure(f"Continue the session of {agent}", reason)
    return worker


@asynccontextmanager
async def _open_worker(
    session: Session, agent: ResolvedAgent, earlier: str | None
) -> AsyncIterator[Worker]:
    cwd, more = session.summary.cwd, session.summary.additional_directories
    relay = Relay(session)
    try:
        # With a harness that is not a policy's, `connect` applies what makes the agent ask.
        limits = connection_limits()
        async with agenthost.connect(agent, relay, folders=[cwd, *more], limits=limits) as conn:
            continued = None
            if earlier:
                with suppress(agenthost.CannotContinue):
                    continued = await conn.continue_session(earlier, cwd, more)
            yield Worker(conn, continued or await conn.new_session(cwd, more), relay)
    finally:
        await relay.release_terminals()


def _resolve(name: str, servers: Sequence[s.McpServer]) -> ResolvedAgent:
    """The agent, with our session's MCP servers beside those declared for it."""
    with Registry.open() as registry:
        agent = registry.resolve(name)
    by_name = {server.name: server for server in (*_declare(servers), *agent.mcp_servers)}
    return replace(agent, mcp_servers=tuple(by_name.values()))


def _declare(servers: Sequence[s.McpServer]) -> Iterator[McpServer]:
    for server in servers:
        fields: dict[str, object]
        if not isinstance(server, s.McpServerStdio):
            headers = {header.name: header.value for header in server.headers}
            fields = {"transport": server.type, "url": server.url, "headers": headers}
        elif shutil.which(server.command):
            env = {variable.name: variable.value for variable in server.env}
            fields = {"command": server.command, "args": server.args, "env": env}
        else:
            note(f"warning: the command of the MCP server {server.name!r} was not found")
            continue
        yield McpServer.parse({"name": server.name, **fields}, f"the MCP server {server.name!r}")
