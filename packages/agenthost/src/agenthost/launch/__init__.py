"""From a declaration to a live byte stream: the command, its profile and its sandbox."""

from agenthost.launch.launcher import Launcher as Launcher
from agenthost.launch.launcher import open_agent as open_agent
