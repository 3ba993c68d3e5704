"""Turns an agent's declaration into the command line, and the folder, in which it starts."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.launch.fetchers import npx_folder
from agentregistry import AgentConfig, ResolvedAgent

TOKEN_VARIABLE = "CONTENOX_TOKEN"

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
    """Return the folder in which the process must start, or None for the current one."""
    return Path(config.cwd) if config.cwd else npx_folder(config)
