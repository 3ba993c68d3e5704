"""What one agent may write and read in the sandbox."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agenthost.errors import SandboxError
from agenthost.launch.command import start_folder
from agenthost.launch.profiles import AgentProfile, profile_name
from agenthost.launch.sandbox import Jail
from agentregistry import ResolvedAgent, state_folder
from libacp.acpexec import SpawnFailed

_NPM_CACHE = "${npm_config_cache:-${NPM_CONFIG_CACHE:-~/.npm}}"
# uv hard-links its cache into every environment, so one that an agent may write must be apart.
_UV_FOLDERS = {
    "UV_CACHE_DIR": "${XDG_CACHE_HOME:-~/.cache}/contenox-sandbox/uv",
    "UV_TOOL_DIR": "${XDG_CACHE_HOME:-~/.cache}/contenox-sandbox/uv-tools",
}
_INNERMOST_VARIABLE = re.compile(r"\$\{(\w+):-([^{}]*)\}")


@dataclass(frozen=True)
class Confinement:
    agent: ResolvedAgent
    folders: Sequence[Path]
    """The folders that sessions may use."""
    folders_writable: bool
    writable: Sequence[Path]
    """What the user opened for writing."""
    protected: Sequence[Path]

    @contextmanager
    def enclose(
        self, command: Sequence[str], env: Mapping[str, str], profile: AgentProfile | None
    ) -> Iterator[tuple[Jail, list[str], dict[str, str]]]:
        """Gives the jail, and the command line and environment that start the agent in it."""
        config, ours = self.agent.config, state_folder()
        cwd = start_folder(config) or Path()
        program = _startable(command, cwd)
        for path in self.writable:
            if not path.exists():
                raise SandboxError(f"cannot make {path} writable in the sandbox: it does not exist")

        moved = self._moved_folders(program, env, profile)
        state = [_expand(folder, env) for folder in (profile.state_folders if profile else ())]
        state += moved.values()
        if program.name == "npx":
            state.append(_expand(_NPM_CACHE, env))
        readable = [*self.folders, cwd, program.parent, program.resolve().parent]
        readable.append(ours / "downloads")
        # By the declaration too: any agent could claim the name.
        if profile and profile.name == profile_name(self.agent) == "contenox":
            state.append(ours / "chain-sessions")
            readable += [ours / "chains", *([Path(config.chain)] if config.chain else ())]
        for folder in state:
            with suppress(OSError):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)

        with tempfile.TemporaryDirectory(prefix="contenox-", ignore_cleanup_errors=True) as temp:
            jail = Jail(
                writable=[*state, *self.writable, *(self.folders if self.folders_writable else ())],
                readable=readable,
                protected=self.protected,
                hidden=[ours],
                temp=Path(temp),
            )
            inside = {**env, **jail.env} | {name: str(path) for name, path in moved.items()}
            yield jail, jail.wrap(command, cwd), inside

    def _moved_folders(
        self, program: Path, env: Mapping[str, str], profile: AgentProfile | None
    ) -> dict[str, Path]:
        """Variables that send the agent's own files to a place where it may write."""
        moved: dict[str, str] = {}
        if program.name == "uvx":
            own = self.agent.config.env
            moved |= {name: own.get(name, folder) for name, folder in _UV_FOLDERS.items()}
        if profile and not self.folders_writable:
            moved |= profile.read_only_env
        return {name: _expand(folder, env) for name, folder in moved.items()}


def _startable(command: Sequence[str], cwd: Path) -> Path:
    """The program, which has been looked for on PATH. Inside, only bubblewrap would miss it."""
    name = command[0]
    program = cwd / name
    if os.sep not in name or not os.path.exists(program):  # noqa: PTH110
        where = "" if os.sep in name else " on PATH"
        reason = f"was not found{where}; install it, or correct the command"
    elif not (program.is_file() and os.access(program, os.X_OK)):
        reason = "is not executable; check that it is a file, and `chmod +x` it"
    else:
        return program
    raise SpawnFailed(command, f"{name} {reason}")


def _expand(folder: str, env: Mapping[str, str]) -> Path:
    """`${NAME:-DEFAULT}` and `~` are as in a shell with the agent's environment."""
    for _ in range(folder.count("${")):
        folder = _INNERMOST_VARIABLE.sub(lambda found: env.get(found[1]) or found[2], folder)
    if folder.startswith("~/") and "HOME" in env:
        return Path(env["HOME"], folder[2:])
    try:
        return Path(folder).expanduser().absolute()
    except RuntimeError:
        raise SandboxError(f"{folder}: there is no such home folder; give the full path") from None
