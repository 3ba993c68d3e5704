"""Runs ctest, or a build tool whose `test` target starts ctest by its full path."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from agenthost.checks.runners.relays.relay import Relay
else:
    from relay import Relay

_QUIET = ("-Q", "--quiet")
_TARGETS = {"test", "check"}


def main() -> None:
    relay = Relay()
    program = Path(relay.program).name
    if program == "ctest":
        args = [arg for arg in relay.args if arg not in _QUIET]
        relay.run(args, {}, shown=bytes if args == relay.args else lambda _: b"")
    if program == "cmake":
        # CMake keeps the path of each program that it finds, and ours will not outlast the check.
        relay.hide_shims()
    if not _TARGETS.isdisjoint(relay.args):
        relay.run(relay.args, {}, is_runner=False)
    relay.step_aside()


if __name__ == "__main__":
    main()
