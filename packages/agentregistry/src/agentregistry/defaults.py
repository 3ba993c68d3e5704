"""The command-line options that are stored for an agent. What they mean is not known here."""

import json
from collections.abc import Callable

from agentregistry.agents import Agents
from agentregistry.database import Database

StoredOptions = dict[str, list[str]]
"""Each flag, such as `--allow`, with its values as they were typed. A switch has none."""


class AgentDefaults:
    def __init__(self, database: Database, agents: Agents) -> None:
        self._database, self._agents = database, agents

    def get(self, name: str) -> StoredOptions:
        """Empty for an agent that is not declared."""
        if self._database.is_outdated or (agent := self._agents.find(name)) is None:
            return {}
        query = "SELECT options_json FROM agent_defaults WHERE agent_id = ?"
        found = self._database.select(lambda row: dict(json.loads(row[0])), query, agent.id)
        return found[0] if found else {}

    def change(self, name: str, changed: Callable[[StoredOptions], StoredOptions]) -> None:
        """Store what `changed` makes of the present options, with no other writer in between."""
        with self._database.transaction():
            self._database.execute(
                "INSERT OR REPLACE INTO agent_defaults VALUES (?, ?)",
                self._agents.get(name).id,
                json.dumps(changed(self.get(name))),
            )
