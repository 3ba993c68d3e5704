"""Agents and commands as processes. None outlives its `async with`, and nor do its children."""

from libacp.acpexec.agent_process import AgentProcess, ProcessGone, spawn
from libacp.acpexec.tree import ProcessTree, SpawnFailed, describe_exit, supervise

__all__ = [
    "AgentProcess",
    "ProcessGone",
    "ProcessTree",
    "SpawnFailed",
    "describe_exit",
    "spawn",
    "supervise",
]
