"""The `mockpeer` command. Each mode is imported only when chosen, to keep the start quick."""

import os
import signal
import sys
from pathlib import Path

from mockpeer.errors import EXIT_BAD_SETTING, BadSetting, complain
from mockpeer.variables import Settings, read_settings


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        settings = read_settings(os.environ)
        if settings.exit_code is not None:
            sys.exit(settings.exit_code)
        import anyio

        anyio.run(_serve, settings)
    except BadSetting as error:
        complain(error)
        sys.exit(EXIT_BAD_SETTING)


async def _serve(settings: Settings) -> None:
    from libacp import stdio

    if settings.conform:
        from mockpeer.conform.grader import grade_client

        _begin_output(settings)
        await grade_client(stdio(), Path(settings.conform))
    elif settings.replay:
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


def _begin_output(settings: Settings) -> None:
    """Call it once every file is read, since a bad setting must leave stdout empty."""
    if settings.malformed_output:
        print("mockpeer: this line is not JSON", flush=True)
