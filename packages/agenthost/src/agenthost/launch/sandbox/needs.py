"""What an agent, and those that it delegates to, may read and write in the sandbox."""

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from agenthost.errors import SandboxError
from agenthost.launch.fetchers import NPM_CACHE, UVX_FOLDERS, npx_has_package
from agenthost.launch.isolation import Isolation
from agenthost.launch.launch import Launch
from agenthost.launch.profiles.profile import expand, profile_name
from agenthost.launch.sandbox.credentials import credentials, is_env_file
from agenthost.launch.sandbox.git_controls import git_folders
from agenthost.launch.sandbox.jail import Jail, View
from agenthost.patches.watch import seen_inside
from agentregistry import state_folder

MAX_IGNORED_MOUNTS = 300

_CACHES = "${XDG_CACHE_HOME:-~/.cache}"
# These tools fail if they cannot write their cache.
_TOOL_CACHES = {
    "npm_config_cache": NPM_CACHE,
    "UV_CACHE_DIR": f"${{UV_CACHE_DIR:-{_CACHES}/uv}}",
    "PIP_CACHE_DIR": f"${{PIP_CACHE_DIR:-{_CACHES}/pip}}",
    "GOCACHE": f"${{GOCACHE:-{_CACHES}/go-build}}",
    "YARN_CACHE_FOLDER": f"${{YARN_CACHE_FOLDER:-{_CACHES}/yarn}}",
    "CCACHE_DIR": f"${{CCACHE_DIR:-{_CACHES}/ccache}}",
}

log = logging.getLogger("agenthost")


class Needs:
    """Works out the `View` and the variables for a sandbox, and creates the folders that it needs.

    `agents` are the launch and its delegates, which share its sandbox.
    """

    def __init__(self, launch: Launch, agents: Sequence[Launch]) -> None:
        assert launch.sandbox is not None
        self.env: dict[str, str] = {}
        """Variables that send files to a place where they can be written."""
        self.runs_a_chain = False
        self._launch, self._isolation = launch, launch.isolation
        self._state: list[Path] = []
        self._settings: list[str] = []
        self._conversations: list[str] = []
        ours = state_folder()
        view = self.view = View(
            writable=list(launch.sandbox.writable),
            protected=list(launch.protected),
            readable=[*launch.folders, ours / "downloads", Path(os.path.realpath(sys.executable))],
            hidden=[ours, *launch.sandbox.hidden],
            private=[expand(_CACHES, launch.env)],
            offline=launch.sandbox.hosts is not None,
        )
        for agent in agents:
            self._add(agent)
        for path in (ours, *view.writable):
            _make_folder(path)
        for path in (*self._state, *([] if self._isolation else view.private)):
            with suppress(SandboxError):
                _make_folder(path)
        if self._isolation:
            self._isolate(self._isolation)
        else:
            view.writable += self._state
            for folder in launch.folders if launch.may_edit else ():
                view.writable += [folder, *git_folders(folder)]

    def cache_variables(self, jail: Jail, env: Mapping[str, str]) -> dict[str, str]:
        """Return variables that give each tool whose cache is read-only a temporary one."""
        return {
            name: f"{jail.env['TMPDIR']}/.caches/{name}"
            for name, folder in _TOOL_CACHES.items()
            if not jail.may_write(expand(folder, env))
        }

    def _add(self, agent: Launch) -> None:
        config, profile, env, view = agent.agent.config, agent.profile, agent.env, self.view
        cwd = agent.start_folder or Path()
        program = cwd / agent.command[0]
        view.readable += [cwd, program.parent, program.resolve().parent]
        if agent.relocation:
            view.readable += [agent.relocation.copy, agent.relocation.original]
        if agent is not self._launch and config.sandbox:
            view.writable += map(Path, config.sandbox_write)
        self._state += profile.state_paths(env) if profile else ()
        self._settings += profile.settings if profile else ()
        self._conversations += profile.conversations if profile else ()
        npm_cache = expand(NPM_CACHE, env)
        if program.name == "npx" and (
            not self._isolation or npx_has_package(npm_cache, config.args)
        ):
            self._state.append(npm_cache)
        # Some agents keep their state in the working folder. Move it if that is read-only or a
        # copy.
        keep_out = self._isolation or not agent.may_edit
        moved = dict(profile.read_only_env) if profile and keep_out else {}
        if program.name == "uvx" and not self._isolation:
            moved |= {name: config.env.get(name, folder) for name, folder in UVX_FOLDERS.items()}
        elif program.name == "uvx":
            self.env["UV_TOOL_DIR"] = "/tmp/.caches/uv-tools"
        for name, folder in moved.items():
            self._state.append(expand(folder, env))
            self.env[name] = str(self._state[-1])
        # A chain needs parts of our state folder. Any agent could report a chain's name, so the
        # declaration must say so too.
        if profile and profile.name == profile_name(agent.agent) == "contenox":
            self.runs_a_chain = True
            view.writable.append(state_folder() / "chain-sessions")
            view.readable += [state_folder() / "chains", *map(Path, filter(None, [config.chain]))]

    def _isolate(self, isolation: Isolation) -> None:
        launch, view = self._launch, self.view
        view.copy = isolation.root, isolation.copy
        view.private.append(expand("~/", launch.env))
        view.state = {
            path: self._conversations for path in self._state if path not in view.writable
        }
        view.read_only = [
            path for path in launch.folders if not path.is_relative_to(isolation.root)
        ]
        view.extras |= {seen_inside(objects): objects for objects in isolation.borrowed}
        own = {path.resolve() for path in (*self._state, *view.writable)}
        own |= {expand(file, launch.env).resolve() for file in self._settings}
        view.hidden += [p for p in credentials(isolation, launch.env) if p.resolve() not in own]
        shown = [path for path in isolation.ignored if not is_env_file(path) and path.exists()]
        view.under_copy, left_out = shown[:MAX_IGNORED_MOUNTS], shown[MAX_IGNORED_MOUNTS:]
        if left_out:
            first, more = left_out[0], len(left_out) - 1
            log.warning("%s and %d more ignored folders are too many for the sandbox", first, more)
        # The copy's files are newer than `.venv`, so `uv run` would try to reinstall the project.
        self.env |= {"UV_NO_SYNC": "1"} if (launch.folders[0] / ".venv").is_dir() else {}


def _make_folder(path: Path) -> None:
    try:
        if not path.exists():
            path.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise SandboxError(f"cannot make {path} for the sandbox: {error.strerror}") from error
