"""The only files of an isolated agent that reach the real folders: logins and conversations."""

import json
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import anyio

from agenthost.errors import FileRefused
from agenthost.launch.launch import Launch
from agenthost.launch.profiles.profile import expand
from agenthost.launch.sandbox.layers import Layers
from agenthost.local.files import open_under
from agenthost.patches.cache import key_of
from agentregistry import RegistryError
from agentregistry.toolkit import replacing

# A refresh token can be used only once, so the new one must be out before we could be killed.
LOGIN_SECONDS = 1.0
MAX_KEPT_BYTES = 256 * 1024**2
_TOKEN_FIELD = re.compile(r"(?i)(access|refresh|id)_?token|access|refresh|expires(_?at)?")
_UNREADABLE = (OSError, FileRefused, RegistryError, ValueError, RecursionError)
_MOST_LOOKED_AT = 2000
_SHARED_FOLDERS = {".config": 2, ".local": 3}

log = logging.getLogger("agenthost")


@dataclass(frozen=True)
class _Kept:
    layer: Path
    real: Path
    glob: str
    only_tokens: bool = False

    def save(self) -> None:
        """Copy out each file that is newer in the layer than the real one."""
        for file in self.layer.glob(self.glob):
            target = (self.real / file.relative_to(self.layer)).resolve()
            # The agent may have made it a symlink to a secret, or be half way through writing it.
            with suppress(*_UNREADABLE), open_under(None, file) as source:
                written = os.fstat(source.fileno()).st_mtime_ns
                if not target.exists() or target.stat().st_mtime_ns < written:
                    self._replace(target, source.read(MAX_KEPT_BYTES + 1), written)

    def _replace(self, target: Path, content: bytes, written: int) -> None:
        if len(content) > MAX_KEPT_BYTES:
            raise FileRefused(f"{target} is too large")
        value = json.loads(content) if target.suffix == ".json" else None
        if self.only_tokens:
            real = json.loads(target.read_bytes())
            content = json.dumps(with_tokens_of(value, real), indent=2).encode()
        with replacing(target) as draft:
            draft.write_bytes(content)
            os.utime(draft, ns=(written, written))


def with_tokens_of(new: object, old: object, name: str = "") -> object:
    """`old`, with the value that `new` has for each token in it. No entry is added."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: with_tokens_of(new.get(key), old[key], key) for key in old}
    is_token = _TOKEN_FIELD.fullmatch(name) and isinstance(new, str | int | float)
    return new if is_token else old


class KeptFiles:
    def __init__(self, agents: Sequence[Launch], layers: Path) -> None:
        self._logins: list[_Kept] = []
        self._conversations: list[_Kept] = []
        for agent in agents:
            if profile := agent.profile:
                for real in {path.resolve() for path in profile.state_paths(agent.env)}:
                    kept = partial(_Kept, layers.resolve() / key_of(real), real)
                    self._logins += map(kept, profile.logins)
                    self._logins += [kept(glob, only_tokens=True) for glob in profile.token_files]
                    self._conversations += map(kept, profile.conversations)

    def drop_old_logins(self) -> None:
        """A named session's layer may hold a token that has been replaced since."""
        for kept in self._logins:
            kept.save()
            for file in kept.layer.glob(kept.glob):
                with suppress(OSError):
                    if file.parent.resolve() == file.parent:
                        file.unlink()

    async def keep_saving_logins(self) -> None:
        while self._logins:
            await anyio.sleep(LOGIN_SECONDS)
            for kept in self._logins:
                kept.save()

    def save_all(self) -> None:
        for kept in (*self._logins, *self._conversations):
            kept.save()


def warn_of_thrown_away(launch: Launch, layers: Layers) -> None:
    """With no profile, we cannot tell an agent's login from anything else that it wrote."""
    assert launch.isolation is not None
    home, found = expand("~/", launch.env).resolve(), set()
    for file in islice(_written(layers), _MOST_LOOKED_AT):
        if file.is_relative_to(home) and not file.is_relative_to(launch.isolation.root):
            parts = file.relative_to(home).parts
            if parts[0] not in (".cache", ".npm"):
                found.add(home.joinpath(*parts[: _SHARED_FOLDERS.get(parts[0], 1)]))
    if places := sorted(map(str, found)):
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
                # A copy has its original's time, and a mount point is empty.
                with suppress(OSError):
                    mine = file.lstat()
                    if os.path.lexists(real) and real.lstat().st_mtime_ns == mine.st_mtime_ns:
                        continue
                    if mine.st_size and not file.is_symlink():
                        yield real
