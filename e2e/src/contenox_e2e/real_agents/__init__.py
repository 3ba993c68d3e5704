"""Sixteen real agents, run offline against the scripted model server."""

from .agent import RealAgent
from .agents import REAL_AGENTS
from .world import World, open_world

__all__ = ["REAL_AGENTS", "RealAgent", "World", "open_world"]
