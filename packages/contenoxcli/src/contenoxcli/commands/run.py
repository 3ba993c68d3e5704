"""`contenox run`: one job."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import typer

from agenthost import HostError
from agenthost.toolkit import Control, Job
from agentregistry import RegistryError
from contenoxcli.commands import options as o
from contenoxcli.commands.arguments import AgentName, AsJson
from contenoxcli.commands.defaults import WithDefaults
from contenoxcli.commands.one_job import JobCommand, run_one_job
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
        job_of = partial(_job_to_keep, ctx.params)
        ctx.meta["kept"] = ROLE.get().before_run(job_of, ctx.params["keep"])
        return super().invoke(ctx)


def _job_to_keep(params: dict[str, Any]) -> Job | None:
    """Return the job, without its prompt, or None if no keeper should run it.

    That is so for a detached job, and for wrong options, which the command reports when it runs.
    """
    with suppress(HostError, RegistryError, CommandError, OSError):
        return None if params["detach"] else o.job_from(params["name"], "", params)
    return None


COMMAND_CLASS = RunCommand


def run(
    ctx: typer.Context,
    name: AgentName,
    words: o.PromptWords = None,
    cwd: o.Cwd = None,
    add_dir: o.AddDir = None,
    files: o.Files = None,
    session: o.SessionName = None,
    continue_: o.Continue = False,
    allow: o.Allow = None,
    deny: o.Deny = None,
    policy: o.PolicyFile = None,
    sandbox: o.Sandbox = False,
    sandbox_write: o.SandboxWrite = None,
    hide: o.Hide = None,
    allow_host: o.AllowHost = None,
    isolate: o.Isolate = False,
    pass_env: o.PassEnv = None,
    mode: o.Mode = None,
    model: o.Model = None,
    settings: o.Settings = None,
    timeout: o.Timeout = None,
    no_stdin: o.NoStdin = False,
    idle_timeout: o.IdleTimeout = None,
    verify: o.Verify = None,
    schema: o.Schema = None,
    retries: o.Retries = 0,
    copy: o.Copy = False,
    apply: o.Apply = False,
    strict: o.Strict = False,
    max_steps: o.MaxSteps = None,
    max_cost: o.MaxCost = None,
    no_history: o.NoHistory = False,
    keep: o.Keep = None,
    detach: o.Detach = False,
    quiet: o.Quiet = False,
    no_defaults: o.NoDefaults = False,
    record: o.Record = None,
    json_: AsJson = False,
    ndjson: Annotated[bool, typer.Option("--ndjson", help="Print one JSON event a line.")] = False,
) -> None:
    """Run one job: give an agent a prompt. Its reply goes to stdout, and its progress to stderr.

    By default it may read and search. Anything else needs your approval on a terminal, and is
    denied without one.

    \b
    Examples:
      git diff | contenox run claude "review this"
      contenox run claude --isolate --verify 'pytest -q' --retries 2 "fix the test"
      contenox run claude --session fix --json "what is left to do?"
    """

    async def make_job() -> Job:
        if ROLE.get().died:
            raise CommandError("agent_failed", _KEEPER_DIED)
        if json_ and ndjson:
            raise CommandError("usage", "--json and --ndjson exclude each other; give one")
        job = o.job_from(name, "", ctx.params)
        if keep and job.session is None:
            raise CommandError("usage", "--keep needs a session; add --session or --continue")
        return replace(job, prompt=await prompt_from(words, with_stdin=not no_stdin))

    form: type[ProgressSink]
    form = JsonSink if json_ else NdjsonSink if ndjson else ValueSink if schema else TextSink
    if detach and form in (ValueSink, TextSink):
        form = IdSink
    sink, control = form(terse=quiet), Control(timeout)
    result, _ = run_one_job(name, make_job, sink, control, kept=ctx.meta["kept"], detach=detach)
    failure = sink.finish(result.as_json(), result.error, control.deadline)
    if not (detach or quiet or (failure and failure.kind == "output_closed")):
        show_summary(result)
    if failure:
        fail_with(failure)
