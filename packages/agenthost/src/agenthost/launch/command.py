"""From a declaration to the command line, environment and folder that start it."""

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
    """A bare command is an agent that is named after its program."""
    if isinstance(agent, ResolvedAgent):
        return agent
    if isinstance(agent, str) or not agent:
        raise BadRequest("give a command as a list of words, or an agent from `Registry.resolve`")
    program, *args = map(os.fspath, agent)
    config = AgentConfig.parse({"command": program, "args": args}, "the command")
    return ResolvedAgent(Path(program).name, config)


def find_program(program: str, env: Mapping[str, str]) -> str | None:
    """Look on PATH, then beside this Python, where an install that is not on PATH has it."""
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
    """Where the process starts, if not in the current folder.

    There, npx would prefer a copy in `node_modules` and obey `.npmrc`, so a cloned repository
    could choose what runs. It looks in the folders above too, which rules out one in /tmp.
    """
    if config.cwd or not _fetches_with_npx(config):
        return Path(config.cwd) if config.cwd else None
    folder = state_folder() / "npx"
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # npm takes the nearest folder that has one for the project.
        (folder / "node_modules").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        reason = f"npx needs the folder {folder}: {error.strerror}; set CONTENOX_HOME to another"
        raise SpawnFailed(["npx"], reason) from error
    return folder


def _fetches_with_npx(config: AgentConfig) -> bool:
    """A package without a version may well be meant to come from the project."""
    is_npx = Path(config.command or "").name == "npx"
    return is_npx and any(map(_VERSIONED_PACKAGE.fullmatch, config.args))
