"""The processes that a script starts, and leaves for the client to clean up."""

from subprocess import DEVNULL, PIPE, Popen

import anyio.to_thread

from mockpeer.script import steps as st

# The shell exits at once, which orphans the command, and tells its process id on stderr.
_ORPHAN = ["/bin/sh", "-c", '"$@" 2>/dev/null & echo $! >&2', "sh"]


async def spawn(step: st.Spawn, command: list[str], output_fd: int | None) -> int:
    """Start a child and return its process id."""
    stderr = None if step.hold_pipes or step.wait else DEVNULL
    # anyio's processes are killed when they are collected, and these must live on.
    child = Popen(  # noqa: ASYNC220
        [*_ORPHAN, *command] if step.orphan else command,
        stdin=DEVNULL,
        stdout=output_fd if step.hold_pipes and output_fd is not None else DEVNULL,
        stderr=PIPE if step.orphan else stderr,
        start_new_session=step.new_session,
    )
    if not step.orphan and not step.wait:
        return child.pid
    _, told = await anyio.to_thread.run_sync(child.communicate)
    return int(told) if step.orphan else child.pid
