"""Building blocks for writing your own ACP client. None of them consults a policy.

`Folders` confines a path, `read_text` and `write_text` serve the file calls on it, and `Terminals`
serves the five terminal methods.

This folder also holds what `agenthost` exports as `connect`, `Harness` and `ScriptedHarness`. To
read those, start with `connect.py`.
"""

from agenthost.errors import FileRefused, OutsideFolders
from agenthost.local.files import read_text, write_text
from agenthost.local.folders import Folders
from agenthost.local.terminals import Terminal, Terminals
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
