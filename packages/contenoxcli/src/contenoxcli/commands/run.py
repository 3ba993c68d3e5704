"""`contenox run`: one job."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import typer

from agenthost import HostError
from agenthost.toolkit import Control, Job, Options, session_of
from agentregistry import RegistryError
from contenoxcli.commands.arguments import AgentName, AsJson, require_one_form
from contenoxcli.commands.one_job import JobCommand, run_one_job
from contenoxcli.commands.options import PromptWords, WithDefaults, job_with_defaults
from contenoxcli.commands.roles import ROLE
from contenoxcli.errors import CommandError
from contenoxcli.terminal.running import fail_with
from contenoxcli.terminal.sinks import (
    IdSink,
    JsonSink,
    NdjsonSink,
    ProgressSink,
    TextSink,
    ValueSink,
)
from contenoxcli.terminal.stdin import prompt_from
from contenoxcli.terminal.summary import show_summary

_KEEPER_DIED = (
    "the process that kept the agent died during this job, and the prompt is not sent again. "
    "`contenox job show last` shows how far it got."
)


class RunCommand(JobCommand, WithDefaults):
    def invoke(self, ctx: Any) -> Any:
        # Call the role even without --keep. A keeper accepts or declines a command only here, and
        # if it ran one without accepting it, the client would run it a second time.
        options = ctx.meta["options"]
        find_session = partial(_session_to_keep, ctx.params["name"], options)
        ctx.meta["kept"] = ROLE.get().before_run(find_session, options.keep)
        return super().invoke(ctx)


def _session_to_keep(name: str, options: Options) -> tuple[str, str] | None:
    """Return the names of the job's agent and session, or None if no keeper should run it.

    That is so for a detached job, and for wrong options, which the command reports when it runs.
    """
    with suppress(HostError, RegistryError, OSError):
        if not options.detach and (session := session_of(name, options)):
            return name, session
    return None


COMMAND_CLASS = RunCommand


def run(
    ctx: typer.Context,
    name: AgentName,
    words: PromptWords = None,
    json_: AsJson = False,
    ndjson: Annotated[bool, typer.Option("--ndjson", help="Print one JSON event a line.")] = False,
) -> None:
    """Run one job: give an agent a prompt. Its reply goes to stdout, and its progress to stderr.

    By default it may read and search. Anything else needs your approval on a terminal, and is
    denied without one. For a patch that passes your tests, `contenox do` is shorter.

    \b
    Examples:
      git diff | contenox run claude "review this"
      contenox run claude --isolate --verify 'pytest -q' --retries 2 "fix the test"
      contenox run claude --session fix --json "what is left to do?"
    """
    options: Options = ctx.meta["options"]

    async def make_job() -> Job:
        if ROLE.get().died:
            raise CommandError("agent_failed", _KEEPER_DIED)
        require_one_form(json=json_, ndjson=ndjson)
        job = await job_with_defaults(name, options, ctx.meta["stored"], control)
        control.awaited = "the end of stdin"
        return replace(job, prompt=await prompt_from(words, with_stdin=not options.no_stdin))

    form: type[ProgressSink] = ValueSink if options.schema else TextSink
    form = JsonSink if json_ else NdjsonSink if ndjson else IdSink if options.detach else form
    sink, control = form(terse=options.quiet), Control(options.timeout)
    result, _ = run_one_job(name, make_job, sink, control, kept=ctx.meta["kept"])
    failure = sink.finish(result.as_json(), result.error, control.deadline)
    if not (options.detach or options.quiet or (failure and failure.kind == "output_closed")):
        show_summary(result)
    if failure:
        fail_with(failure)
