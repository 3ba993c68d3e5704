"""Where keepers listen. Every `run` looks there first, so this module imports very little."""

import os
from hashlib import sha256


def keepers_folder() -> str:
    """The sockets are in the state folder, since that is private and hidden from sandboxes."""
    # This repeats `agentregistry.state_folder`, since importing that would slow every hand-over.
    if not (state := os.environ.get("CONTENOX_HOME")):
        from platformdirs import user_data_dir

        state = user_data_dir("contenox", appauthor=False)
    return f"{os.path.abspath(os.path.expanduser(state))}/keepers"  # noqa: PTH100, PTH111


def socket_name(agent: str, session: str) -> str:
    return f"{digest(agent)}-{digest(session)}"


def digest(word: str) -> str:
    return sha256(os.fsencode(word)).hexdigest()[:16]
