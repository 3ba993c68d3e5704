"""Readers for files that people write: the settings of Zed, JetBrains and acpx, and configs."""

from agentregistry.importers._files import read_config
from agentregistry.importers._import import Outcome, import_agents
from agentregistry.importers._settings import usual_settings

__all__ = ["Outcome", "import_agents", "read_config", "usual_settings"]
