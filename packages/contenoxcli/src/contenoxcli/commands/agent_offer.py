"""The step of `contenox init` that picks or declares the agent for `contenox do`."""

import shlex
from collections.abc import Sequence

from agenthost.jobs.toolkit import InstalledAgent, installed_agents
from agentregistry import AgentConfig, Registry, RegistryError
from contenoxcli.commands.agent_add import from_catalog
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.person import TerminalPerson
from contenoxcli.terminal.running import run_async
from contenoxcli.terminal.text import note, say


def choose_agent() -> tuple[str | None, list[str]]:
    """Return the agent to name in the project's file, if any, and what the user has yet to do.

    If just one is declared, the file does not name it, so that it also suits a colleague's agent.
    """
    with Registry.open() as registry:
        declared = [agent.name for agent in registry.agents.list() if agent.enabled]
    if len(declared) == 1:
        return None, []
    if declared:
        if (index := _ask("Which agent is to work on this project?", declared)) is not None:
            return declared[index], []
        return None, [f"Give `do` an --agent, or name one in the file: {', '.join(declared)}."]
    if not (installed := list(installed_agents())):
        return None, ["No agent is declared. `contenox agent search` lists those that you can add."]
    commands = list(map(_command_that_adds, installed))
    index = _ask("No agent is declared. Declare one of those that are installed?", commands)
    if index is not None and _declare(installed[index]):
        return None, []
    return None, ["No agent is declared. These are installed:", *(f"  {c}" for c in commands)]


def _ask(question: str, choices: Sequence[str]) -> int | None:
    if (device := TerminalPerson.device()) is None:
        return None
    return run_async(lambda _: TerminalPerson(device).pick(question, choices))


def _command_that_adds(agent: InstalledAgent) -> str:
    if agent.command:
        return f"contenox agent add {agent.name} -- {shlex.join(agent.command)}"
    return f"contenox agent add {agent.catalog_id} --name {agent.name}"


def _declare(agent: InstalledAgent) -> bool:
    """Declare the agent. A failure, as with no catalog, only warns, so that `init` can go on."""
    try:
        with Registry.open() as registry:
            if agent.command:
                fields = {"command": agent.command[0], "args": list(agent.command[1:])}
                registry.agents.create(agent.name, AgentConfig.parse(fields, agent.name))
            else:
                from_catalog(registry, agent.catalog_id, agent.name, {}, False, False)
    except RegistryError as error:
        note(f"warning: {advised(error, error.hint)}")
        return False
    say(f"Added {agent.name}. `contenox agent check {agent.name}` tells whether it answers.")
    return True
