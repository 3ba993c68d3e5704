"""Passes to a chain what it needs in order to start other agents, which are its delegates.

A chain is an agent (`contenox acp`), and its driver is the client that started it. The chain
forwards each request of a delegate to the driver, so the driver's policy judges it. But it is the
chain that launches the delegate, so it must know whether to make it ask, and whether a sandbox may
let it write. A sandboxed chain cannot see the registry, so it also gets the declarations of the
agents that it names, and of no others.

`plan_delegate` runs in the chain. The other public functions run in the driver.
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
from agenthost.launch.unasked import keeps_network
from agenthost.local.folders import PathLike
from agenthost.policy import Policy, may_allow, restricts
from agentregistry import AgentConfig, McpServer, Registry, RegistryError, ResolvedAgent
from agentregistry.toolkit import resolve_agent

TERMS_VARIABLE = "CONTENOX_DRIVER_POLICY"
DELEGATES_VARIABLE = "CONTENOX_DELEGATES_FILE"


def driver_terms(launch: Launch) -> dict[str, str]:
    """Return the variable that tells a chain the parts of our policy on which a launch depends.

    Every agent gets it, since a wrapper script can hide that an agent is a chain.
    """
    if not (policy := launch.policy).allows_everything:
        # The allowed kinds decide the sandbox of a delegate that cannot be made to ask.
        allowed = ["edit"] * may_allow(policy, "edit") + ["fetch"] * keeps_network(policy)
        allowed += ["execute"] * (not restricts(policy, "execute"))
        policy = Policy(allowed, deny=() if launch.site.may_edit else "edit")
    else:
        policy = Policy("all")
    terms = {"policy": policy.as_json(), "protected": list(map(str, launch.protected))}
    return {TERMS_VARIABLE: json.dumps(terms)}


async def find_delegates(launch: Launch) -> list[ResolvedAgent]:
    """The declared agents that a chain names, and those that they name if they are chains too."""
    found = [launch.agent]
    for agent in found:
        for name in await _named_by(agent):
            # Skip a missing or disabled agent. The chain reports it if a task needs it.
            with (
                suppress(RegistryError),
                Registry.open(launch.env.get("CONTENOX_HOME")) as registry,
            ):
                if (delegate := registry.resolve(name)) not in found[1:]:
                    found.append(delegate)
    return found[1:]


async def _named_by(agent: ResolvedAgent) -> list[str]:
    """Return the agents that a chain names, or nothing if `agent` is not a chain.

    This package cannot parse a chain. The one that serves chains registers a module for that, as an
    entry point. It runs outside the sandbox, so it must come from our own installation: the
    declared program may lie in a folder that an agent can write.
    """
    program, *args = command_line(agent.config, os.environ)
    if (Path(program).name, *args[:1]) != ("contenox", "acp"):
        return []
    from importlib.metadata import entry_points

    if (reader := next(iter(entry_points(group="agenthost.chain_readers")), None)) is None:
        return []
    settings = {
        name: value for name, value in agent.config.env.items() if name.startswith("CONTENOX_")
    }
    command = [sys.executable, "-P", "-m", reader.module, *args, "--list-delegates"]
    with suppress(OSError):  # The agent's own start will fail too, and report why.
        listed = await anyio.run_process(
            command, input=b"\n", cwd=agent.config.cwd, env=os.environ | settings, check=False
        )
        return listed.stdout.decode().splitlines()
    return []


def hand_over(delegates: Sequence[ResolvedAgent], folder: Path) -> Path:
    """Write the delegates' declarations to a file in `folder`, for `DELEGATES_VARIABLE` to name.

    Their own sandbox settings are left out, since they run in the chain's sandbox.
    """
    declarations = {
        agent.name: {
            "config": agent.config.model_dump(exclude={"sandbox", "sandbox_write"}),
            "mcp_servers": [server.model_dump() for server in agent.mcp_servers],
            "registry_id": agent.registry_id,
            "login_method": agent.login_method,
        }
        for agent in delegates
    }
    (file := folder / "delegates.json").write_text(json.dumps(declarations))
    return file


def plan_delegate(name: str, folders: Sequence[PathLike], servers: Sequence[McpServer]) -> Launch:
    """Plan the launch of the delegate `name`, adding `servers` to its declared MCP servers."""
    agent = _resolve(name)
    by_name = {server.name: server for server in (*servers, *agent.mcp_servers)}
    agent = replace(agent, mcp_servers=tuple(by_name.values()))
    # Another driver, such as an editor, does not set the variable. Its delegates are made to ask.
    try:
        terms = json.loads(os.environ.get(TERMS_VARIABLE) or '{"policy": {}, "protected": []}')
        policy, protected = Policy.from_json(terms["policy"]), list(map(Path, terms["protected"]))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise PolicyError(f"{TERMS_VARIABLE} is for Contenox to set; unset it") from error
    # A sandboxed chain's delegates share its sandbox, inside which no other can start.
    is_outside = not os.environ.get(DELEGATES_VARIABLE)
    return plan_launch(
        agent, policy, can_ask=True, folders=folders, protected=protected, enforces=is_outside
    )


def _resolve(name: str) -> ResolvedAgent:
    if not (file := os.environ.get(DELEGATES_VARIABLE)):
        return resolve_agent(name)
    try:
        given = json.loads(Path(file).read_bytes())[name]
    except (OSError, ValueError, KeyError):
        problem = f"no agent named {name!r} was declared and enabled when the sandbox started"
        raise BadRequest(problem, hint=("list_agents",)) from None
    servers = tuple(McpServer.parse(server, name) for server in given["mcp_servers"])
    config = AgentConfig.parse(given["config"], name)
    return ResolvedAgent(name, config, servers, given["registry_id"], given["login_method"])
