"""Ends a process tree, or removes a folder, if we die without having done so.

After SIGKILL none of our code runs. So a shell waits on a pipe whose other end only we hold. If
that pipe closes while the shell is still there, we have died, and it becomes `undertaker.py`.
A waiting shell costs a millisecond to start, and Python ten times that.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

_WAIT_THEN_RUN = 'while read -r line; do told=$line; done; exec "$@" $told'


@contextmanager
def lifeline(*task: str) -> Iterator[Callable[[int], None]]:
    """If we die during the block, the undertaker is given `task`. Gives a way to add a number."""
    undertaker = [sys.executable, "-E", "-S", "-B", str(Path(__file__).with_name("undertaker.py"))]
    # In a session of its own, it is spared by a signal to our process group.
    with subprocess.Popen(
        ["/bin/sh", "-c", _WAIT_THEN_RUN, "contenox-lifeline", *undertaker, *task],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    ) as shell:

        def tell(number: int) -> None:
            assert shell.stdin is not None
            with suppress(BrokenPipeError):
                os.write(shell.stdin.fileno(), b"%d\n" % number)

        try:
            yield tell
        finally:
            shell.kill()


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A private folder that is removed after the block, even if we are killed during it."""
    folder = TemporaryDirectory(prefix="contenox-", ignore_cleanup_errors=True)
    with lifeline("folder", folder.name), folder:
        yield Path(folder.name)
