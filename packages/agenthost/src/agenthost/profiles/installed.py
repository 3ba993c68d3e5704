"""Finds the known agents that are installed on this machine."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agenthost.profiles.profile import built_in


@dataclass(frozen=True)
class InstalledAgent:
    """An agent with the `command` that starts it, or else the `catalog_id` of its ACP adapter."""

    name: str
    command: Sequence[str] = ()
    catalog_id: str = ""


def installed_agents(search_path: str | None = None) -> Iterator[InstalledAgent]:
    for profile in built_in().values():
        if profile.command and shutil.which(profile.command[0], path=search_path):
            yield InstalledAgent(profile.name, profile.command)
        elif profile.adapts and shutil.which(profile.adapts, path=search_path):
            yield InstalledAgent(profile.name, catalog_id=profile.catalog_ids[0])
