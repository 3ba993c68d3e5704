"""The entry point: global options, and the one place where errors become exit codes."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated

import typer

from agentregistry import RegistryError
from contenoxcli.commands.table import COMMANDS, with_commands
from contenoxcli.errors import EXIT_CODES, CommandError
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.logs import showing_logs
from contenoxcli.terminal.text import discard, note, say

app = typer.Typer(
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
    """Declare a coding agent that speaks the Agent Client Protocol once, then drive it.

    \b
    Examples:
      contenox agent add self --check -- contenox acp
      contenox agent add claude-acp --name claude
      git diff | contenox run claude "review this"
    """


def _prepare_output() -> None:
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        if getattr(sys, name) is None:  # The shell closed it, as in `2>&-`.
            discard(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w"))
        if isinstance(stream := getattr(sys, name), TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def main(argv: Sequence[str] | None = None) -> None:
    """Run one command, by default this process's own, and exit with its code."""
    if argv is None:
        argv = sys.argv[1:]
        # Python would end by collecting every class and schema, which is a tenth of a short run.
        atexit.register(gc.freeze)
    _prepare_output()
    command = with_commands(typer.main.get_command(app), COMMANDS)
    try:
        with showing_logs():
            command(list(argv), prog_name="contenox", obj=argv)
    except (CommandError, RegistryError) as error:
        kind = error.kind if isinstance(error, CommandError) else "usage"
        if kind != "output_closed":
            note(f"error: {advised(error, error.hint)}")
        sys.exit(EXIT_CODES[kind])
    except BrokenPipeError:
        discard(sys.stdout.fileno())
        sys.exit(EXIT_CODES["output_closed"])
