"""Readers for files that people write: the settings of Zed, JetBrains and acpx, and configs."""

from agentregistry.exports import claim_exports
from agentregistry.importers.editors import usual_settings
from agentregistry.importers.files import read_config
from agentregistry.importers.importing import Outcome, import_agents

__all__ = ["Outcome", "import_agents", "read_config", "usual_settings"]
claim_exports(__name__)
