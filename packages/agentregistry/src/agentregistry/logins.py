"""The login method that the user chose for each agent. The agent itself keeps the credentials."""

import json
from contextlib import suppress
from pathlib import Path

from agentregistry.folders import writing_in

FILE_NAME = "logins-v1.json"


def read_logins(folder: Path) -> dict[str, str]:
    """Method ids by agent id. A file that cannot be read only costs the user another login."""
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        return {
            id: str(method) for id, method in json.loads((folder / FILE_NAME).read_bytes()).items()
        }
    return {}


def write_logins(folder: Path, logins: dict[str, str]) -> None:
    with writing_in(folder):
        draft = folder / f"{FILE_NAME}.partial"
        draft.write_text(json.dumps(logins))
        draft.replace(folder / FILE_NAME)
