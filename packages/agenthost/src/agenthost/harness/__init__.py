"""The parts of `agenthost.Harness`, for a client of one's own. None of them consults a policy.

`Folders` confines a path, `read_text` and `write_text` serve the file calls on it, and `Terminals`
serves the five terminal methods.
"""

from agenthost.errors import FileRefused, OutsideFolders
from agenthost.harness.files import Folders, read_text, write_text
from agenthost.harness.terminals import Terminal, Terminals
from libacp.toolkit import claim_exports

__all__ = [
    "FileRefused",
    "Folders",
    "OutsideFolders",
    "Terminal",
    "Terminals",
    "read_text",
    "write_text",
]
claim_exports(__name__)
