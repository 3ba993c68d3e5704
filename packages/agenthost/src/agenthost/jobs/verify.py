"""Running the command that must pass on the agent's work."""

import signal
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.launch.launch import Launch
from agenthost.launch.terminals import AgentTerminals
from agenthost.state.changes import Verification
from libacp import RpcError, background_tasks

OUTPUT_CHARACTERS = 8000
# Keep more output than is reported, so that it is masked before it is cut. Half of a secret would
# not be recognized.
_KEPT_BYTES = 64 * 1024


async def verify(
    command: str, launch: Launch, cwd: Path, attempt: int, on_blocked: Callable[[str], None]
) -> Verification:
    """Run the verification command, and return its outcome.

    It runs code that the agent wrote, so if the agent is sandboxed, it gets a similar sandbox.
    """
    async with AsyncExitStack() as stack:
        enclosure = None
        if launch.sandbox:
            from agenthost.launch.sandbox.enclosure import enclose_nothing

            enclosure = await stack.enter_async_context(enclose_nothing(launch))
            enclosure.on_blocked = on_blocked
        tasks = await stack.enter_async_context(background_tasks())
        terminals = AgentTerminals(tasks, launch.inherited_env, enclosure)
        try:
            terminal = terminals.get(await terminals.start(command, cwd, {}, _KEPT_BYTES))
        except RpcError as error:
            raise BadRequest(launch.secrets.mask(f"cannot verify: {error.message}")) from None
        ended = await terminal.wait()
        await terminals.release_all()
    # Report death by a signal as a shell does: 128 plus the signal's number.
    code = ended.exit_code if not ended.signal else 128 + getattr(signal, ended.signal, 0)
    output = launch.secrets.mask(terminal.output().output)[-OUTPUT_CHARACTERS:]
    return Verification(launch.secrets.mask(command), code or 0, output, attempt)


def report_of(verification: Verification) -> str:
    """What the agent is told of a failure."""
    return (
        "Your work does not pass its check yet. This command exited with status "
        f"{verification.exit_code}:\n\n{verification.command}\n\n"
        f"The end of its output:\n\n{verification.output.rstrip() or '(none)'}\n\n"
        "Find the cause, and fix it."
    )
