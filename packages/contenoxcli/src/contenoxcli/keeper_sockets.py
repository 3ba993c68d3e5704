"""Where a keeper listens. Every `run` looks there first, so this loads next to nothing."""

import os
from hashlib import sha256


def keepers_folder() -> str:
    """In the state folder, which is private, and which sandboxes hide."""
    # As `agentregistry.state_folder`, which takes a quarter of a second to import.
    if not (state := os.environ.get("CONTENOX_HOME")):
        from platformdirs import user_data_dir

        state = user_data_dir("contenox", appauthor=False)
    return f"{os.path.abspath(os.path.expanduser(state))}/keepers"  # noqa: PTH100, PTH111


def socket_name(agent: str, session: str) -> str:
    return f"{digest(agent)}-{digest(session)}"


def digest(word: str) -> str:
    return sha256(os.fsencode(word)).hexdigest()[:16]
