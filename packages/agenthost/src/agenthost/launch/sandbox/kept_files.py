"""Copies an isolated agent's logins and stored conversations out to its real state folders.

Everything else that it writes there stays in a layer. But without these files the user would be
logged out once the agent renews a token, and could not continue the session.
"""

import json
import logging
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

import anyio

from agenthost.errors import FileRefused
from agenthost.launch.launch import Launch
from agenthost.launch.profiles.profile import expand
from agenthost.launch.sandbox.layers import Layers, make_mount_point
from agenthost.local.files import open_under
from agenthost.patches.cache import key_of
from agentregistry import RegistryError
from agentregistry.toolkit import replacing

# How often logins are saved. A refresh token works only once, so its successor must be saved soon,
# in case we are killed.
LOGIN_SECONDS = 1.0
MAX_KEPT_BYTES = 256 * 1024**2
_TOKEN_FIELD = re.compile(r"(?i)(access|refresh|id)_?token|access|refresh|expires(_?at)?")
_UNREADABLE = (OSError, FileRefused, RegistryError, ValueError, RecursionError)
_MOST_LOOKED_AT = 2000
_SHARED_FOLDERS = {".config": 2, ".local": 3}

log = logging.getLogger("agenthost")


@dataclass(frozen=True)
class _Kept:
    """The files that match one glob of a profile, in a state folder's layer and in the real one."""

    layer: Path
    real: Path
    glob: str
    sort: Literal["login", "tokens", "conversation"]

    def save(self, since: int) -> None:
        """Copy out each file that was written after `since`, and is newer than the real one."""
        for file in self.layer.glob(self.glob):
            target = (self.real / file.relative_to(self.layer)).resolve()
            # The agent may have made it a symlink to a secret, or be half way through writing it.
            with suppress(*_UNREADABLE), open_under(None, file) as source:
                written = os.fstat(source.fileno()).st_mtime_ns
                if written > (max(since, target.stat().st_mtime_ns) if target.exists() else since):
                    self._replace(target, source.read(MAX_KEPT_BYTES + 1), written)

    def refresh(self) -> None:
        """Reset the layer to the real files. A named session's layer may hold an expired token."""
        for file in self.layer.glob(self.glob):
            with suppress(OSError):
                if file.parent.resolve() == file.parent:
                    file.unlink()
        # If the real file is a symlink, a write would follow it into another layer, where `save`
        # does not look. Put a plain copy in its place.
        for link in filter(Path.is_symlink, self.real.glob(self.glob)):
            with suppress(OSError):
                if make_mount_point(self.layer, name := link.relative_to(self.real), is_dir=False):
                    shutil.copy2(link, self.layer / name)

    def _replace(self, target: Path, content: bytes, written: int) -> None:
        if len(content) > MAX_KEPT_BYTES:
            return
        value = json.loads(content) if target.suffix == ".json" else None
        if self.sort == "tokens":
            real = json.loads(target.read_bytes())
            content = json.dumps(with_tokens_of(value, real), indent=2).encode()
        # The agent may append to a stored conversation, but must not rewrite the user's others.
        elif (
            self.sort == "conversation"
            and target.exists()
            and not content.startswith(target.read_bytes())
        ):
            return
        with replacing(target) as draft:
            draft.write_bytes(content)
            os.utime(draft, ns=(written, written))


def with_tokens_of(new: object, old: object, name: str = "") -> object:
    """Return the JSON value `old` with its token fields taken from `new`, and nothing added.

    Such a file can also name a command, which the agent would later run outside the sandbox.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: with_tokens_of(new.get(key), old[key], key) for key in old}
    is_token = _TOKEN_FIELD.fullmatch(name) and isinstance(new, str | int | float)
    return new if is_token else old


class KeptFiles:
    """Saves the logins and stored conversations that the profiles of `agents` name."""

    def __init__(self, agents: Sequence[Launch], layers: Path) -> None:
        # A file system's clock may be a few milliseconds behind ours.
        self._began = time.time_ns() - 50_000_000
        self._logins: list[_Kept] = []
        self._conversations: list[_Kept] = []
        for agent in agents:
            if profile := agent.profile:
                for real in {path.resolve() for path in profile.state_paths(agent.env)}:
                    kept = partial(_Kept, layers.resolve() / key_of(real), real)
                    self._logins += [kept(glob, "login") for glob in profile.logins]
                    self._logins += [kept(glob, "tokens") for glob in profile.token_files]
                    self._conversations += [kept(g, "conversation") for g in profile.conversations]

    def refresh_logins(self) -> None:
        for kept in self._logins:
            kept.refresh()

    async def keep_saving_logins(self) -> None:
        while self._logins:
            await anyio.sleep(LOGIN_SECONDS)
            for kept in self._logins:
                kept.save(self._began)

    def save_all(self) -> None:
        for kept in (*self._logins, *self._conversations):
            kept.save(self._began)


def warn_of_thrown_away(launch: Launch, layers: Layers, hidden: Sequence[Path]) -> None:
    """Warn about what an agent without a profile wrote in its home folder, which is discarded.

    We cannot tell which of those files is its login.
    """
    assert launch.isolation is not None
    home, found = expand("~/", launch.env).resolve(), set()
    for file in islice(_written(layers), _MOST_LOOKED_AT):
        if file.is_relative_to(home) and not file.is_relative_to(launch.isolation.root):
            parts = file.relative_to(home).parts
            if parts[0] not in (".cache", ".npm"):
                found.add(home.joinpath(*parts[: _SHARED_FOLDERS.get(parts[0], 1)]))
    # Leave out hidden folders: the hint to make them writable would also expose them.
    if places := sorted(map(str, found.difference(hidden))):
        log.warning(
            "what %s wrote in %.500s is not kept; if it renewed its login there, that is lost",
            *(launch.agent.name, ", ".join(places)),
            extra={"hint": ("sandbox_write",)},
        )


def _written(layers: Layers) -> Iterator[Path]:
    for place, layer in layers.over.items():
        for folder, _, names in os.walk(layer):
            for file in (Path(folder, name) for name in names):
                real = place / file.relative_to(layer)
                # Skip what we put there: a copy has its original's time, and a mount point is
                # empty.
                with suppress(OSError):
                    mine = file.lstat()
                    if os.path.lexists(real) and real.lstat().st_mtime_ns == mine.st_mtime_ns:
                        continue
                    if mine.st_size and not file.is_symlink():
                        yield real
