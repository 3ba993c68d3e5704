"""Converts an agent's declared MCP servers to the form in which ACP passes them to a session."""

from __future__ import annotations

import logging
from collections.abc import Iterator

from agenthost.errors import BadRequest
from agenthost.launch.command import find_program
from agenthost.launch.launch import Launch
from agentregistry import McpServer
from libacp import schema as s

log = logging.getLogger("agenthost")


def mcp_servers(launch: Launch, can: s.McpCapabilities) -> Iterator[s.McpServer]:
    """Yield the servers that the agent can use, and log a warning for each of the others."""
    for server in launch.agent.mcp_servers:
        if server.transport == "stdio" and launch.is_remote:
            log.warning(
                "the agent %r is on another machine, so it goes without the command %r",
                *(launch.agent.name, server.name),
            )
        elif server.transport == "stdio":
            yield _stdio(server, launch)
        elif getattr(can, server.transport):
            headers = [s.HttpHeader(name=k, value=v) for k, v in server.headers.items()]
            kind = s.McpServerHttp if server.transport == "http" else s.McpServerSse
            yield kind(name=server.name, url=server.url or "", headers=headers)
        else:
            log.warning(
                "the agent %r does not take MCP servers over %s, so it goes without %r",
                *(launch.agent.name, server.transport, server.name),
            )


def _stdio(server: McpServer, launch: Launch) -> s.McpServerStdio:
    # ACP spec, "Session Setup": the command is an absolute path.
    command = find_program(server.command or "", launch.programs_env | server.env)
    if command is None:
        raise BadRequest(
            f"the command of the MCP server {server.name!r}, {server.command}, was not found; "
            "install it, or declare the server again",
            hint=("replace_server",),
        )
    env = [s.EnvVariable(name=name, value=value) for name, value in server.env.items()]
    args = launch.as_run_here([command, *server.args])[1:]
    return s.McpServerStdio(name=server.name, command=command, args=args, env=env)
