"""Agents and commands as processes. None outlives its `async with`, and nor do its children."""

from libacp.acpexec.agent_process import AgentProcess, ProcessGone, spawn
from libacp.acpexec.tree import ProcessTree, SpawnFailed, supervise
from libacp.exports import claim_exports

__all__ = [
    "AgentProcess",
    "ProcessGone",
    "ProcessTree",
    "SpawnFailed",
    "spawn",
    "supervise",
]
claim_exports(__name__)
