"""Runs a command through `main(argv)` in this process, which saves starting Python each time.

The command still has real file descriptors, and its agents are real processes. A test of signals,
of pipes or of the interpreter's start uses `Shell.contenox` instead.
"""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import pytest

from contenox_e2e.shell import Result, expecting
from contenoxcli.main import main


@dataclass(frozen=True)
class InProcess:
    """Called like `Shell.contenox`."""

    workspace: Path
    capfd: pytest.CaptureFixture[str]

    def __call__(
        self,
        *args: str | Path,
        input: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        expect: int | None = 0,
    ) -> Result:
        argv, own_stdin = list(map(str, args)), os.dup(0)
        with pytest.MonkeyPatch.context() as patch, TemporaryFile(buffering=0) as stdin:
            patch.chdir(cwd or self.workspace)
            for name, value in (env or {}).items():
                patch.setenv(name, value)
            os.pwrite(stdin.fileno(), (input or "").encode(), 0)
            os.dup2(stdin.fileno(), 0)
            self.capfd.readouterr()
            try:
                with pytest.raises(SystemExit) as ended:
                    main(argv)
            finally:
                os.dup2(own_stdin, 0)
                os.close(own_stdin)
        code = int(ended.value.code or 0)
        return expecting(expect, subprocess.CompletedProcess(argv, code, *self.capfd.readouterr()))
