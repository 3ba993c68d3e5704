"""What a chain must learn from its driver in order to start other agents. Both ends are here.

A chain passes each request of a delegate on to its own client, whose policy thus judges it. But
the chain is who launches the delegate, so it must know whether to make it ask, and whether a
sandbox may let it write. A chain that is itself sandboxed cannot see the registry, so it is also
handed the declarations of the agents that it names, and of no others.
"""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio

from agenthost.errors import BadRequest, PolicyError
from agenthost.launch.command import command_line
from agenthost.launch.launch import Launch, plan_launch
from agenthost.local.folders import PathLike
from agenthost.policy import Policy
from agentregistry import AgentConfig, McpServer, Registry, RegistryError, ResolvedAgent

TERMS_VARIABLE = "CONTENOX_DRIVER_POLICY"
DELEGATES_VARIABLE = "CONTENOX_DELEGATES_FILE"


def driver_terms(launch: Launch) -> dict[str, str]:
    """The policy, cut down to what a launch depends on.

    Every agent gets this, since a wrapper script can hide that an agent is a chain.
    """
    everything = launch.policy.allows_everything
    policy = Policy("all") if everything else Policy(deny=() if launch.may_edit else "edit")
    terms = {"policy": policy.as_json(), "protected": list(map(str, launch.protected))}
    return {TERMS_VARIABLE: json.dumps(terms)}


async def find_delegates(launch: Launch) -> list[ResolvedAgent]:
    """The declared agents that a chain names, and those that they name if they are chains too."""
    found = [launch.agent]
    for agent in found:
        for name in await _named_by(agent):
            # One that is missing or disabled fails its task when it is needed, as with no sandbox.
            with (
                suppress(RegistryError),
                Registry.open(launch.env.get("CONTENOX_HOME")) as registry,
            ):
                if (delegate := registry.resolve(name)) not in found[1:]:
                    found.append(delegate)
    return found[1:]


async def _named_by(agent: ResolvedAgent) -> list[str]:
    """Only `contenox acp` can read a chain.

    This runs outside the sandbox, so it is our own install that runs. The declared program may lie
    in a folder that an agent can write.
    """
    program, *args = command_line(agent.config, os.environ)
    if (Path(program).name, *args[:1]) != ("contenox", "acp"):
        return []
    settings = {
        name: value for name, value in agent.config.env.items() if name.startswith("CONTENOX_")
    }
    command = [sys.executable, "-P", "-m", "contenoxcli", *args, "--list-delegates"]
    with suppress(OSError):  # The real start fails too, and says why.
        listed = await anyio.run_process(
            command, input=b"\n", cwd=agent.config.cwd, env=os.environ | settings, check=False
        )
        return listed.stdout.decode().splitlines()
    return []


def hand_over(delegates: Sequence[ResolvedAgent], folder: Path) -> dict[str, str]:
    """Write the declarations into the sandbox's private folder. They share the chain's sandbox."""
    declarations = {
        agent.name: {
            "config": agent.config.model_dump(exclude={"sandbox", "sandbox_write"}),
            "mcp_servers": [server.model_dump() for server in agent.mcp_servers],
            "registry_id": agent.registry_id,
            "login_method": agent.login_method,
        }
        for agent in delegates
    }
    (file := folder / ".contenox-delegates.json").write_text(json.dumps(declarations))
    return {DELEGATES_VARIABLE: str(file)}


def plan_delegate(name: str, folders: Sequence[PathLike], servers: Sequence[McpServer]) -> Launch:
    """In a chain: the launch of the agent `name`, with `servers` beside its declared ones."""
    agent = _resolve(name)
    by_name = {server.name: server for server in (*servers, *agent.mcp_servers)}
    agent = replace(agent, mcp_servers=tuple(by_name.values()))
    # A driver other than Contenox, such as an editor, states no terms, and is asked about all.
    try:
        terms = json.loads(os.environ.get(TERMS_VARIABLE) or '{"policy": {}, "protected": []}')
        policy, protected = Policy.from_json(terms["policy"]), list(map(Path, terms["protected"]))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise PolicyError(f"{TERMS_VARIABLE} is for Contenox to set; unset it") from error
    return plan_launch(agent, policy, can_ask=True, folders=folders, protected=protected)


def _resolve(name: str) -> ResolvedAgent:
    if not (file := os.environ.get(DELEGATES_VARIABLE)):
        with Registry.open() as registry:
            return registry.resolve(name)
    try:
        given = json.loads(Path(file).read_bytes())[name]
    except (OSError, ValueError, KeyError):
        problem = f"no agent named {name!r} was declared and enabled when the sandbox started"
        raise BadRequest(problem, hint=("list_agents",)) from None
    servers = tuple(McpServer.parse(server, name) for server in given["mcp_servers"])
    config = AgentConfig.parse(given["config"], name)
    return ResolvedAgent(name, config, servers, given["registry_id"], given["login_method"])
