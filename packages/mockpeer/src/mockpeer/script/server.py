"""Gives each message from the client its scene."""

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
from mockpeer.script.loader import Script
from mockpeer.script.scene import Scene
from mockpeer.script.stage import Stage
from mockpeer.settings import Settings
from mockpeer.wire import Wire


async def serve_script(script: Script, settings: Settings) -> None:
    expect_unknown_answers()
    wire = Wire()
    async with anyio.create_task_group() as tasks:
        stage = Stage(wire, settings, tasks)
        async with stage.conn:
            async with anyio.create_task_group() as scenes:
                _Director(script, stage, scenes).begin()
                await wire.input_ended.wait()
                stage.end_waits()
            stage.callbacks.input_ended()
            await Scene(stage, Incoming(stage.latest_session), is_last=True).play(script.end)
            # An orderly close would answer the requests that the script left unanswered.
            os._exit(0)


class _Director:
    def __init__(self, script: Script, stage: Stage, scenes: TaskGroup) -> None:
        self._script = script
        self._on = script.on
        self._stage = stage
        self._scenes = scenes
        self._calls: Counter[str] = Counter()
        self._started = anyio.Event()
        self._serving = False
        self._playing: dict[int, Incoming] = {}

    def begin(self) -> None:
        self._stage.conn.on_other_request(self._request)
        self._stage.conn.on_other_notification(self._notification)
        self._scenes.start_soon(self._start)

    async def _start(self) -> None:
        scene = Scene(self._stage, Incoming(self._stage.latest_session))
        self._serving = await scene.play(self._script.start)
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
        stage = self._stage
        incoming = Incoming(stage.latest_session, method, params)
        if method == m.SESSION_NEW.name:
            incoming.session = f"session-{self._calls[method] + 1}"
        elif isinstance(session := incoming.param("sessionId"), str):
            incoming.session = session
        stage.latest_session = incoming.session
        if method != m.SESSION_LIST.name and (cwd := incoming.param("cwd")):
            stage.folders[incoming.session] = cwd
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
        self._scenes.start_soon(self._play, incoming, steps)

    async def _play(self, incoming: Incoming, steps: list[st.Step]) -> None:
        await self._started.wait()
        if self._serving:
            await Scene(self._stage, incoming).play(steps)
        del self._playing[id(incoming)]
