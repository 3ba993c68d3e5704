"""From a declaration to the command line and environment that start it."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from agenthost.errors import BadRequest
from agentregistry import AgentConfig, ResolvedAgent

TOKEN_VARIABLE = "CONTENOX_TOKEN"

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


def inherited_env() -> dict[str, str]:
    """Our environment, less the token that would let a child in to `agent serve`."""
    return {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}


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
