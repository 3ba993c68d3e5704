"""Declared agents."""

import json
import os
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from agentregistry.config import AgentConfig, anchored
from agentregistry.database import Database, now
from agentregistry.downloads import delete_download, download_folder
from agentregistry.errors import ConflictError
from agentregistry.folders import writing_in
from agentregistry.logins import read_logins, write_logins
from agentregistry.mcp_servers import McpServers
from agentregistry.names import check_name, not_found


@dataclass(frozen=True)
class Agent:
    """A declared agent, as it is stored."""

    id: str
    name: str
    kind: Literal["external", "chain"]
    enabled: bool
    config: AgentConfig
    source: str
    """Where the declaration came from: "manual", "catalog" or "import"."""
    registry_id: str | None
    """Its id in the public catalog, if it came from there."""
    registry_version: str | None
    created_at: datetime
    updated_at: datetime


def _read(row: sqlite3.Row) -> Agent:
    return Agent(
        id=row["id"],
        name=row["name"],
        kind=row["kind"],
        enabled=bool(row["enabled"]),
        config=AgentConfig.model_validate_json(row["config_json"]),
        source=row["source"],
        registry_id=row["registry_id"],
        registry_version=row["registry_version"],
        created_at=datetime.fromisoformat(row["created_at"]),
        updated_at=datetime.fromisoformat(row["updated_at"]),
    )


def _kind(config: AgentConfig) -> str:
    return "chain" if config.chain else "external"


class Agents:
    """The declared agents, as `Registry.agents`. Paths in a config are stored as absolute ones."""

    def __init__(self, database: Database, mcp_servers: McpServers) -> None:
        self._database = database
        self._mcp_servers = mcp_servers

    def create(self, name: str, config: AgentConfig, *, replace: bool = False) -> Agent:
        """Declare an agent. Repeating a declaration changes nothing; another needs `replace`."""
        return self._create(name, config, replace=replace, source="manual")

    def _create(
        self,
        name: str,
        config: AgentConfig,
        *,
        replace: bool = False,
        source: str,
        registry_id: str | None = None,
        registry_version: str | None = None,
        catalog_env: Mapping[str, str] | None = None,
    ) -> Agent:
        """`catalog_env` is the part of the config's `env` that the catalog chose, not the user."""
        config = anchored(config)
        origin = (source, registry_id, registry_version)
        with self._database.transaction():
            old = self._admit(name, config, replace)
            if old and old.config == config:
                same_origin = origin == (old.source, old.registry_id, old.registry_version)
                if same_origin or not replace:
                    return old
            moment = now()
            self._database.execute("DELETE FROM agents WHERE name = ?", name)
            self._database.execute(
                "INSERT INTO agents (id, name, kind, enabled, config_json, source, registry_id, "
                "registry_version, created_at, updated_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                old.id if old else os.urandom(16).hex(),
                name,
                _kind(config),
                old.enabled if old else True,
                config.model_dump_json(),
                *origin,
                old.created_at.isoformat() if old else moment,
                moment,
            )
            if catalog_env:
                self._database.execute(
                    "INSERT INTO catalog_env VALUES (?, ?)", name, json.dumps(dict(catalog_env))
                )
            agent = self.get(name)
        if old:
            self._delete_unused_download(old.registry_id, old.registry_version)
        return agent

    def find(self, name: str) -> Agent | None:
        return self._database.named(_read, "agents", name)

    def get(self, name: str) -> Agent:
        if agent := self.find(name):
            return agent
        raise not_found("agent", name, self._database.names("agents"), "list_agents")

    def list(self) -> list[Agent]:
        return self._database.select(_read, "SELECT * FROM agents ORDER BY name")

    def update(self, name: str, config: AgentConfig, *, was: AgentConfig | None = None) -> Agent:
        """Change an agent's config. With `was`, only if that is still the stored one."""
        config = anchored(config)
        with self._database.transaction():
            old = self.get(name)
            if was is not None and old.config != was:
                raise ConflictError(
                    f"another process changed {name!r} meanwhile.", hint=("show_agent", name)
                )
            self._check_servers(config)
            self._database.execute(
                "UPDATE agents SET kind = ?, config_json = ?, updated_at = ? WHERE id = ?",
                _kind(config),
                config.model_dump_json(),
                now(),
                old.id,
            )
            return self.get(name)

    def remember_login(self, name: str, method: str | None) -> None:
        """Keep the id of the method by which the user logged in, or with None forget it."""
        folder = self._database.path.parent
        with self._database.transaction():  # It serves as the file's lock.
            logins = read_logins(folder) | {self.get(name).id: method or ""}
            write_logins(folder, {id: chosen for id, chosen in logins.items() if chosen})

    def enable(self, name: str) -> Agent:
        return self._set_enabled(name, True)

    def disable(self, name: str) -> Agent:
        """Keep the declaration, but refuse to resolve it."""
        return self._set_enabled(name, False)

    def remove(self, name: str) -> None:
        """Forget an agent, and delete its catalog download unless something else uses it."""
        with self._database.transaction():
            agent = self.get(name)
            self._database.execute("DELETE FROM agents WHERE id = ?", agent.id)
            self._database.execute("DELETE FROM agent_defaults WHERE agent_id = ?", agent.id)
        self._delete_unused_download(agent.registry_id, agent.registry_version)

    def _set_enabled(self, name: str, enabled: bool) -> Agent:
        with self._database.transaction():
            self._database.execute(
                "UPDATE agents SET enabled = ?, updated_at = ? WHERE id = ?",
                enabled,
                now(),
                self.get(name).id,
            )
            return self.get(name)

    def _admit(self, name: str, config: AgentConfig, replace: bool) -> Agent | None:
        """Raise unless `create` would accept this. Returns the agent that has the name now."""
        old = self.find(check_name(name))
        self._check_servers(config)
        if old and old.config != config and not replace:
            raise ConflictError(
                f"a different agent is already named {name!r}. Choose another name.",
                hint=("replace",),
            )
        return old

    def _users_env(self, agent: Agent) -> dict[str, str]:
        """The variables that the user set or changed, as opposed to the catalog."""
        query = "SELECT env_json FROM catalog_env WHERE agent = ?"
        rows = self._database.select(lambda row: json.loads(row[0]), query, agent.name)
        supplied = rows[0] if rows else {}
        return {key: value for key, value in agent.config.env.items() if supplied.get(key) != value}

    def _check_servers(self, config: AgentConfig) -> None:
        for server in config.mcp_servers:
            self._mcp_servers.get(server)

    def _delete_unused_download(self, registry_id: str | None, version: str | None) -> None:
        if not registry_id or not version:
            return
        folder = download_folder(self._database.path.parent, registry_id, version)
        with self._database.transaction():
            programs = [agent.config for agent in self.list()] + self._mcp_servers.list()
            words = [word for each in programs for word in (each.command or "", *each.args)]
            if folder.is_dir() and not any(f"/{folder.name}/" in word for word in words):
                with writing_in(folder.parent):
                    delete_download(folder)
