"""What each side may ask of the other. An omitted capability is unsupported."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from libacp import schema as s
from libacp.errors import ProtocolViolation, Unsupported
from libacp.schema import methods as m
from libacp.wire.method import Request

PROTOCOL_VERSION = 1

Need = tuple[str, object]


def require_version(version: object) -> None:
    """Refuse an agent that answers `initialize` with another version of ACP than ours."""
    if version != PROTOCOL_VERSION:
        raise ProtocolViolation(
            f"the agent speaks ACP version {version!s:.40}, and this client "
            f"speaks version {PROTOCOL_VERSION}; use a release of the agent that has it"
        )


def check_agent_takes(
    handshake: s.InitializeResponse | None, method: Request[Any, Any], request: object
) -> None:
    if handshake is None:
        raise Unsupported(f"call initialize before {method.name}")
    if type(request) is s.PromptRequest:
        can = handshake.agent_capabilities.prompt_capabilities
        _check("agent", _content_needs(can, request.prompt))
    else:
        _check("agent", _agent_needs(handshake, method, request))


def check_client_takes(
    capabilities: s.ClientCapabilities, method: Request[Any, Any], request: object
) -> None:
    _check("client", _client_needs(capabilities, method, request))


def _check(side: str, needs: Iterator[Need]) -> None:
    for feature, advertised in needs:
        if not advertised:
            raise Unsupported(f"the {side} does not support {feature}")


def _agent_needs(
    handshake: s.InitializeResponse, method: Request[Any, Any], request: object
) -> Iterator[Need]:
    can = handshake.agent_capabilities
    sessions = can.session_capabilities
    optional: dict[object, object] = {
        m.AUTH_STATUS: can.auth.status,
        m.LOGOUT: can.auth.logout,
        m.SESSION_LOAD: can.load_session,
        m.SESSION_RESUME: sessions.resume,
        m.SESSION_LIST: sessions.list,
        m.SESSION_CLOSE: sessions.close,
        m.SESSION_DELETE: sessions.delete,
        m.SESSION_SET_TITLE: sessions.title,
    }
    yield method.name, optional.get(method, True)
    # Asking for the method first spares a turn the creation of classes that it never uses.
    if method is m.AUTHENTICATE and isinstance(request, s.AuthenticateRequest):
        offered = [a.id for a in handshake.auth_methods if isinstance(a, s.AuthMethodAgent)]
        yield f"the login method {request.method_id!r}", request.method_id in offered
    if method in (m.SESSION_NEW, m.SESSION_LOAD, m.SESSION_RESUME) and isinstance(
        request, method.params
    ):
        yield from _session_needs(can, request)


def _content_needs(can: s.PromptCapabilities, blocks: list[s.ContentBlock]) -> Iterator[Need]:
    for block in blocks:
        if block.type == "image":
            yield "images in prompts", can.image
        elif block.type == "audio":
            yield "audio in prompts", can.audio
        elif block.type == "resource":
            yield "embedded resources in prompts", can.embedded_context


def _session_needs(
    can: s.AgentCapabilities,
    request: s.NewSessionRequest | s.LoadSessionRequest | s.ResumeSessionRequest,
) -> Iterator[Need]:
    if request.additional_directories:
        yield "additional directories", can.session_capabilities.additional_directories
    if request.system_prompt:
        system = can.session_capabilities.system_prompt
        yield "a system prompt", system
        if system and request.system_prompt.mode == "override":
            yield "overriding its system prompt", system.mode and system.mode.override
    for server in request.mcp_servers:
        if not isinstance(server, s.McpServerStdio):
            yield f"MCP servers over {server.type}", getattr(can.mcp_capabilities, server.type)


def _client_needs(
    can: s.ClientCapabilities, method: Request[Any, Any], request: object
) -> Iterator[Need]:
    if method is m.FS_READ_TEXT_FILE:
        yield method.name, can.fs.read_text_file
    elif method is m.FS_WRITE_TEXT_FILE:
        yield method.name, can.fs.write_text_file
    elif method.name.startswith("terminal/"):
        yield "terminals", can.terminal
    elif method is m.ELICITATION_CREATE and isinstance(
        request, s.FormElicitation | s.UrlElicitation
    ):
        yield f"{request.mode} elicitation", getattr(can.elicitation, request.mode, None)
