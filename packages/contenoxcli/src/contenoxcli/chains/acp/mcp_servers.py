"""A session's MCP servers, through the official client library."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from agentregistry import McpServer
from contenoxcli.chains.errors import TaskFailed
from contenoxcli.chains.extras import import_extra
from contenoxcli.chains.interface import McpTool
from libacp import schema as s
from libacp.masking import mask_text, mask_values
from libacp.toolkit import tied_environment

if TYPE_CHECKING:
    from mcp import Client

START_SECONDS = 60


@asynccontextmanager
async def open_server(server: s.McpServer, cwd: str) -> AsyncIterator[list[McpTool]]:
    await import_extra("mcp")
    try:
        with anyio.move_on_after(START_SECONDS) as starting:
            async with AsyncExitStack() as stack:
                client = await stack.enter_async_context(await _client_for(server, cwd, stack))
                tools = await _list_tools(server, client)
                starting.deadline = float("inf")
                yield tools
                return
    except Exception as error:
        raise TaskFailed(_explain(server, error)) from error
    raise TaskFailed(f"it did not list its tools within {START_SECONDS} s")


async def _client_for(server: s.McpServer, cwd: str, stack: AsyncExitStack) -> "Client":
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.streamable_http import streamable_http_client

    if isinstance(server, s.McpServerStdio):
        env = {**os.environ, **{variable.name: variable.value for variable in server.env}}
        env = stack.enter_context(tied_environment(env))
        program = StdioServerParameters(command=server.command, args=server.args, env=env, cwd=cwd)
        # Legacy mode opens with `initialize`, which every server accepts. The library's default
        # first sends a newer probe, which crashes some older servers.
        return Client(program, mode="legacy")
    if isinstance(server, s.McpServerSse):
        raise TaskFailed("SSE is not supported; use stdio or HTTP")
    http = httpx2.AsyncClient(
        headers={header.name: header.value for header in server.headers},
        timeout=httpx2.Timeout(START_SECONDS, read=None),
    )
    await stack.enter_async_context(http)
    return Client(streamable_http_client(server.url, http_client=http))


async def _list_tools(server: s.McpServer, client: "Client") -> list[McpTool]:
    tools: list[McpTool] = []
    cursor = None
    while client.server_capabilities.tools is not None:
        page = await client.list_tools(cursor=cursor)
        tools += [
            McpTool(
                server.name,
                tool.name,
                tool.description or "",
                tool.input_schema,
                partial(_call, server, client, tool.name),
            )
            for tool in page.tools
        ]
        if not (cursor := page.next_cursor):
            break
    return tools


async def _call(server: s.McpServer, client: "Client", name: str, arguments: dict[str, Any]) -> str:
    try:
        result = await client.call_tool(name, arguments)
    except Exception as error:
        raise TaskFailed(f"the MCP server failed: {_explain(server, error)}") from error
    text = "\n".join(
        block.text if block.type == "text" else f"[{block.type} content]"
        for block in result.content
    )
    if result.is_error:
        raise TaskFailed(_masked(server, text))
    return text


def _explain(server: s.McpServer, error: BaseException) -> str:
    """An error's text without its URLs, which may hold secrets."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return _masked(server, re.sub(r"https?://\S+", "its URL", str(error)) or type(error).__name__)


def _masked(server: s.McpServer, text: str) -> str:
    """Mask the server's secrets in its error text, which may quote a credential that it refused."""
    return mask_text(mask_values(text, secrets_of(server)))


def secrets_of(server: s.McpServer) -> set[str]:
    # Not validated, since the client's server need not be one that could be declared.
    return McpServer.model_construct(**declared_fields(server)).secrets()


def declared_fields(server: s.McpServer) -> dict[str, Any]:
    """The fields that would declare the client's server as an `agentregistry.McpServer`."""
    if isinstance(server, s.McpServerStdio):
        env = {variable.name: variable.value for variable in server.env}
        return {"name": server.name, "command": server.command, "args": server.args, "env": env}
    headers = {header.name: header.value for header in server.headers}
    return {"name": server.name, "transport": server.type, "url": server.url, "headers": headers}
