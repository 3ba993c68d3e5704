"""One prompt, from start to exit code: the whole of `run` and of `agent check`."""

import time
from collections.abc import Awaitable, Callable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from typer import TyperException
from typer.core import TyperCommand

from agenthost import Connection, HostError, Policy, Session
from contenoxcli.driving.opening import open_session
from contenoxcli.driving.options import SessionOptions
from contenoxcli.driving.reporter import Form, Reporter
from contenoxcli.failure import Failure
from contenoxcli.render.output import Output
from contenoxcli.render.result import result_of
from contenoxcli.running import Control, run_async
from libacp import background_tasks

_STOPPED = {
    "max_tokens": "it ran out of tokens",
    "max_turn_requests": "it made as many model requests as one turn may",
    "refusal": "it refused to go on",
    "cancelled": "it cancelled the turn itself",
}


class OneTurnCommand(TyperCommand):
    """With `--json` or `--ndjson`, a command line that cannot be read has a result too."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = set(takewhile(lambda word: word != "--", args))
        try:
            return super().parse_args(ctx, args)
        except TyperException as error:
            if options & {"--json", "--ndjson"}:
                failure = Failure("usage", getattr(error, "format_message", error.__str__)())
                result = result_of(ctx.params.get("name") or "", None, failure)
                output = Output()
                output.add_json(result if "--json" in options else {"type": "result", **result})
                output.drain(hurry=False)
            raise


class OneTurn:
    def __init__(self, options: SessionOptions, form: Form, *, may_ask: bool) -> None:
        self.options = options
        self.form = form
        self._may_ask = may_ask
        self._output = Output()
        self.conn: Connection | None = None
        self.session: Session | None = None
        self.reporter: Reporter | None = None

    def run(
        self,
        policy: Callable[[], Policy],
        prompt: Callable[[], Awaitable[str]],
        *,
        files: Sequence[Path] = (),
        timeout: float | None,
    ) -> None:
        """Run the turn and print its result, whatever that is. Raises the `Failure`, if any."""

        async def work(control: Control) -> None:
            reporter = self.reporter = Reporter(
                policy(), self.form, self._output, control, may_ask=self._may_ask
            )
            control.awaited = "the end of stdin"
            text = await prompt()
            async with background_tasks() as tasks:
                reporter.start(tasks)
                await self._converse(text, files, reporter, control)

        failure = None
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            run_async(work, timeout=timeout)
        except Failure as error:
            failure = error
        self._finish(failure or self.verdict(), deadline)

    def verdict(self) -> Failure | None:
        """The failure of a turn that the agent answered."""
        assert self.session is not None
        reason = self.session.turn.stop_reason or ""
        if reason == "end_turn":
            return None
        why = f": {_STOPPED[reason]}" if reason in _STOPPED else ""
        return Failure("stopped", f"{self.options.name} stopped early ({reason}){why}")

    def details(self) -> dict[str, Any]:
        """What a command adds to the JSON result."""
        return {}

    def conclude(self) -> None:
        """What a command says after the reply."""

    async def _converse(
        self, text: str, files: Sequence[Path], reporter: Reporter, control: Control
    ) -> None:
        async with open_session(self.options, reporter, reporter.wait_for) as (conn, session):
            self.conn, self.session = conn, session
            reporter.session_opened(session)
            prompt = [*([text] if text else ()), *map(conn.attach, files)]
            reporter.wait_for(f"{conn.name} to answer")
            try:
                await session.prompt(prompt, collect=self.form != "text")
            except HostError as error:
                # The agent may have more to say before it closes.
                control.fail(error)
            control.stop_timer()
            reporter.wait_for(f"{conn.name} to exit")

    def _finish(self, failure: Failure | None, deadline: float | None) -> None:
        # Someone who has given up on the agent does not want to wait for the reader either.
        if hurry := failure is not None and failure.exit_code >= 124:
            self._output.leave_stalled_stderr()
        if self.reporter:
            self.session = self.session or self.reporter.session
            self.reporter.finish()
        if self.form != "text":
            result = result_of(self.options.name, self.session, failure) | self.details()
            self._output.add_json(result if self.form == "json" else {"type": "result", **result})
        if not self._output.drain(hurry=hurry, deadline=deadline):
            self._output.leave_stalled_stderr()
            stalled = "timed out, waiting for the reader of stdout; allow more with --timeout"
            failure = failure or Failure("timeout", stalled)
        if self._output.failure and failure is None:
            raise self._output.failure
        self.conclude()
        if failure:
            raise failure
