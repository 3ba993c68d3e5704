"""Turns an agent's declaration into the command line, and the folder, in which it starts."""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from agenthost.errors import BadRequest
from agentregistry import AgentConfig, ResolvedAgent, state_folder
from libacp.acpexec import SpawnFailed

TOKEN_VARIABLE = "CONTENOX_TOKEN"

FETCHER_VARIABLES = {
    "npx": ("npm_config_*", "NPM_CONFIG_*"),
    "uvx": ("UV_*",),
}
"""The programs that download an agent before they start it, and their settings."""

_VERSIONED_PACKAGE = re.compile(r"(--package=)?(@[\w.-]+/)?\w[\w.-]*@[^:/]+")

AgentLike = ResolvedAgent | Sequence[str]


def as_agent(agent: AgentLike) -> ResolvedAgent:
    """Accept a declared agent or a bare command. The latter is named after its program."""
    if isinstance(agent, ResolvedAgent):
        return agent
    if isinstance(agent, str) or not agent:
        raise BadRequest("give a command as a list of words, or an agent from `Registry.resolve`")
    program, *args = map(os.fspath, agent)
    config = AgentConfig.parse({"command": program, "args": args}, "the command")
    return ResolvedAgent(Path(program).name, config)


def find_program(program: str, env: Mapping[str, str]) -> str | None:
    """Return a program's absolute path, or None if it is not found.

    After PATH, this looks beside the running Python, which is where `contenox` and `mockpeer` are
    when their virtual environment is not activated.
    """
    path = os.pathsep.join([*os.get_exec_path(env), str(Path(sys.executable).parent)])
    found = shutil.which(program, path=path)
    return found and str(Path(found).absolute())


def command_line(config: AgentConfig, env: Mapping[str, str]) -> list[str]:
    if config.chain:
        program, args = "contenox", ["acp", "--chain", config.chain]
    else:
        program, args = config.command or "", config.args
    return [find_program(program, env) or program, *args]


def start_folder(config: AgentConfig) -> Path | None:
    """Return the folder in which the process must start, or None for the current one.

    npx prefers a package in the local `node_modules` and obeys the local `.npmrc`, so a cloned
    repository could choose what runs as the agent. It therefore starts in a folder of ours. That
    cannot be in /tmp, which anyone can write, since npx also searches the parent folders.
    """
    if config.cwd or not _fetches_with_npx(config):
        return Path(config.cwd) if config.cwd else None
    folder = state_folder() / "npx"
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # npm takes the nearest folder with a `node_modules` as the project's root.
        (folder / "node_modules").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        reason = f"npx needs the folder {folder}: {error.strerror}; set CONTENOX_HOME to another"
        raise SpawnFailed(["npx"], reason) from error
    return folder


def _fetches_with_npx(config: AgentConfig) -> bool:
    """Whether npx is given a version. Without one, the user may mean a locally installed package."""
    is_npx = Path(config.command or "").name == "npx"
    return is_npx and any(map(_VERSIONED_PACKAGE.fullmatch, config.args))
