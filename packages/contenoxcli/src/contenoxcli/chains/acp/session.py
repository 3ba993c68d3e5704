"""An open session: what lasts from one turn to the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from contenoxcli.chains.acp.mcp_servers import open_server, secrets_of
from contenoxcli.chains.acp.terminals import ClientTerminals
from contenoxcli.chains.interface import McpTool
from contenoxcli.chains.spec import Chain
from contenoxcli.chains.store import Memory, SessionStore, Summary
from libacp import RemoteClient
from libacp import schema as s
from libacp.toolkit import Held

_CLOSE_SECONDS = 1.5

Advise = Callable[[Exception, tuple[str, ...]], str]
"""Turns a library's error and its hint into a message for the user."""


@dataclass(frozen=True)
class Service:
    """What all sessions of the process share. `depth` counts the chains that delegated to it."""

    chain: Chain
    auto: bool
    depth: int
    store: SessionStore
    tasks: TaskGroup
    advise: Advise
    open_sessions: dict[str, "ChainSession"] = field(default_factory=dict)

    async def close(self) -> None:
        """Let delegated agents and MCP servers see the end of their input, and tidy up."""
        with anyio.move_on_after(_CLOSE_SECONDS):
            async with anyio.create_task_group() as closing:
                for session in self.open_sessions.values():
                    closing.start_soon(session.close)


@dataclass
class ChainSession:
    service: Service
    client: RemoteClient
    summary: Summary
    memory: Memory
    mcp_servers: Sequence[s.McpServer] = ()
    mcp_connections: list[tuple[str, Held[list[McpTool]]]] = field(default_factory=list)
    delegates: dict[str, Held[Any]] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set)
    """The secrets of its MCP servers and delegated agents, to be masked in saved files."""
    # A prompt that arrives during a turn waits for it.
    busy: anyio.Lock = field(default_factory=partial(anyio.Lock, fast_acquire=True))
    turns: set[anyio.CancelScope] = field(default_factory=set)

    @property
    def id(self) -> str:
        return self.summary.id

    @cached_property
    def terminals(self) -> ClientTerminals:
        return ClientTerminals(self.client, self.id, self.service.tasks)

    def connect_to(self, servers: Sequence[s.McpServer]) -> None:
        """Start connecting to the client's MCP servers, in the background.

        A delegated agent makes its own connections. So if the chain has agents, and no model task
        lists the `mcp` tool, the servers are only remembered.
        """
        self.mcp_servers = servers
        self.secrets.update(*map(secrets_of, servers))
        chain, tasks = self.service.chain, self.service.tasks
        delegates = any(task.handler == "agent" for task in chain.tasks)
        if not delegates or any("mcp" in task.execute_config.tools for task in chain.tasks):
            self.mcp_connections = [
                (server.name, Held(open_server(server, self.summary.cwd)).start(tasks))
                for server in servers
            ]

    async def send(self, update: s.SessionUpdate) -> None:
        await self.client.session_update(s.SessionNotification(session_id=self.id, update=update))

    async def close(self) -> None:
        for turn in self.turns:
            turn.cancel()
        held: list[Held[Any]] = [each for _, each in self.mcp_connections]
        with anyio.CancelScope(shield=True):
            async with self.busy:
                held += self.delegates.values()
        for each in held:
            each.release()
        for each in held:
            await each.ended.wait()
