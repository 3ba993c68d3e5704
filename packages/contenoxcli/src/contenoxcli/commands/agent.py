"""`contenox agent list`, `show`, `enable`, `disable` and `remove`."""

import shlex
from typing import Any

from agentregistry import Agent, Registry, ResolvedAgent
from agentregistry.toolkit import agent_defaults
from contenoxcli.commands.arguments import AgentName, AsJson
from contenoxcli.terminal.declarations import as_json, as_typed, local_time, masked, target
from contenoxcli.terminal.text import note, say, say_json, table


def list_(json_: AsJson = False) -> None:
    """List the declared agents.

    \b
    Examples:
      contenox agent list
      contenox agent list --json
    """
    with Registry.open() as registry:
        agents = registry.agents.list()
    if json_:
        say_json([_row(agent) for agent in agents])
    elif agents:
        rows = [(each.name, _state(each), _source(each), target(each.config)) for each in agents]
        say(table(("NAME", "STATE", "SOURCE", "RUNS"), rows))
    else:
        note("No agents yet. Find one with `contenox agent search`, or see `contenox agent add`.")


def show(name: AgentName, json_: AsJson = False) -> None:
    """Show an agent's declaration, with its secrets masked.

    \b
    Examples:
      contenox agent show claude
      contenox agent show claude --json
    """
    with Registry.open() as registry:
        agent, defaults = registry.agents.get(name), agent_defaults(registry).get(name)
    if json_:
        say_json(_row(agent) | {"profile": _profile(agent), "defaults": masked(defaults)})
        return
    config = agent.config.masked()
    facts = {
        "name": agent.name,
        "state": _state(agent),
        "kind": agent.kind,
        "source": _source(agent),
        "runs": target(agent.config),
        "cwd": config["cwd"],
        "env": " ".join(f"{key}={mask}" for key, mask in config["env"].items()),
        "mcp servers": ", ".join(config["mcp_servers"]),
        "sandbox": "always" if config["sandbox"] else "",
        "sandbox write": shlex.join(config["sandbox_write"]),
        "profile": _profile(agent),
        "defaults": as_typed(defaults),
        "created": local_time(agent.created_at),
        "updated": local_time(agent.updated_at),
    }
    say("\n".join(f"{label + ':':15}{value}" for label, value in facts.items() if value))


def enable(name: AgentName) -> None:
    """Let a disabled agent be used again.

    \b
    Examples:
      contenox agent enable claude
    """
    with Registry.open() as registry:
        registry.agents.enable(name)
    say(f"Enabled {name}.")


def disable(name: AgentName) -> None:
    """Keep an agent's declaration, but refuse to start it.

    \b
    Examples:
      contenox agent disable claude
    """
    with Registry.open() as registry:
        registry.agents.disable(name)
    say(f"Disabled {name}.")


def remove(name: AgentName) -> None:
    """Remove an agent, and what was downloaded for it.

    \b
    Examples:
      contenox agent remove claude
    """
    with Registry.open() as registry:
        registry.agents.remove(name)
        kept = [session.name for session in registry.sessions.list() if session.agent == name]
    say(f"Removed {name}.")
    if kept:
        note(f"Its named sessions are kept: {', '.join(kept)}. See `contenox session remove`.")


def _row(agent: Agent) -> dict[str, Any]:
    return as_json(agent) | {"config": agent.config.masked()}


def _profile(agent: Agent) -> str:
    from agenthost import BadRequest
    from agenthost.toolkit import profile_name

    try:
        return (
            profile_name(ResolvedAgent(agent.name, agent.config, (), agent.registry_id)) or "none"
        )
    except BadRequest:
        return f"{agent.config.profile} (unknown)"


def _state(agent: Agent) -> str:
    return "enabled" if agent.enabled else "disabled"


def _source(agent: Agent) -> str:
    if agent.registry_id:
        return f"{agent.source} {agent.registry_id} {agent.registry_version}"
    return agent.source
