"""What one agent may write and read in the sandbox."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agenthost.errors import SandboxError
from agenthost.launch.sandbox import Jail
from agentregistry import state_folder


@dataclass(frozen=True)
class Confinement:
    folders: Sequence[Path]
    """The folders that sessions may use."""
    folders_writable: bool
    writable: Sequence[Path]
    """What the user opened for writing."""
    protected: Sequence[Path]

    @contextmanager
    def jail(
        self, program: Path, state_folders: Sequence[str], env: Mapping[str, str]
    ) -> Iterator[Jail]:
        for path in self.writable:
            if not path.exists():
                raise SandboxError(f"cannot make {path} writable in the sandbox: it does not exist")
        state = [_expand(folder, env) for folder in state_folders]
        for folder in state:
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="contenox-", ignore_cleanup_errors=True) as temp:
            yield Jail(
                writable=[*state, *self.writable, *(self.folders if self.folders_writable else ())],
                readable=[*self.folders, program.parent, program.resolve().parent],
                protected=self.protected,
                hidden=[state_folder()],
                temp=Path(temp),
            )


def _expand(folder: str, env: Mapping[str, str]) -> Path:
    """`~` is the agent's home, which its `env` may have moved."""
    if folder.startswith("~/") and "HOME" in env:
        return Path(env["HOME"], folder[2:])
    return Path(folder).expanduser()
