"""Turning a catalog entry into a declared agent."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentregistry.agents import Agent
from agentregistry.catalog.distributions import Binary, choose
from agentregistry.catalog.http import CatalogError, Progress
from agentregistry.catalog.index import Entry
from agentregistry.config import AgentConfig, anchored
from agentregistry.downloads import download_folder
from agentregistry.registry import Registry


def declare(
    registry: Registry,
    entry: Entry,
    *,
    name: str | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    mcp_servers: Sequence[str] = (),
    sandbox: bool = False,
    replace: bool = False,
    progress: Progress | None = None,
) -> Agent:
    """Declare `entry`, pinned to its version, and download it if it is a binary.

    With `replace`, what the user set on the agent of that name is kept.
    """
    agents, name = registry.agents, name or entry.id
    distribution = choose(entry)
    folder = download_folder(registry.folder, entry.id, entry.version)
    if isinstance(distribution, Binary):
        command, *args = distribution.argv(folder)
    else:
        command, *args = distribution.argv(entry.version)
    kept = _users_settings(registry, name, entry) if replace else {}
    users_env = kept.get("env", {}) | dict(env or {})
    catalog_env = {k: v for k, v in (distribution.env or {}).items() if k not in users_env}
    settings = kept | {
        "command": command,
        "args": args,
        "env": catalog_env | users_env,
        "cwd": cwd or kept.get("cwd"),
        "mcp_servers": list(dict.fromkeys([*kept.get("mcp_servers", ()), *mcp_servers])),
        "sandbox": sandbox or kept.get("sandbox", False),
    }
    config = anchored(AgentConfig.parse(settings, f"cannot add {entry.id}"))
    agents._admit(name, config, replace)  # Refuse before a long download, not after it.
    if isinstance(distribution, Binary):
        try:
            distribution.install(folder, progress)
        except CatalogError as error:
            raise CatalogError(
                f"cannot add {entry.id}: {error}. Nothing was installed.", hint=("refresh_catalog",)
            ) from error
    try:
        return agents._create(
            name,
            config,
            replace=replace,
            source="catalog",
            registry_id=entry.id,
            registry_version=entry.version,
            catalog_env=catalog_env,
        )
    except BaseException:
        agents._delete_unused_download(entry.id, entry.version)
        raise


def _users_settings(registry: Registry, name: str, entry: Entry) -> dict[str, Any]:
    old = registry.agents.find(name)
    if not old:
        return {}
    kept = old.config.model_dump(include={"cwd", "mcp_servers", "sandbox", "sandbox_write"})
    # An endpoint's env holds its token, which a local program must not get.
    if old.config.transport == "stdio":
        kept["env"] = registry.agents._users_env(old)
    if old.registry_id == entry.id:
        kept["profile"] = old.config.profile
    return kept
