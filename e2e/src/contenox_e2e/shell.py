"""Runs real commands as a user at a shell would."""

import subprocess
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Argv = Sequence[str | Path]
Result = subprocess.CompletedProcess[str]
# A guard against hangs, not a measure of speed.
DEADLINE_SECONDS = 150


def expecting(code: int | None, done: Result) -> Result:
    """Assert a command's exit code, unless `code` is None."""
    problem = f"{done.args} exited {done.returncode}, not {code}\n{done.stdout}\n{done.stderr}"
    assert code in (None, done.returncode), problem
    return done


@dataclass
class Shell:
    """Runs commands in `workspace` with `env`, each behind `prefix`."""

    workspace: Path
    env: MutableMapping[str, str] = field(repr=False)  # A failure report must not show secrets.
    prefix: Argv = ()
    deadline_seconds: float = DEADLINE_SECONDS

    def popen(
        self, argv: Argv, *, env: Mapping[str, str] | None = None, **options: Any
    ) -> subprocess.Popen[str]:
        """Start a command with three text pipes. `env` adds to the shell's."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        settings: dict[str, Any] = {"cwd": self.workspace, **pipes, **options}
        return subprocess.Popen(
            [*self.prefix, *argv], env={**self.env, **(env or {})}, encoding="utf-8", **settings
        )

    @contextmanager
    def started(self, argv: Argv, **options: Any) -> Iterator[subprocess.Popen[str]]:
        """Like `popen`, but killed as the block ends, so a test that fails does not wait for it."""
        with self.popen(argv, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(
        self, argv: Argv, *, input: str | None = None, expect: int | None = 0, **options: Any
    ) -> Result:
        """Run a command to its end, and assert its exit code unless `expect` is None."""
        options.setdefault("stdin", subprocess.DEVNULL if input is None else subprocess.PIPE)
        with self.started(argv, **options) as process:
            stdout, stderr = process.communicate(input, self.deadline_seconds)
        done = subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)
        return expecting(expect, done)

    def contenox(self, *args: str | Path, **options: Any) -> Result:
        """Run `contenox ARGS`, with the options of `run`."""
        return self.run(["contenox", *args], **options)
