"""Runs `cargo test` so that it names every test, and notes the source file of each test binary."""

import os
import re
import subprocess
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from agenthost.checks.runners.relays.relay import Relay
else:
    from relay import Relay

_QUIET = ("-q", "--quiet")
_TAKES_A_VALUE = ("--color", "--config", "-C", "-Z")
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_RUNNING = re.compile(rb" +Running (?:(?:unittests )?(.+?) \((.+)\)|`(\S+-[\da-f]{16})\b.*`)\n")


def with_source(workspace: Path, line: bytes) -> bytes:
    """Replace the line that announces a binary by `Running` and the path of its source.

    cargo says only `tests/api.rs`, which several packages of a workspace may have. The first line
    of the binary's dependency file has the path from the workspace's root.
    """
    if b"Running" not in line[:40] or not (running := _RUNNING.fullmatch(_COLOUR.sub(b"", line))):
        return line
    binary = Path(os.fsdecode(running[2] or running[3]))
    source = running[1] or os.fsencode(binary.name.rpartition("-")[0])
    with suppress(OSError, IndexError):
        if (dependencies := Path(f"{binary}.d")).is_file():
            with dependencies.open("rb") as file:
                sources = file.readline(64 * 1024).split(b": ", 1)[1]
            source = re.split(rb"(?<!\\)\s", sources)[0].replace(b"\\ ", b" ")
    return b"\0Running " + os.fsencode(workspace / os.fsdecode(source)) + b"\n"


def _workspace(cargo: str, args: list[str]) -> Path:
    words = [word for arg in args for word in arg.split("=", 1)]
    manifest = [word for pair in pairwise(words) if pair[0] == "--manifest-path" for word in pair]
    toolchain = [arg for arg in args[:1] if arg.startswith("+")]
    locate = ["locate-project", "--workspace", "--message-format", "plain", *manifest]
    found = subprocess.run([cargo, *toolchain, *locate], capture_output=True, check=False).stdout
    return Path(os.fsdecode(found.rstrip(b"\n"))).parent if found else Path.cwd()


def main() -> None:
    relay = Relay()
    words = (
        arg
        for before, arg in pairwise(["", *relay.args])
        if not arg.startswith(("-", "+")) and before not in _TAKES_A_VALUE
    )
    if next(words, "") not in ("test", "t"):
        relay.step_aside()
    # Told to be quiet, the tests print a dot each in place of their names.
    args = [arg for arg in relay.args if arg not in _QUIET]
    os.environ["CARGO_TERM_QUIET"] = "false"
    relay.hide_shims()
    workspace = _workspace(relay.program, args)
    facts = {"folder": str(workspace), "bails": "--no-fail-fast" not in args}
    relay.run(args, facts, recorded=partial(with_source, workspace))


if __name__ == "__main__":
    main()
