"""`contenox job watch` and `cancel`, which act on a job that another process is running."""

from contextlib import aclosing
from pathlib import Path
from typing import Annotated

import typer

from agenthost import Failure, Result
from agenthost.toolkit import Control, events, follow, look_up, record_of
from contenoxcli.commands.job import JobId, shown_as_json
from contenoxcli.errors import CommandError
from contenoxcli.terminal.running import fail_with, run_controlled
from contenoxcli.terminal.sinks import NdjsonSink, TextSink, ValueSink
from contenoxcli.terminal.summary import LISTED_FILES, summary_lines, verdict_of
from contenoxcli.terminal.text import note, say

CANCEL_SECONDS = 60


def watch(
    job_id: JobId,
    ndjson: Annotated[bool, typer.Option("--ndjson", help="Print one JSON event a line.")] = False,
) -> None:
    """Show a job as `run` does, from its start, and exit with its code. Ctrl-C leaves it running.

    \b
    Examples:
      contenox job watch last
      contenox job watch "$(contenox run claude --detach 'review this')" --ndjson
    """
    job, control = look_up(job_id, Path()), Control()
    has_schema = record_of(job).facts.options.get("schema") is not None
    sink = (NdjsonSink if ndjson else ValueSink if has_schema else TextSink)(may_ask=False)

    async def show() -> None:
        async with (
            sink.showing(control),
            control.running(),
            aclosing(follow(record_of(job))) as told,
        ):
            sink.note(events.Waiting(f"the job {job.id}"))
            async for event in told:
                if isinstance(event, events.Updated):
                    await sink.update(event)
                else:
                    sink.note(event)

    run_controlled(show, control)
    if control.failure:
        sink.end_turn()
        fail_with(control.failure)
    shown = shown_as_json(look_up(job.id, Path()))
    # `run` prints only a result's keys, and `job show` has some more.
    result = {key: shown[key] for key in Result(job.agent).as_json()}
    error = shown["error"] and Failure(shown["error"]["kind"], shown["error"]["message"])
    failure = sink.finish(result, error, control.deadline)
    note("\n".join(summary_lines(shown, job.changes, LISTED_FILES)))
    if failure:
        fail_with(failure)


def cancel(job_id: JobId) -> None:
    """Cancel a running or queued job, and wait until it has ended.

    \b
    Examples:
      contenox job cancel last
    """
    job = look_up(job_id, Path())
    job.cancel()
    if not job.wait(CANCEL_SECONDS):
        raise CommandError(
            "timeout", f"the job {job.id} has not stopped; its process may be suspended"
        )
    verdict = verdict_of(job.as_json())
    is_cancelled = verdict == "failed (interrupted)"
    say(f"Cancelled {job.id}." if is_cancelled else f"The job {job.id} had ended: {verdict}.")
