"""From a declaration to a live byte stream: the command, its profile and its sandbox."""

from agenthost.launch.launcher import Launcher, open_agent

__all__ = ["Launcher", "open_agent"]
