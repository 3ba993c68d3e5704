"""Plays the steps that a script has for each message from the client."""

import os
from collections import Counter
from typing import Any

import anyio
from anyio.abc import TaskGroup

from libacp import RpcError, current_request
from libacp.schema import ErrorCode
from libacp.schema import methods as m
from mockpeer.answers import OwedAnswer
from mockpeer.frames import expect_unknown_answers
from mockpeer.script import steps as st
from mockpeer.script.incoming import Incoming
from mockpeer.script.interpreter import Interpreter
from mockpeer.script.loader import Script
from mockpeer.script.runtime import Runtime
from mockpeer.variables import Settings
from mockpeer.wire import Wire


async def serve_script(script: Script, settings: Settings) -> None:
    expect_unknown_answers()
    wire = Wire()
    async with anyio.create_task_group() as tasks:
        runtime = Runtime(wire, settings, tasks)
        async with runtime.conn:
            async with anyio.create_task_group() as playing:
                _Dispatch(script, runtime, playing).begin()
                await wire.input_ended.wait()
                runtime.end_waits()
            runtime.callbacks.input_ended()
            await Interpreter(runtime, Incoming(runtime.latest_session), is_last=True).play(
                script.end
            )
            # An orderly close would answer the requests that the script left unanswered.
            os._exit(0)


class _Dispatch:
    def __init__(self, script: Script, runtime: Runtime, tasks: TaskGroup) -> None:
        self._script = script
        self._on = script.on
        self._runtime = runtime
        self._tasks = tasks
        self._calls: Counter[str] = Counter()
        self._started = anyio.Event()
        self._serving = False
        self._playing: dict[int, Incoming] = {}

    def begin(self) -> None:
        self._runtime.conn.on_other_request(self._request)
        self._runtime.conn.on_other_notification(self._notification)
        self._tasks.start_soon(self._start)

    async def _start(self) -> None:
        interpreter = Interpreter(self._runtime, Incoming(self._runtime.latest_session))
        self._serving = await interpreter.play(self._script.start)
        self._started.set()

    async def _request(self, method: str, params: Any) -> Any:
        if method not in self._on:
            raise RpcError(ErrorCode.METHOD_NOT_FOUND, "Method not found", {"method": method})
        incoming = self._receive(method, params)
        incoming.id, incoming.answer = current_request().id, OwedAnswer()
        self._cue(incoming)
        # Only the script decides when a request is answered, so `$/cancel_request` cannot.
        with anyio.CancelScope(shield=True):
            return await incoming.answer.handle()

    async def _notification(self, method: str, params: Any) -> None:
        incoming = self._receive(method, params)
        if method in self._on:
            self._cue(incoming)

    def _receive(self, method: str, params: Any) -> Incoming:
        runtime = self._runtime
        incoming = Incoming(runtime.latest_session, method, params)
        if method == m.SESSION_NEW.name:
            incoming.session = f"session-{self._calls[method] + 1}"
        elif isinstance(session := incoming.param("sessionId"), str):
            incoming.session = session
        runtime.latest_session = incoming.session
        if method != m.SESSION_LIST.name and (cwd := incoming.param("cwd")):
            runtime.folders[incoming.session] = cwd
        if method in (m.SESSION_CANCEL.name, m.SESSION_CLOSE.name):
            for other in self._playing.values():
                if other.session == incoming.session:
                    other.cancelled.set()
        return incoming

    def _cue(self, incoming: Incoming) -> None:
        calls = self._on[incoming.method]
        steps = calls[min(self._calls[incoming.method], len(calls) - 1)]
        self._calls[incoming.method] += 1
        self._playing[id(incoming)] = incoming
        self._tasks.start_soon(self._play, incoming, steps)

    async def _play(self, incoming: Incoming, steps: list[st.Step]) -> None:
        await self._started.wait()
        if self._serving:
            await Interpreter(self._runtime, incoming).play(steps)
        del self._playing[id(incoming)]
