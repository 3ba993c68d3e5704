"""`contenox verify`: a verdict with no agent."""

from typing import Annotated

import typer

from agenthost import Result
from agenthost.jobs.toolkit import Verifier
from agenthost.toolkit import Control, Options, evidence_in
from contenoxcli.commands.arguments import AsJson, require_one_form
from contenoxcli.commands.one_job import JobCommand
from contenoxcli.terminal.evidence import evidence_markdown
from contenoxcli.terminal.project import ask_approval
from contenoxcli.terminal.running import fail_with, run_controlled
from contenoxcli.terminal.sinks import JsonSink, TextSink
from contenoxcli.terminal.summary import verify_lines
from contenoxcli.terminal.text import say


class VerifyCommand(JobCommand):
    interface = "verify"
    helps = (
        ("strict", "Fail if the tests were changed."),
        ("setup", "A shell line that installs dependencies in each copy that is checked."),
        ("copy", "Run the checks in plain copies, with no sandbox."),
        ("hide", "Hide this file or folder from the checks."),
        ("show", "Let the checks read this hidden or ignored path, such as .env."),
        ("allow_host", "Let the checks reach this host."),
        ("pass_env", "Pass this variable to the checks and the set-up."),
        ("timeout", "Give up after this long, such as 90s or 15m."),
        ("trust", "Approve contenox.toml without a question."),
        ("quiet", "Show no progress."),
    )


COMMAND_CLASS = VerifyCommand


def verify(
    ctx: typer.Context,
    job_id: Annotated[
        str | None,
        typer.Argument(metavar="[JOB]", help="Judge this job's patch over the folder as it is."),
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(metavar="REF", help="Judge all that has changed since the branch left REF."),
    ] = None,
    json_: AsJson = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")
    ] = False,
) -> None:
    """Give a verdict with no agent, on your changes, a branch or a job.

    The checks run in isolated copies, with and without the changes. Your folder is not touched.
    Without --verify, they are the job's, or those in contenox.toml as it was before the changes.

    \b
    Examples:
      contenox verify --verify 'pytest -q'
      contenox verify --base origin/main --verify 'npm test' --markdown
      contenox verify last
    """
    require_one_form(json=json_, markdown=markdown)
    options: Options = ctx.meta["options"]
    sink = (JsonSink if json_ else TextSink)(may_ask=False, terse=options.quiet)
    control = Control(options.timeout)

    async def work() -> Result:
        async with sink.showing(control):
            return await Verifier(options, control, sink.note).run(job_id, base, ask_approval)

    result = run_controlled(work, control)
    failure = sink.finish(shown := result.as_json(), result.error, control.deadline)
    if result.verdict and not json_:
        say("\n".join(evidence_markdown(evidence_in(shown)) if markdown else verify_lines(result)))
    if failure:
        fail_with(failure)
