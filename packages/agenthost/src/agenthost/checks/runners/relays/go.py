"""Runs `go test` with `-v`, which names every test, and takes that out of what the user sees."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from agenthost.checks.runners.relays.relay import Relay
else:
    from relay import Relay

_TURN = re.compile(rb"=== (?:RUN|PAUSE|CONT|NAME) +(\S*)\n")
_RESULT = re.compile(rb"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)\n")
_RUNS_NO_TEST = {"c", "h", "help", "list", "n"}


class Terse:
    """Turns verbose output back into the usual: a test's log appears only if the test fails."""

    def __init__(self, *, lists_packages: bool) -> None:
        self._lists_packages = lists_packages
        self._logs: dict[bytes, list[bytes]] = {}
        self._current: bytes | None = None

    def __call__(self, line: bytes) -> bytes:
        if turn := _TURN.fullmatch(line):
            self._current = turn[1]
            return b""
        if result := _RESULT.search(line):
            log, self._current = self._logs.pop(result[2], []), None
            if result[1] == b"FAIL":
                return b"".join([line, *(b"    " * result[2].count(b"/") + each for each in log)])
            return line[: result.start()].lstrip(b" ")
        if self._current and line.startswith(b"    "):
            self._logs.setdefault(self._current, []).append(line)
            return b""
        if line.startswith((b"panic: ", b"FAIL\t")) or not line:
            # These tests will never end, and their logs may say why.
            logs, self._logs, self._current = self._logs, {}, None
            return b"".join(each for log in logs.values() for each in log) + line
        return b"" if line == b"PASS\n" and self._lists_packages else line


def main() -> None:
    relay = Relay()
    args, folder = relay.args, Path.cwd()
    # `-C` must come first, either before the subcommand or after it.
    at = next((i for i, arg in enumerate(args[:2]) if re.match("--?C(=|$)", arg)), None)
    rest = list(args)
    if at is not None and at + 1 < len(args):
        folder /= rest.pop(at).partition("=")[2] or rest.pop(at)
    options = rest[: rest.index("-args")] if "-args" in rest else rest
    flags = {arg.lstrip("-").removeprefix("test.") for arg in options if arg.startswith("-")}
    names = {flag.partition("=")[0] for flag in flags}
    if rest[:1] != ["test"] or names & _RUNS_NO_TEST or "v=false" in flags:
        relay.step_aside()
    flags |= {flag.lstrip("-") for flag in os.environ.get("GOFLAGS", "").split()}
    facts = {"folder": str(folder), "bails": bool(flags & {"failfast", "failfast=true"})}
    if flags & {"v", "v=true", "json", "json=true"}:
        relay.run(args, facts)
    after = len(args) - len(rest) + 1
    terse = Terse(lists_packages=any(arg.startswith(".") or "..." in arg for arg in options))
    relay.run([*args[:after], "-v", *args[after:]], facts, shown=terse)


if __name__ == "__main__":
    main()
