"""The `mockpeer` command. Each mode is imported only when chosen, to keep the start quick."""

import os
import signal
import sys
from pathlib import Path

from mockpeer import __version__
from mockpeer.errors import EXIT_BAD_SETTING, EXIT_BY_GRADE, BadSetting, complain
from mockpeer.variables import HELP, Settings, read_settings


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Other arguments are ignored, since mockpeer stands in for agents that are given some.
    if sys.argv[1:] in (["--help"], ["-h"], ["--version"]):
        print(f"mockpeer {__version__}" if sys.argv[1] == "--version" else HELP)
        return
    if sys.stderr is None:
        # The next file to be opened would otherwise take stderr's place.
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    try:
        settings = read_settings(os.environ)
        if settings.exit_code is not None:
            sys.exit(settings.exit_code)
        for name, stream in {"stdin": sys.stdin, "stdout": sys.stdout}.items():
            if stream is None:
                raise BadSetting(f"{name} is closed; have a client start mockpeer with pipes")
        import anyio

        sys.exit(anyio.run(_serve, settings))
    except BadSetting as error:
        complain(error)
        sys.exit(EXIT_BAD_SETTING)


async def _serve(settings: Settings) -> int:
    """Run the chosen mode, and return the exit code."""
    from libacp import stdio

    if settings.conform:
        from mockpeer.conform.grader import grade_client

        _begin_output(settings)
        report = await grade_client(stdio(), Path(settings.conform), strict=settings.strict)
        return EXIT_BY_GRADE[report.outcome]
    if settings.replay:
        from mockpeer.replay.player import serve_replay
        from mockpeer.replay.tape import load_tape

        tape = load_tape(settings.replay)
        _begin_output(settings)
        await serve_replay(tape)
    elif settings.script:
        from mockpeer.script.loader import load_script
        from mockpeer.script.server import serve_script

        script = load_script(settings.script)
        _begin_output(settings)
        await serve_script(script, settings)
    else:
        from mockpeer.default_agent import serve_default

        _begin_output(settings)
        await serve_default(stdio(), settings)
    return 0


def _begin_output(settings: Settings) -> None:
    """Call it once every file is read, since a bad setting must leave stdout empty."""
    if settings.malformed_output:
        print("mockpeer: this line is not JSON", flush=True)
