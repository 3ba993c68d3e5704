"""Copies an isolated agent's stored conversations out to its real state folders.

Without these files the user could not continue the session. Everything else that the agent writes
there stays in a layer, except for its login (see `logins.py`).
"""

import json
import logging
import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from agenthost.errors import FileRefused
from agenthost.launch.launch import Launch
from agenthost.launch.needs import guessed_state
from agenthost.local.files import open_under
from agenthost.patches.cache import key_of
from agenthost.sandbox.copying import walk
from agenthost.sandbox.layers import Layers
from agentregistry import RegistryError
from agentregistry.toolkit import replacing

MAX_FILE_BYTES = 256 * 1024**2
_UNREADABLE = (OSError, FileRefused, RegistryError, ValueError, RecursionError)
_MOST_LOOKED_AT = 2000

log = logging.getLogger("agenthost")


class WriteBack:
    """Saves the stored conversations that the profiles of `agents` name."""

    def __init__(self, agents: Sequence[Launch], layers: Path) -> None:
        # A file system's clock may be a few milliseconds behind ours.
        self._began = time.time_ns() - 50_000_000
        self._layers = layers.resolve()
        self._globs = {
            (folder.resolve(), glob)
            for agent in agents
            if agent.profile
            for folder in agent.profile.state_paths(agent.env)
            for glob in agent.profile.conversations
        }

    def save(self) -> None:
        """Copy out each file that was written during the job, and is newer than the real one."""
        for real, glob in self._globs:
            layer = self._layers / key_of(real)
            for file in layer.glob(glob):
                # The agent may have made it a symlink to a secret, or left it half written.
                with suppress(*_UNREADABLE):
                    self._save_file(file, (real / file.relative_to(layer)).resolve())

    def _save_file(self, file: Path, target: Path) -> None:
        with open_under(None, file) as source:
            written = os.fstat(source.fileno()).st_mtime_ns
            if written <= max(self._began, target.stat().st_mtime_ns if target.exists() else 0):
                return
            content = source.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            return
        if target.suffix == ".json":
            json.loads(content)
        # The agent may append to a stored conversation, but must not rewrite the user's others.
        if not target.exists() or content.startswith(target.read_bytes()):
            with replacing(target) as draft:
                draft.write_bytes(content)
                os.utime(draft, ns=(written, written))


def warn_of_thrown_away(launch: Launch, layers: Layers) -> None:
    """Warn if an agent without a profile changed a file in its own folder, which is discarded.

    We cannot tell which of those files is its login.
    """
    folders = {folder.resolve() for folder in guessed_state(launch)} & layers.over.keys()
    if changed := sorted(str(each) for each in folders if _was_changed(each, layers.over[each])):
        log.warning(
            "what %s changed in %.500s is not kept; if it renewed its login there, that is lost",
            *(launch.agent.name, ", ".join(changed)),
            extra={"hint": ("sandbox_write",)},
        )


def _was_changed(real: Path, layer: Path) -> bool:
    for file, status in islice(walk(layer), _MOST_LOOKED_AT):
        with suppress(OSError):
            original = (real / file.relative_to(layer)).lstat()
            if stat.S_ISREG(status.st_mode) and original.st_mtime_ns != status.st_mtime_ns:
                return True
    return False
