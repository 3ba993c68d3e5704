"""Plays one list of steps."""

import os
import signal
import sys
from collections import ChainMap
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import count, takewhile
from typing import Any, ClassVar

import anyio
from anyio.lowlevel import checkpoint

from libacp import RpcError, background_tasks
from libacp.schema import methods as m
from mockpeer.default_turn import play_default_turn
from mockpeer.errors import EXIT_AFTER_INIT, ClientLeft, give_up
from mockpeer.frames import compact, to_bytes
from mockpeer.patterns import difference
from mockpeer.script import steps as st
from mockpeer.script.callbacks import Callback
from mockpeer.script.children import spawn
from mockpeer.script.incoming import Incoming
from mockpeer.script.runtime import Runtime
from mockpeer.script.templates import TemplateError, render, render_text

_BATCH_BYTES = 64 * 1024
_ROUNDS_BETWEEN_CHECKPOINTS = 256
_OF_A_SESSION = {name for name, method in m.BY_NAME.items() if method.side == "client"} - {
    m.AUTH_STATUS_UPDATE.name,
    m.ELICITATION_COMPLETE.name,
}


class Interpreter:
    def __init__(self, runtime: Runtime, incoming: Incoming, *, is_last: bool = False) -> None:
        self._runtime = runtime
        self._incoming = incoming
        self._is_last = is_last
        self._own: dict[str, Any] = {
            "session": incoming.session,
            "cwd": runtime.folders.get(incoming.session, "/"),
            "params": incoming.params,
            "id": incoming.id,
            "prompt": incoming.prompt_text(),
            "i": 0,
            "pid": os.getpid(),
        }
        self._variables = ChainMap(self._own, runtime.saved)
        self._batch = bytearray()
        self._repeating = 0

    async def play(self, steps: Sequence[st.Step]) -> bool:
        """Returns whether the steps were played to their end."""
        with suppress(ClientLeft):
            await self._play_all(steps)
            if self._incoming.answer and not self._incoming.answer.given:
                await self._answer(self._incoming.usual_result())
            return True
        return False

    async def _play_all(self, steps: Sequence[st.Step]) -> None:
        for step in steps:
            try:
                await (self._once(step) if step.repeat == 1 else self._repeat(step))
            except TemplateError as error:
                give_up(f"{step.place}: {error}")

    async def _once(self, step: st.Step) -> None:
        if self._batch and not isinstance(step, st.WritingStep | st.Group):
            await self._flush()
        await self._ACTIONS[type(step)](self, step)

    async def _repeat(self, step: st.Step) -> None:
        rounds: Any = range(step.repeat) if type(step.repeat) is int else count()
        if step.repeat == "until_cancel":
            ends = (self._incoming.cancelled, self._runtime.wire.input_ended)
            rounds = takewhile(lambda _: not any(end.is_set() for end in ends), rounds)
        outer = self._own["i"]
        self._repeating += 1
        for self._own["i"] in rounds:
            await self._once(step)
            if self._own["i"] % _ROUNDS_BETWEEN_CHECKPOINTS == 0:
                await checkpoint()
        self._repeating -= 1
        self._own["i"] = outer
        if not self._repeating:
            await self._flush()

    def _fill(self, value: Any) -> Any:
        return render(value, self._variables)

    def _text(self, template: str) -> str:
        return render_text(template, self._variables)

    # Writing

    async def _write(self, data: bytes) -> None:
        """A repeat gathers its output, since a write costs more than a small frame does."""
        self._batch += data
        if not self._repeating or len(self._batch) >= _BATCH_BYTES:
            await self._flush()

    async def _flush(self) -> None:
        if self._batch:
            data = bytes(self._batch)
            self._batch.clear()
            await self._runtime.conn.send_raw(data)
        if self._runtime.wire.broken:
            raise ClientLeft

    async def _send(self, message: dict[str, Any]) -> None:
        await self._write(to_bytes(compact({"jsonrpc": "2.0"} | message)) + b"\n")

    def _call(self, method: str, params: Any) -> dict[str, Any]:
        if method in _OF_A_SESSION and isinstance(params, dict) and "requestId" not in params:
            params = {"sessionId": self._own["session"]} | params
        return {"method": method} if params is None else {"method": method, "params": params}

    async def _send_update(self, update: dict[str, Any]) -> None:
        await self._send(self._call(m.SESSION_UPDATE.name, {"update": update}))

    async def _chunk(self, kind: str, template: str) -> None:
        content = {"type": "text", "text": self._text(template)}
        await self._send_update({"sessionUpdate": kind, "content": content})

    async def _together(self, step: st.Together) -> None:
        async with self._runtime.wire.one_write():
            await self._play_all(step.together)
            await self._flush()

    async def _framing(self, step: st.Framing) -> None:
        wire, style = self._runtime.wire, step.framing
        wire.prefix, wire.line_end = to_bytes(style.prefix), to_bytes(style.line_end)
        wire.bytewise = style.bytewise

    async def _stderr(self, step: st.Stderr) -> None:
        with suppress(OSError):
            sys.stderr.buffer.write(to_bytes(self._text(step.stderr)))
            sys.stderr.buffer.flush()

    # Answering

    async def _answer(self, result: Any) -> None:
        if self._incoming.method == m.SESSION_NEW.name and isinstance(result, dict):
            session = self._own["session"] = str(result.get("sessionId", self._own["session"]))
            self._runtime.latest_session, self._runtime.folders[session] = session, self._own["cwd"]
        await self._respond(result, {"result": result})

    async def _error(self, step: st.Error) -> None:
        error = self._fill(step.error.model_dump(exclude_unset=True))
        outcome = RpcError(step.error.code, self._text(step.error.message), error.get("data"))
        await self._respond(outcome, {"error": error})

    async def _respond(self, outcome: Any, members: dict[str, Any]) -> None:
        incoming = self._incoming
        if incoming.answer and not incoming.answer.given:
            await incoming.answer.give(outcome)
            await self._runtime.conn.flush()
        elif incoming.answer:
            await self._send({"id": incoming.id} | members)
        if incoming.method == m.INITIALIZE.name and self._runtime.settings.die_after_init:
            os._exit(EXIT_AFTER_INIT)

    # Asking

    async def _request(self, step: st.Request) -> None:
        callbacks, given = self._runtime.callbacks, step.model_fields_set
        expected = {"result": step.expect} if "expect" in given else {}
        if step.expect_error is not None:
            expected = {"error": step.expect_error}
        request_id = self._fill(step.id) if "id" in given else next(callbacks.ids)
        call = self._call(self._text(step.request), self._fill(step.params))
        callback = Callback(step, request_id, self._fill(expected))
        callbacks.open(callback)
        await self._send({"id": request_id} | call)
        await self._flush()
        if step.within is not None:
            self._runtime.tasks.start_soon(callback.enforce_deadline)
        if step.wait:
            await self._runtime.wait(callback.answered)

    async def _await(self, step: st.Await) -> None:
        callback = self._runtime.callbacks.by_name.get(step.name)
        if callback is None:
            give_up(f"{step.place}: the request saved as {step.name} has not been sent yet")
        await self._runtime.wait(callback.answered)

    async def _check(self, step: st.Check) -> None:
        if problem := difference(self._fill(step.expect), self._fill(step.check), "the value"):
            give_up(f"{step.place}: {problem}")

    async def _default_turn(self, step: st.DefaultTurn) -> None:
        runtime = self._runtime
        runtime.default_turns += 1
        call_id = f"call-{runtime.default_turns}"
        async with background_tasks() as tasks:

            async def stop_at_cancel() -> None:
                await self._incoming.cancelled.wait()
                tasks.cancel_scope.cancel()

            tasks.start_soon(stop_at_cancel)
            await play_default_turn(
                runtime.conn, self._own["session"], call_id, runtime.settings.elicit
            )

    # Waiting

    async def _wait_for(self, step: st.WaitFor) -> None:
        runtime = self._runtime
        event = self._incoming.cancelled if step.wait_for == "cancel" else runtime.wire.input_ended
        with anyio.move_on_after(step.at_most):
            await runtime.wait(event)

    async def _hang(self, step: st.Hang) -> None:
        await (anyio.sleep_forever() if self._is_last else self._runtime.wait(anyio.Event()))

    # The process

    async def _spawn(self, step: st.Spawn) -> None:
        command = [self._text(word) for word in step.spawn]
        try:
            pid = await spawn(step, command, self._runtime.wire.output_fd)
        except (OSError, ValueError) as error:
            give_up(f"{step.place}: cannot start {command[0]}: {error}")
        if step.save:
            self._runtime.saved[step.save] = pid

    async def _signal(self, step: st.Signal) -> None:
        number = signal.Signals[step.signal]
        # Python starts with SIGPIPE ignored, and the script may have ignored others.
        with suppress(OSError):
            signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    async def _ignore(self, step: st.Ignore) -> None:
        signal.signal(signal.Signals[step.ignore], signal.SIG_IGN)

    async def _close(self, step: st.Close) -> None:
        if step.close == "stdin":
            await self._runtime.wire.close_input()
        else:
            await self._runtime.wire.send_eof()

    async def _reading(self, step: st.Reading) -> None:
        self._runtime.wire.set_reading(step.reading)

    _ACTIONS: ClassVar[dict[type[st.Step], Callable[["Interpreter", Any], Awaitable[None]]]] = {
        st.Say: lambda self, step: self._chunk("agent_message_chunk", step.say),
        st.Think: lambda self, step: self._chunk("agent_thought_chunk", step.think),
        st.Update: lambda self, step: self._send_update(self._fill(step.update)),
        st.Notify: lambda self, step: self._send(
            self._call(self._text(step.notify), self._fill(step.params))
        ),
        st.Raw: lambda self, step: self._write(to_bytes(self._text(step.raw))),
        st.Hex: lambda self, step: self._write(bytes.fromhex(step.hex)),
        st.Reply: lambda self, step: self._answer(
            self._incoming.usual_result() | self._fill(step.reply)
        ),
        st.Stop: lambda self, step: self._answer({"stopReason": self._text(step.stop)}),
        st.Result: lambda self, step: self._answer(self._fill(step.result)),
        st.Error: _error,
        st.Request: _request,
        st.Await: _await,
        st.Check: _check,
        st.DefaultTurn: _default_turn,
        st.Group: lambda self, step: self._play_all(step.steps),
        st.Together: _together,
        st.Framing: _framing,
        st.Sleep: lambda self, step: anyio.sleep(step.sleep),
        st.WaitFor: _wait_for,
        st.Hang: _hang,
        st.Stderr: _stderr,
        st.Spawn: _spawn,
        st.Exit: lambda self, step: os._exit(step.exit),
        st.Signal: _signal,
        st.Ignore: _ignore,
        st.Close: _close,
        st.Reading: _reading,
    }
