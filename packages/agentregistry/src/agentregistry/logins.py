"""The login method that the user chose for each agent. The agent itself keeps the credentials."""

import json
from contextlib import suppress
from pathlib import Path

from agentregistry.folders import write_json

FILE_NAME = "logins-v1.json"


def read_logins(folder: Path) -> dict[str, str]:
    """Method ids by agent id. A file that cannot be read only costs the user another login."""
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        return {
            id: str(method) for id, method in json.loads((folder / FILE_NAME).read_bytes()).items()
        }
    return {}


def write_logins(folder: Path, logins: dict[str, str]) -> None:
    write_json(folder / FILE_NAME, logins)
