"""`contenox agent edit`."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Annotated

import typer

from agentregistry import Agent, AgentConfig, Registry, RegistryError, ResolvedAgent
from contenoxcli.commands.arguments import AgentName
from contenoxcli.errors import CommandError
from contenoxcli.terminal.text import note, say


def edit(
    name: AgentName,
    config_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Take the whole config from this JSON file."),
    ] = None,
) -> None:
    """Change an agent's config, in $VISUAL or $EDITOR, or from a file.

    \b
    Examples:
      contenox agent edit claude
      contenox agent edit claude --config-file claude.json
    """
    with Registry.open() as registry:
        agent = registry.agents.get(name)
        if config_file:
            _apply(registry, agent, config_file)
        else:
            _edit_draft(registry, agent)


def _apply(registry: Registry, agent: Agent, file: Path) -> None:
    from agentregistry.importers import read_config

    config = read_config(file, unmasking=agent.config)
    if config == agent.config:
        say(f"No change to {agent.name}.")
        return
    _check_profile(agent.name, config)
    registry.agents.update(agent.name, config, was=agent.config)
    say(f"Updated {agent.name}.")


def _check_profile(name: str, config: AgentConfig) -> None:
    """Refuse an unknown profile. The registry cannot, as it does not know the built-in ones."""
    from agenthost import BadRequest
    from agenthost.toolkit import profile_name

    try:
        profile_name(ResolvedAgent(name, config))
    except BadRequest as error:
        raise CommandError("usage", str(error)) from error


def _edit_draft(registry: Registry, agent: Agent) -> None:
    from libacp.toolkit import lifeline

    # The draft holds the agent's secrets. So it lies in the private state folder, and `lifeline`
    # removes it if we are killed.
    draft = registry.folder / f"edit-{os.urandom(5).hex()}.json"
    with lifeline("starting-with", str(draft)):
        _edit_in(draft, registry, agent)


def _edit_in(draft: Path, registry: Registry, agent: Agent) -> None:
    original, path = (agent.config.model_dump_json(indent=2) + "\n").encode(), str(draft)
    try:
        draft.touch(0o600, exist_ok=False)
        draft.write_bytes(original)
    except OSError as error:
        raise CommandError(
            "usage", f"cannot write to {registry.folder}: {error.strerror}."
        ) from error
    try:
        _run_editor(draft)
        _apply(registry, agent, draft)
    except (RegistryError, CommandError, KeyboardInterrupt):
        if draft.exists() and draft.read_bytes() != original:
            retry = shlex.join(["contenox", "agent", "edit", agent.name, "--config-file", path])
            note(f"The config is unchanged, and your text is kept. Correct it, then run\n  {retry}")
        else:
            draft.unlink(missing_ok=True)
        raise
    draft.unlink()


def _run_editor(draft: Path) -> None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    # As for git, the variable is a shell command. The path is an argument, never shell text.
    status = subprocess.call(["/bin/sh", "-c", f'{editor} "$1"', "editor", draft])
    if status != 0:
        raise CommandError(
            "usage",
            f"the editor ({editor}) ended with status {status}. Set EDITOR, or use --config-file.",
        )
