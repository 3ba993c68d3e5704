"""Serves the agent's requests in one session: ask the guard, then a person, then do the work.

The host and the gateway both use this. They differ in whom they ask, and in who does the work.
"""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import anyio.to_thread
from anyio.abc import TaskGroup

from agenthost.errors import FileRefused, OutsideFolders
from agenthost.guard import options
from agenthost.guard.guard import Guard
from agenthost.guard.local_calls import LocalCall, terminal_command, verb_and_kind
from agenthost.guard.questions import Answer, Question
from agenthost.local.files import read_under, write_under
from agenthost.sandbox.terminals import SiteTerminals
from agenthost.state.events import Decided
from libacp import RpcError
from libacp import schema as s

# How long to wait for the details of a vague request. claude sends the plan that it wants approved
# about 45 ms after it asks.
LINGER_SECONDS = 0.25

if TYPE_CHECKING:
    from agenthost.sandbox.sandbox import Sandbox

log = logging.getLogger("agenthost")

Asker = Callable[[Question], Awaitable["Answer | None"]]
"""Puts a question to a person. Returns None if the question was closed with no choice."""


class Callbacks:
    """Handles one session's permission, file and terminal requests.

    Each method takes an `ask`, which is None if there is no one to ask. Every decision is passed to
    `report` before the agent receives it. Terminals run in `tasks`, and inherit `env`.
    """

    def __init__(
        self,
        guard: Guard,
        report: Callable[[Decided], None],
        tasks: TaskGroup,
        env: Mapping[str, str],
        sandbox: Sandbox | None,
    ) -> None:
        self._guard = guard
        self._report = report
        self.sandbox = sandbox
        self._root = sandbox.root if sandbox else None
        self._waits: set[anyio.CancelScope] = set()
        self.terminals = SiteTerminals(tasks, env, sandbox)

    @contextmanager
    def waiting_for_a_person(self) -> Iterator[None]:
        """Wrap a wait that `withdraw_questions` can cancel. The code after the block then runs."""
        with anyio.CancelScope() as scope:
            self._waits.add(scope)
            try:
                yield
            finally:
                self._waits.remove(scope)

    def withdraw_questions(self) -> None:
        for scope in self._waits:
            scope.cancel()

    async def permission(
        self, request: s.RequestPermissionRequest, ask: Asker | None, *, linger: bool = False
    ) -> s.RequestPermissionResponse:
        """Answer a permission request.

        With `linger`, a question that has nothing to show a person is held back for a moment and
        then judged again, in case its details follow in an update.
        """
        ruling = self._guard.judge_request(request, can_ask=ask is not None)
        if linger and isinstance(ruling, Question) and _may_be_incomplete(ruling):
            with self.waiting_for_a_person():
                await anyio.sleep(LINGER_SECONDS)
            ruling = self._guard.judge_request(request, can_ask=True)
        return options.response((await self._settle(ruling, ask)).permission.option_id)

    async def admit(self, request: LocalCall, ask: Asker | None) -> Path:
        """Judge a file or terminal call, and return its resolved path.

        A denial raises `RpcError`.
        """
        named = request.cwd or "." if isinstance(request, s.CreateTerminalRequest) else request.path
        try:
            place = self._guard.confine(request, named)
        except OutsideFolders as error:
            verb, kind = verb_and_kind(request)
            self._report(self._guard.deny_outside(f"{verb} {named:.4096}", kind, error))
            raise denied(error, s.ErrorCode.INVALID_PARAMS) from error
        ruling = self._guard.judge_local_call(request, place, can_ask=ask is not None)
        if isinstance(ruling, Question) and isinstance(request, s.WriteTextFileRequest):
            ruling = replace(ruling, diffs=[_diff(self._root, place, request.content)])
        decided = ruling and await self._settle(ruling, ask)
        if decided and decided.permission.outcome != "allowed":
            raise denied(decided.permission.reason)
        return place

    async def read(
        self, request: s.ReadTextFileRequest, ask: Asker | None
    ) -> s.ReadTextFileResponse:
        path = await self.admit(request, ask)
        with _file_errors(request.path):
            text = await anyio.to_thread.run_sync(
                read_under, self._root, path, request.line, request.limit
            )
        return s.ReadTextFileResponse(content=text)

    async def write(
        self, request: s.WriteTextFileRequest, ask: Asker | None
    ) -> s.WriteTextFileResponse:
        path = await self.admit(request, ask)
        with _file_errors(request.path):
            await anyio.to_thread.run_sync(write_under, self._root, path, request.content)
        return s.WriteTextFileResponse()

    async def create_terminal(
        self, request: s.CreateTerminalRequest, ask: Asker | None
    ) -> s.CreateTerminalResponse:
        cwd, command = await self.admit(request, ask), terminal_command(request)
        chosen = {variable.name: variable.value for variable in request.env}
        terminal_id = await self.terminals.start(command, cwd, chosen, request.output_byte_limit)
        return s.CreateTerminalResponse(terminal_id=terminal_id)

    async def _settle(self, ruling: Decided | Question, ask: Asker | None) -> Decided:
        if isinstance(ruling, Question):
            assert ask is not None
            return await self._put(ruling, ask)
        self._report(ruling)
        return ruling

    async def _put(self, question: Question, ask: Asker) -> Decided:
        with self.waiting_for_a_person():
            try:
                answer = await ask(question)
            except anyio.get_cancelled_exc_class():
                # Either we withdrew the question, or the agent cancelled its request.
                self._report(decided := self._guard.withdraw(question))
                raise
            self._report(decided := self._guard.conclude(question, answer))
        return decided


def refuse_stranger(request: s.RequestPermissionRequest) -> s.RequestPermissionResponse:
    """Deny a request whose session id is unknown.

    Such an id is normally taken for a sub-agent of the running turn. This is for when no turn is
    running, or several are, so that there is no guard to consult.
    """
    log.warning(
        "denied a request of the unknown session %.80r, which is in no one turn", request.session_id
    )
    option = options.denying(request.options)
    return options.response(option.option_id if option else None)


def denied(reason: object, code: int = s.ErrorCode.INTERNAL_ERROR) -> RpcError:
    return RpcError(code, f"Permission denied: {reason}")


def _may_be_incomplete(question: Question) -> bool:
    vague = question.action.kind in ("switch_mode", "other")
    return vague and not (question.arguments or question.texts or question.is_choice)


def _diff(root: int | None, path: Path, content: str) -> s.Diff:
    try:
        return s.Diff(path=str(path), old_text=read_under(root, path), new_text=content)
    except (OSError, FileRefused):
        return s.Diff(path=str(path), new_text=content)


@contextmanager
def _file_errors(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise RpcError(
            s.ErrorCode.RESOURCE_NOT_FOUND, "Resource not found", {"uri": path}
        ) from error
    except (FileRefused, OSError) as error:
        raise RpcError(s.ErrorCode.INTERNAL_ERROR, str(error)) from error
