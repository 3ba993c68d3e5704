"""What an agent, and those that it delegates to, may write and read in the sandbox."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from agenthost.errors import SandboxError
from agenthost.launch.delegation import find_delegates, hand_over
from agenthost.launch.launch import Launch
from agenthost.launch.profiles.profile import expand, profile_for, profile_name
from agenthost.launch.sandbox.jail import Jail
from agentregistry import state_folder
from libacp.acpexec import SpawnFailed
from libacp.toolkit import temporary_folder

_NPM_CACHE = "${npm_config_cache:-${NPM_CONFIG_CACHE:-~/.npm}}"
# uv hard-links its cache into every environment, so one that an agent may write must be apart.
_UV_FOLDERS = {
    "UV_CACHE_DIR": "${XDG_CACHE_HOME:-~/.cache}/contenox-sandbox/uv",
    "UV_TOOL_DIR": "${XDG_CACHE_HOME:-~/.cache}/contenox-sandbox/uv-tools",
}


@asynccontextmanager
async def enclose(
    launch: Launch, env: Mapping[str, str]
) -> AsyncIterator[tuple[Jail, list[str], dict[str, str]]]:
    """Gives the jail, and the command line and environment that start the agent in it."""
    assert launch.sandbox is not None
    ours, cwd = state_folder(), launch.start_folder or Path()
    _require_startable(launch.command, cwd)
    needs = _Needs(writable=list(launch.sandbox.writable))
    needs.add(launch)
    delegates = await find_delegates(launch)
    for agent in delegates:
        needs.writable += map(Path, agent.config.sandbox_write if agent.config.sandbox else ())
        needs.add(replace(launch, agent=agent, profile=profile_for(agent)))
    for path in needs.writable:
        if not path.exists():
            raise SandboxError(f"cannot make {path} writable in the sandbox: it does not exist")
    for folder in needs.state:
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with temporary_folder() as temp:
        jail = Jail(
            writable=[*needs.state, *needs.writable, *(launch.folders if launch.may_edit else ())],
            readable=[*launch.folders, ours / "downloads", *needs.readable],
            protected=launch.protected,
            hidden=[ours],
            temp=temp,
        )
        inside = {**env, **jail.env, **needs.env}
        if delegates or needs.runs_a_chain:
            inside |= hand_over(delegates, temp)
        yield jail, jail.wrap(launch.command, cwd), inside


@dataclass
class _Needs:
    """What the agents in one sandbox need beyond the session's folders."""

    writable: list[Path]
    state: list[Path] = field(default_factory=list)
    """Writable too, and made if they are missing."""
    readable: list[Path] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    runs_a_chain: bool = False

    def add(self, launch: Launch) -> None:
        config, profile, env = launch.agent.config, launch.profile, launch.env
        cwd = launch.start_folder or Path()
        program = cwd / launch.command[0]
        self.readable += [cwd, program.parent, program.resolve().parent]
        if launch.relocation:
            self.readable += [launch.relocation.copy, launch.relocation.original]
        self.state += profile.state_paths(env) if profile else ()
        if program.name == "npx":
            self.state.append(expand(_NPM_CACHE, env))
        # These variables send the agent's own files to a place where it may write.
        moved = dict(profile.read_only_env) if profile and not launch.may_edit else {}
        if program.name == "uvx":
            moved |= {name: config.env.get(name, folder) for name, folder in _UV_FOLDERS.items()}
        for name, folder in moved.items():
            self.state.append(expand(folder, env))
            self.env[name] = str(self.state[-1])
        # The declaration must say so too, since any agent could claim the name.
        if profile and profile.name == profile_name(launch.agent) == "contenox":
            self.runs_a_chain = True
            self.state.append(state_folder() / "chain-sessions")
            self.readable += [state_folder() / "chains", *map(Path, filter(None, [config.chain]))]


def _require_startable(command: Sequence[str], cwd: Path) -> None:
    """Inside the sandbox, a missing program would show only as an exit of bubblewrap."""
    name = command[0]
    program = cwd / name
    if os.sep not in name or not os.path.exists(program):  # noqa: PTH110
        where = "" if os.sep in name else " on PATH"
        reason = f"was not found{where}; install it, or correct the command"
    elif not (program.is_file() and os.access(program, os.X_OK)):
        reason = "is not executable; check that it is a file, and `chmod +x` it"
    else:
        return
    raise SpawnFailed(command, f"{name} {reason}")
