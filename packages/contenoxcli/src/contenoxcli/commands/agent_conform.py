"""`contenox agent conform`: does this agent keep the protocol's rules?"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from agenthost.conform import grade_agent
from agenthost.conform.toolkit import TIMEOUT_SECONDS
from agenthost.toolkit import DURATION
from agentregistry import ResolvedAgent
from agentregistry.toolkit import resolve_agent
from contenoxcli.commands.arguments import AsJson, complete_agent, words_after_dashes
from contenoxcli.errors import CommandError
from contenoxcli.terminal.running import run_async
from contenoxcli.terminal.text import note, say, say_json, write_report


def _duration(given: str | float) -> float:
    try:
        return float(DURATION.read(given))
    except ValueError as error:
        raise typer.BadParameter(f"give {DURATION.expected}") from error


def conform(
    ctx: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="(NAME | -- COMMAND...)",
            help="A declared agent, or the command that starts one.",
            autocompletion=complete_agent,
        ),
    ] = None,
    json_: AsJson = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the report as JUnit XML.")
    ] = None,
    timeout: Annotated[
        float,
        typer.Option(
            metavar="DURATION",
            parser=_duration,
            help="How long its start, or one session or turn, may take.",
        ),
    ] = TIMEOUT_SECONDS,
    busy_prompt: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="A prompt that keeps the agent busy, so that it can be cancelled."
        ),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> None:
    """Grade an agent against the protocol. Exits with 1 if it breaks a MUST.

    The exit code is 3 if it could not be graded, as when no turn ends.
    It gets about ten short prompts in a scratch folder, and every action is denied.

    \b
    Examples:
      contenox agent conform claude
      contenox agent conform --junit acp.xml -- python my_agent.py
    """
    agent = _agent(words or [], words_after_dashes(ctx))
    if busy_prompt is not None and not busy_prompt.strip():
        raise CommandError("usage", "--busy-prompt is empty; give the text of a prompt")
    if junit:
        # Fail on an unwritable file now, before any prompt is paid for.
        write_report("--junit", junit, [])
    if sys.stderr.isatty():
        note("Grading. With a real model, this takes a minute or two.")
    grade = run_async(
        lambda _: grade_agent(agent, timeout=timeout, busy_prompt=busy_prompt, strict=strict)
    )
    report = grade.report
    if junit:
        write_report("--junit", junit, [report.junit()])
    if json_:
        say_json(report.as_json())
    else:
        say(report.table())
    if grade.needs_login and not report.having("fail"):
        problem = "the agent needs a login, so checks were skipped"
        raise CommandError("login_required", f"{problem}; see `contenox agent login --help`")
    if report.outcome == "failed":
        failed = report.having("fail") + (report.having("warn") if strict else [])
        raise CommandError("check_failed", f"the agent failed {', '.join(failed)}")
    if report.outcome == "ungraded":
        raise CommandError("agent_failed", f"the agent could not be graded: {report.ungraded}")


def _agent(words: list[str], command: list[str] | None) -> ResolvedAgent | list[str]:
    """Return the agent to grade. Only a `--` distinguishes a one-word command from a name."""
    if command and command == words:
        return command
    if command is None and len(words) == 1:
        return resolve_agent(words[0])
    raise CommandError("usage", "give either the NAME of a declared agent, or `-- COMMAND...`.")
