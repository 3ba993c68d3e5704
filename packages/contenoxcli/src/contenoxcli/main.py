"""The entry point: global options, and the one place where errors become exit codes."""

import os
import sys
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated

import typer

from agentregistry import RegistryError
from contenoxcli.commands.grouped_help import MainHelp
from contenoxcli.commands.table import COMMANDS, with_commands
from contenoxcli.errors import EXIT_CODES, GIVEN_UP, CommandError
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.logs import showing_logs
from contenoxcli.terminal.machine import trouble_in
from contenoxcli.terminal.stderr import STDERR
from contenoxcli.terminal.text import discard, note, say

app = typer.Typer(
    cls=MainHelp,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"contenox {version('contenox-cli')}")
        raise typer.Exit


@app.callback()
def contenox(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Give a task to a coding agent, and get back a patch with a verdict from your tests.

    It works with any agent that speaks ACP, the Agent Client Protocol.

    \b
    Examples:
      contenox agent add claude-acp --name claude
      contenox init
      contenox do "fix the failing test"
      contenox job commit last
    """


def _prepare_streams() -> None:
    if sys.stdin is None:  # The shell closed it, as in `<&-`. The next file would take its place.
        sys.stdin = open(os.devnull)  # noqa: PTH123, SIM115
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        if getattr(sys, name) is None:  # The shell closed it, as in `2>&-`.
            discard(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w"))
        if isinstance(stream := getattr(sys, name), TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def main(argv: Sequence[str] | None = None) -> None:
    """Run one command, by default this process's own, and exit with its code."""
    _prepare_streams()
    code = _run(sys.argv[1:] if argv is None else argv)
    try:
        STDERR.finish(hurry=code >= GIVEN_UP)
    except KeyboardInterrupt:
        code = EXIT_CODES["interrupted"]
    sys.exit(code)


def _run(argv: Sequence[str]) -> int:
    try:
        command = with_commands(typer.main.get_command(app), COMMANDS)
        with showing_logs():
            command(list(argv), prog_name="contenox", obj=argv)
    except SystemExit as ended:
        return int(ended.code or 0)
    except BrokenPipeError:
        discard(sys.stdout.fileno())
        return EXIT_CODES["output_closed"]
    except (CommandError, RegistryError) as error:
        kind = error.kind if isinstance(error, CommandError) else "usage"
        return _report(kind, advised(error, error.hint))
    except Exception as error:
        if (trouble := trouble_in(error)) is None:
            STDERR.finish(hurry=True)
            raise
        return _report("usage", trouble)
    return 0


def _report(kind: str, message: str) -> int:
    if kind != "output_closed":
        note(f"error: {message}")
    # Output that a full disk refused is still buffered, and Python would report it again at exit.
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            discard(stream.fileno())
    return EXIT_CODES[kind]
