"""The process: a chain on stdio until the input ends or a signal comes, then nothing left."""

import os
import signal
from functools import partial

import anyio

import libacp
from agentregistry import state_folder
from contenoxcli.chains.acp.agent import ChainAgent
from contenoxcli.chains.acp.session import Service
from contenoxcli.chains.spec import Chain
from contenoxcli.chains.store import SessionStore
from contenoxcli.limits import connection_limits

DEPTH_VARIABLE = "CONTENOX_CHAIN_DEPTH"


async def serve_chain(chain: Chain, auto: bool) -> int:
    """Returns the exit code."""
    store = SessionStore(state_folder() / "chain-sessions", chain.id)
    limits = connection_limits()
    code = 0
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with libacp.background_tasks() as tasks:

            async def stop_at_a_signal() -> None:
                nonlocal code
                code = 128 + await anext(signals)
                tasks.cancel_scope.cancel()

            tasks.start_soon(stop_at_a_signal)
            service = Service(chain, auto, _descend(), store, tasks)
            await libacp.serve(libacp.stdio(), partial(ChainAgent, service), limits=limits)
            await service.close()
    return code


def _descend() -> int:
    """How many chains are above this one. Whatever it starts is told of one more."""
    given = os.environ.get(DEPTH_VARIABLE, "")
    depth = int(given) if given.isdecimal() else 0
    os.environ[DEPTH_VARIABLE] = str(depth + 1)
    return depth
