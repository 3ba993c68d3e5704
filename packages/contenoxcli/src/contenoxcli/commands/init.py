"""`contenox init`: finds a project's commands, tries them, and writes its `contenox.toml`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

from agenthost import HostError, SandboxError
from agenthost.jobs import toolkit as project
from agenthost.toolkit import Control, Options, failure_of
from agentregistry import Registry
from contenoxcli.commands.agent_offer import choose_agent
from contenoxcli.commands.arguments import complete_agent
from contenoxcli.commands.options import WithOptions
from contenoxcli.errors import CommandError
from contenoxcli.terminal.evidence import LISTED_TESTS, outcome_of
from contenoxcli.terminal.running import fail_with, run_controlled
from contenoxcli.terminal.sinks import TextSink
from contenoxcli.terminal.text import note, one_line, say

_TRIAL_SECONDS = 600
_OUTPUT_LINES = 8


class InitCommand(WithOptions):
    only = ("cwd", "verify", "setup", "timeout", "show", "allow_host", "pass_env")
    helps = (
        ("cwd", "A folder of the repository. Default: the current one."),
        ("verify", "The test command, in place of the one that would be found."),
        ("setup", "The command that installs dependencies, likewise."),
        ("timeout", "Give up the trial after this long. Default: 10m."),
        ("allow_host", "Let the agent and the checks reach this host."),
    )


COMMAND_CLASS = InitCommand


def init(
    ctx: typer.Context,
    agent: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The declared agent that `do` is to use.",
            autocompletion=complete_agent,
            rich_help_panel="Agent",
        ),
    ] = None,
) -> None:
    """Write contenox.toml, with this repository's commands.

    The commands that install and test it are found, and tried once in an isolated copy.
    Nothing else in your folder is touched.

    \b
    Examples:
      contenox init
      contenox init --setup 'make deps' --verify 'make test' --verify 'make lint'
    """
    typed: Options = ctx.meta["options"]
    if agent is not None:
        with Registry.open() as registry:
            registry.agents.get(agent)
    try:
        root = project.root_for_a_new_file(typed.cwd or Path())
        options = _with_found_commands(replace(typed, cwd=root, show=typed.shown), root)
        trial = _try(options)
        failed_set_up = options.setup if trial and trial.set_up_failure else None
        # A set-up that we found may be left out if it fails, but not one that the user typed.
        if trial and (not trial.is_usable or (failed_set_up and typed.setup)):
            problem = "these commands do not work in isolation, so nothing was written"
            advice = "Install what is missing, or give others with --setup and --verify."
            raise CommandError("check_failed", f"{problem}. {advice}")
        agent, next_steps = (agent, []) if agent else choose_agent()
        _write(root, agent, options, failed_set_up)
    except HostError as error:
        fail_with(failure_of(error))
    without = ", without that set-up" if failed_set_up else ""
    say(f"Wrote {root / project.NAME}{without}. Commit it, to share it.")
    say("\n".join([*next_steps, 'Next:  contenox do "fix the failing test"']))


def _write(root: Path, agent: str | None, options: Options, failed_set_up: str | None) -> None:
    settings = {
        "agent": agent,
        "setup": None if failed_set_up else options.setup,
        "verify": list(options.verify),
        "allow-host": list(options.allow_host),
        "show": [_portable(path, root) for path in options.show],
        "pass-env": list(options.pass_env),
    }
    project.create_project_file(root, project.draft_of(settings, failed_set_up))


def _with_found_commands(options: Options, root: Path) -> Options:
    """Fill in the lines that were not typed."""
    found = project.detect(root, os.environ)
    if not (found or options.verify):
        problem = f"found no tests in {root}"
        raise CommandError("usage", f"{problem}. Give their command, as in --verify 'make test'.")
    if not found or (options.verify and (options.setup or not found[0].setup)):
        return options
    first, *others = found
    say(f"Found {first.toolchain}.")
    # A makefile nearly always starts the tests that were found already.
    for other in (other for other in others if other.toolchain != "make" and not options.verify):
        say(f'Also found {other.toolchain}. To use it too, add "{other.verify}" to `verify`.')
    verify = options.verify or (first.verify,)
    return replace(options, setup=options.setup or first.setup, verify=verify)


def _try(options: Options) -> project.Trial | None:
    """Try the lines and tell what they showed. Return None if the trial did not end."""
    sink, control = TextSink(may_ask=False), Control(options.timeout or _TRIAL_SECONDS)

    async def work() -> project.Trial | None:
        async with sink.showing(control), control.running():
            try:
                return await project.try_out(options, control, sink.note)
            except SandboxError as error:
                note(f"warning: nothing was tried, as there is no sandbox: {error}")
                note("`contenox do --copy` needs none, and enforces nothing.")
        return None

    trial = run_controlled(work, control)
    sink.end_turn()
    if control.failure and control.failure.kind != "timeout":
        fail_with(control.failure)
    if control.failure:
        note(f"warning: the trial {control.failure.message}. Does the command end by itself?")
    say("\n".join(_trial_lines(options, trial)))
    return trial


def _trial_lines(options: Options, trial: project.Trial | None) -> Iterator[str]:
    if options.setup:
        yield f"  setup    {options.setup}"
    if trial is None:
        yield from (f"  verify   {line}" for line in options.verify)
        return
    if trial.set_up_failure:
        problem, _, output = trial.set_up_failure.partition("\n")
        yield from (f"           {problem}", *_end_of(output))
    for check in trial.checks:
        yield f"  verify   {check.line}"
        by_code = "" if check.counts else "; only the exit code is known, and no test's result"
        yield f"           {outcome_of(check.exit_code, check.counts)}{by_code}"
        yield from (f"           fails: {one_line(test)}" for test in check.failures[:LISTED_TESTS])
        if (more := len(check.failures) - LISTED_TESTS) > 0:
            yield f"           … and {more:,} more"
        if check.exit_code and not check.failures:
            yield from _end_of(check.output)


def _end_of(output: str) -> list[str]:
    lines = [line for line in output.splitlines() if line.strip()][-_OUTPUT_LINES:]
    return [indent(one_line(line), " " * 13) for line in lines]


def _portable(path: Path, root: Path) -> str:
    """Spell a path so that it means the same in a colleague's clone."""
    for start, prefix in ((root, ""), (Path.home(), "~/")):
        if path.is_relative_to(start):
            return f"{prefix}{path.relative_to(start)}"
    return str(path)
