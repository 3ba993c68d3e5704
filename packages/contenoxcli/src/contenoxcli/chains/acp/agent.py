"""The ACP agent that serves a chain. It answers requests about sessions, and starts turns."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from contenoxcli.chains.acp.prompts import read_prompt
from contenoxcli.chains.acp.session import ChainSession, Service
from contenoxcli.chains.acp.turn import ChainTurn, take_turn
from contenoxcli.chains.errors import ChainError
from contenoxcli.chains.interface import Prompt, TaskOutput
from contenoxcli.chains.store import Summary, position
from libacp import Agent, RemoteClient, RpcError, decode
from libacp import schema as s

PAGE_SIZE = 100

Opening = s.NewSessionRequest | s.LoadSessionRequest | s.ResumeSessionRequest


class ChainAgent(Agent):
    def __init__(self, service: Service, client: RemoteClient) -> None:
        self._service = service
        self._chain = service.chain
        self._store = service.store
        self._client = client
        self._open = service.open_sessions

    @property
    def info(self) -> s.Implementation:
        title = f"Contenox chain {self._chain.id}"
        return s.Implementation(name="contenox", title=title, version=version("contenox-cli"))

    @property
    def capabilities(self) -> s.AgentCapabilities:
        return s.AgentCapabilities(
            load_session=True,
            prompt_capabilities=s.PromptCapabilities(image=True, embedded_context=True),
            mcp_capabilities=s.McpCapabilities(http=True),
            session_capabilities=s.SessionCapabilities(
                list=s.SessionListCapabilities(),
                resume=s.SessionResumeCapabilities(),
                close=s.SessionCloseCapabilities(),
                delete=s.SessionDeleteCapabilities(),
                additional_directories=s.SessionAdditionalDirectoriesCapabilities(),
            ),
        )

    async def authenticate(self, request: s.AuthenticateRequest) -> s.AuthenticateResponse:
        raise RpcError(s.ErrorCode.INVALID_PARAMS, "A chain has no login methods, and needs none")

    async def new_session(self, request: s.NewSessionRequest) -> s.NewSessionResponse:
        with _as_rpc_error():
            summary = Summary(chain=self._chain.id, cwd=request.cwd)
            await self._open_session(summary, request)
        self._store.prune(spared=self._open)
        return s.NewSessionResponse(session_id=summary.id)

    async def load_session(self, request: s.LoadSessionRequest) -> s.LoadSessionResponse:
        with _as_rpc_error():
            session = await self._open_session(self._saved(request.session_id), request)
            async with session.busy:
                for turn in self._store.turns(session.id):
                    for update in turn.updates:
                        await session.send(decode(s.SessionUpdate, update))
        return s.LoadSessionResponse()

    async def resume_session(self, request: s.ResumeSessionRequest) -> s.ResumeSessionResponse:
        with _as_rpc_error():
            await self._open_session(self._saved(request.session_id), request)
        return s.ResumeSessionResponse()

    async def list_sessions(self, request: s.ListSessionsRequest) -> s.ListSessionsResponse:
        cwd, cursor = request.cwd, request.cursor
        if cursor is not None and not re.fullmatch(r"\d{20}-[0-9a-f]{32}", cursor):
            raise RpcError(s.ErrorCode.INVALID_PARAMS, "Invalid cursor; list again without one")
        found = [
            summary
            for summary in self._store.summaries()
            if (cwd is None or Path(summary.cwd) == Path(cwd))
            and (cursor is None or position(summary) < cursor)
        ]
        page = [_describe(summary) for summary in found[:PAGE_SIZE]]
        if len(found) <= PAGE_SIZE:
            return s.ListSessionsResponse(sessions=page)
        return s.ListSessionsResponse(sessions=page, next_cursor=position(found[PAGE_SIZE - 1]))

    async def close_session(self, request: s.CloseSessionRequest) -> s.CloseSessionResponse:
        with _as_rpc_error():
            if not await self._close(request.session_id):
                self._saved(request.session_id)
        return s.CloseSessionResponse()

    async def delete_session(self, request: s.DeleteSessionRequest) -> s.DeleteSessionResponse:
        await self._close(request.session_id)
        with _as_rpc_error():
            self._store.delete(request.session_id)
        return s.DeleteSessionResponse()

    async def prompt(self, request: s.PromptRequest) -> s.PromptResponse:
        session = self._open.get(request.session_id)
        if session is None:
            problem = f"No open session {request.session_id[:100]!r}; create, load or resume one"
            raise RpcError(s.ErrorCode.RESOURCE_NOT_FOUND, problem)
        prompt = read_prompt(request.prompt)
        with _as_rpc_error():
            stop_reason = await take_turn(session, prompt, request.prompt, _delegate)
        return s.PromptResponse(stop_reason=stop_reason)

    def _saved(self, session_id: str) -> Summary:
        if summary := self._store.find(session_id):
            return summary
        problem = f"The chain {self._chain.id!r} has no session {session_id[:100]!r}"
        raise RpcError(s.ErrorCode.RESOURCE_NOT_FOUND, problem)

    async def _open_session(self, summary: Summary, request: Opening) -> ChainSession:
        # ACP requires an absolute cwd, but some clients send ".". That can only mean the folder in
        # which they started this process.
        cwd = _folder(str(Path.cwd()) if request.cwd == "." else request.cwd)
        more = [_folder(path) for path in request.additional_directories]
        # Loading an open session closes it first. Closing saves its turn, so read the summary
        # again. This loops because another request may open the session during the wait.
        while await self._close(summary.id):
            summary = self._saved(summary.id)
        summary.cwd, summary.additional_directories = cwd, more
        memory = self._store.memory(summary.id)
        self._store.save_summary(summary)
        session = self._open[summary.id] = ChainSession(
            self._service, self._client, summary, memory
        )
        session.connect_to(request.mcp_servers)
        return session

    async def _close(self, session_id: str) -> bool:
        if session := self._open.pop(session_id, None):
            await session.close()
        return session is not None


async def _delegate(turn: ChainTurn, agent: str, prompt: Prompt, output: TaskOutput) -> None:
    """Import `delegates` on first use: agenthost is slow to import, and most chains need none."""
    from contenoxcli.chains.acp.delegates import delegate

    await delegate(turn, agent, prompt, output)


def _folder(path: str) -> str:
    if not Path(path).is_absolute():
        raise RpcError(s.ErrorCode.INVALID_PARAMS, f"{path[:500]!r} is not an absolute path")
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        raise RpcError(s.ErrorCode.INVALID_PARAMS, f"{path[:500]!r} is not a folder")
    return path


def _describe(summary: Summary) -> s.SessionInfo:
    return s.SessionInfo(
        session_id=summary.id,
        cwd=summary.cwd,
        additional_directories=summary.additional_directories,
        title=summary.title,
        updated_at=summary.updated_at.isoformat(),
    )


@contextmanager
def _as_rpc_error() -> Iterator[None]:
    try:
        yield
    except ChainError as error:
        raise RpcError(s.ErrorCode.INTERNAL_ERROR, str(error)) from error
