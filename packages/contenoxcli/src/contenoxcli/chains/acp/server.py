"""Serves a chain on stdio until the input ends or it is cancelled, then closes its sessions."""

import os
from functools import partial

import libacp
from agentregistry import state_folder
from contenoxcli.chains.acp.agent import ChainAgent
from contenoxcli.chains.acp.session import Advise, Service
from contenoxcli.chains.spec import Chain
from contenoxcli.chains.store import SessionStore
from libacp.toolkit import checked_stdio

DEPTH_VARIABLE = "CONTENOX_CHAIN_DEPTH"


async def serve_chain(chain: Chain, auto: bool, limits: libacp.Limits, advise: Advise) -> None:
    store = SessionStore(state_folder() / "chain-sessions", chain.id)
    async with libacp.background_tasks() as tasks:
        service = Service(chain, auto, _descend(), store, tasks, advise)
        with checked_stdio() as stream:
            await libacp.serve(stream, partial(ChainAgent, service), limits=limits)
            await service.close()


def _descend() -> int:
    """Return how many chains delegated down to this one, and set one more for its children."""
    given = os.environ.get(DEPTH_VARIABLE, "")
    depth = int(given) if given.isdecimal() else 0
    os.environ[DEPTH_VARIABLE] = str(depth + 1)
    return depth
