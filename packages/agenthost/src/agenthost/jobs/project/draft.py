"""Writes a project's first `contenox.toml`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agenthost.errors import BadRequest
from agenthost.jobs.project import NAME
from agenthost.jobs.project.approvals import approve, fingerprint_of
from agenthost.jobs.project.file import VERSION, parse_project_file, project_root
from agenthost.toml_text import toml_line

_COMMENTS = {
    "agent": "The agent to use, by the name under which it is declared.",
    "setup": "Installs the dependencies, before the agent starts and before each check.",
    "verify": "Each line must pass. It runs with and without the patch, for a verdict.",
    "allow-host": "Hosts that the agent and the checks may reach.",
    "show": "Hidden paths that they may read.",
    "pass-env": "Variables that they get.",
}


def draft_of(settings: Mapping[str, Any], failed_set_up: str | None = None) -> str:
    """The text of a file with those of the `settings` that have a value."""
    parts = [f"# How Contenox installs and checks this project.\nversion = {VERSION}"]
    for key, comment in _COMMENTS.items():
        if settings.get(key):
            parts.append(f"# {comment}\n{toml_line(key, settings[key])}")
        elif key == "setup" and failed_set_up:
            why = "This failed when it was tried, so jobs use what is installed in the folder."
            parts.append(f"# {why}\n# {toml_line(key, failed_set_up)}")
    return "\n\n".join(parts) + "\n"


def root_for_a_new_file(cwd: Path) -> Path:
    """Return where the project file of `cwd` belongs. Raises `BadRequest` if it has one."""
    root = project_root(cwd)
    if os.path.lexists(root / NAME):
        raise _already_there(root)
    return root


def create_project_file(root: Path, text: str) -> None:
    """Write the file unless one is there, and approve this very text."""
    file = parse_project_file(content := text.encode(errors="replace"), root)
    try:
        with file.path.open("xb") as opened:
            opened.write(content)
    except FileExistsError:
        raise _already_there(root) from None
    except OSError as error:
        raise BadRequest(f"cannot write {file.path}: {error.strerror}") from error
    approve(root, fingerprint_of(file))


def _already_there(root: Path) -> BadRequest:
    return BadRequest(f"{root / NAME} is there already; edit it, or remove it to start again")
