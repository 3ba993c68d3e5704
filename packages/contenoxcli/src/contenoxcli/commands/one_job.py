"""One job, from the command line to an exit code: what `run` and `agent check` share."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import takewhile
from typing import Any

from typer import TyperException

from agenthost import Failure, Result
from agenthost.toolkit import Control, Conversation, Course, Job, start_detached
from contenoxcli.commands.options import WithOptions
from contenoxcli.errors import CommandError
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.machine import trouble_in
from contenoxcli.terminal.running import run_controlled
from contenoxcli.terminal.sinks import JsonSink, NdjsonSink, ProgressSink


class JobCommand(WithOptions):
    """A command that prints a result under `--json` or `--ndjson` even for a usage error."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = set(takewhile(lambda word: word != "--", args))
        try:
            return super().parse_args(ctx, args)
        except (TyperException, CommandError) as error:
            if options & {"--json", "--ndjson"}:
                if isinstance(error, CommandError):
                    failure = Failure(error.kind, advised(error, error.hint))
                else:
                    failure = Failure("usage", getattr(error, "format_message", error.__str__)())
                result = Result(ctx.params.get("name") or "", error=failure)
                sink = JsonSink() if "--json" in options else NdjsonSink()
                sink.finish(result.as_json(), failure, math.inf)
            raise


def run_one_job(
    name: str,
    make_job: Callable[[], Awaitable[Job]],
    sink: ProgressSink,
    control: Control,
    *,
    kept: Conversation | None = None,
) -> tuple[Result, Conversation | None]:
    """Build a job with `make_job`, and run it or start it detached. A failure is in the result.

    `make_job` may wait for stdin, so it too runs under the timeout. `kept` is a keeper's running
    agent. The second value returned is None if the job did not run in this process.
    """

    course: Course | None = None

    async def work() -> tuple[Result, Conversation | None]:
        nonlocal course
        async with control.running():
            try:
                job = await make_job()
            except CommandError as error:
                control.fail(Failure(error.kind, str(error)))
        if control.failure:
            return Result(name, error=control.failure), None
        if job.options.detach:
            return await start_detached(job), None
        course = Course(job, sink, control, kept)
        async with sink.showing(control):
            return await course.run(), course.conversation

    try:
        return run_controlled(work, control)
    except Exception as error:
        if (trouble := trouble_in(error)) is None:
            raise
        so_far = (course and course.result) or Result(name)
        return replace(so_far, error=Failure("usage", trouble)), None
