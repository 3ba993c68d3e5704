"""The process: a chain on stdio until the input ends or a signal comes, then nothing left."""

import signal

import anyio

import libacp
from agentregistry import state_folder
from contenoxcli.chains.acp.agent import ChainAgent
from contenoxcli.chains.spec import Chain
from contenoxcli.chains.store import SessionStore


async def serve_chain(chain: Chain, auto: bool) -> int:
    """Returns the exit code."""
    store = SessionStore(state_folder() / "chain-sessions", chain.id)
    code = 0
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with libacp.background_tasks() as tasks:

            async def stop_at_a_signal() -> None:
                nonlocal code
                code = 128 + await anext(signals)
                tasks.cancel_scope.cancel()

            tasks.start_soon(stop_at_a_signal)
            await libacp.serve(
                libacp.stdio(), lambda client: ChainAgent(chain, auto, client, store, tasks)
            )
    return code
