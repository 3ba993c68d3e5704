"""Ends a process tree, or removes a folder, if we die without having done so.

After SIGKILL none of our code runs. So a shell waits on a pipe whose other end only we hold. If
that pipe closes while the shell is still there, we have died, and it becomes `undertaker.py`.
A waiting shell costs a millisecond to start, and Python ten times that.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from libacp.acpexec import descendants

_WAIT_THEN_RUN = 'while read -r line; do told=$line; done; exec "$@" $told'


class Lifeline:
    def __init__(self, shell: "subprocess.Popen[bytes]") -> None:
        assert shell.stdin is not None
        self._shell, self._pipe = shell, shell.stdin

    def tell(self, number: int) -> None:
        """Add a number to the undertaker's task."""
        with suppress(BrokenPipeError):
            os.write(self._pipe.fileno(), b"%d\n" % number)

    def cut(self) -> None:
        """Have the task done now, as if we had died."""
        self._pipe.close()
        self._shell.wait()


@contextmanager
def lifeline(*task: str) -> Iterator[Lifeline]:
    """If we die during the block, the undertaker is given `task`."""
    # Without /proc it needs psutil, and so the installed packages, which -S leaves out.
    python = [sys.executable, "-EBS" if descendants.HAS_PROC else "-EB"]
    undertaker = [*python, str(Path(__file__).with_name("undertaker.py"))]
    # In a session of its own, it is spared by a signal to our process group.
    with subprocess.Popen(
        ["/bin/sh", "-c", _WAIT_THEN_RUN, "contenox-lifeline", *undertaker, *task],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={**os.environ, descendants.SPARED: "1"},
        start_new_session=True,
    ) as shell:
        try:
            yield Lifeline(shell)
        finally:
            shell.kill()


@contextmanager
def tied_environment(env: Mapping[str, str], *, may_stay: bool = False) -> Iterator[dict[str, str]]:
    """For a process that `start_tree` cannot start, because a library does or it needs a terminal.

    Whatever is started with this environment is killed when the block ends, or when we die. With
    `may_stay`, a block that ends without an error leaves it running.
    """
    marked, token = descendants.mark(env)
    with lifeline("tree", token) as line:
        try:
            yield marked
        except BaseException:
            line.cut()
            raise
        if not may_stay:
            line.cut()


@contextmanager
def temporary_folder(prefix: str = "contenox-", parent: Path | None = None) -> Iterator[Path]:
    """A private folder that is removed after the block, even if we are killed during it."""
    # The lifeline comes first, so that there is no moment in which the folder has none.
    parent, prefix = Path(parent or gettempdir()).absolute(), prefix + os.urandom(5).hex()
    with (
        lifeline("starting-with", str(parent / prefix)),
        TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as folder,
    ):
        yield Path(folder)
