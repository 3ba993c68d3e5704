"""The catalog's index. Each entry is read alone, so that an odd one costs only itself."""

import platform
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from agentregistry.catalog.http import CatalogError
from agentregistry.names import is_name, not_found
from agentregistry.values import Text, explain

_MACHINES = {"arm64": "aarch64", "amd64": "x86_64"}

# What is only shown to people is not worth losing an entry over.
_Label = Annotated[str, BeforeValidator(lambda value: value if isinstance(value, str) else "")]


def this_platform() -> str:
    machine = platform.machine().lower()
    return f"{platform.system().lower()}-{_MACHINES.get(machine, machine)}"


class Entry(BaseModel):
    """One agent of the catalog."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: Text
    version: str = Field(pattern=r"^[0-9A-Za-z][0-9A-Za-z.+_-]{0,63}$")
    name: _Label = ""
    description: _Label = ""
    distribution: dict[str, Any]
    """As published. Only the part that is used is validated."""

    @property
    def kinds(self) -> list[str]:
        """Which of "binary", "npx" and "uvx" it offers for this platform, the preferred first."""
        binaries = self.distribution.get("binary")
        native = isinstance(binaries, dict) and this_platform() in binaries
        packaged = [kind for kind in ("npx", "uvx") if self.distribution.get(kind)]
        return ["binary", *packaged] if native else packaged


@dataclass(frozen=True)
class Catalog:
    """The catalog, as it was at one moment."""

    entries: tuple[Entry, ...]
    skipped: tuple[str, ...]
    """For each entry that could not be read, which and why."""
    fetched_at: datetime
    refresh_error: str | None = None
    """Why this is a cached copy, if a newer one was wanted."""

    def search(self, text: str = "") -> list[Entry]:
        """The entries whose id, name or description holds every word of `text`."""
        words = text.casefold().split()

        def matches(entry: Entry) -> bool:
            about = f"{entry.id} {entry.name} {entry.description}".casefold()
            return all(word in about for word in words)

        return list(filter(matches, self.entries))

    def get(self, id: str) -> Entry:
        for entry in self.entries:
            if entry.id == id:
                return entry
        raise not_found("catalog agent", id, (entry.id for entry in self.entries), "search_catalog")


def read_index(index: object, fetched_at: datetime) -> Catalog:
    agents = index.get("agents") if isinstance(index, dict) else None
    if not isinstance(agents, list):
        raise CatalogError("the catalog has no list of `agents`")
    entries: dict[str, Entry] = {}
    skipped = []
    for number, item in enumerate(agents, 1):
        try:
            entry = Entry.model_validate(item)
        except ValidationError as error:
            label = item.get("id", number) if isinstance(item, dict) else number
            skipped.append(f"entry {label!r:.100}: {explain(error)}")
            continue
        if entry.id in entries or not is_name(entry.id):
            skipped.append(f"entry {entry.id!r:.100}: its id is repeated, or is not a name")
        else:
            entries[entry.id] = entry
    if skipped and not entries:
        raise CatalogError(f"no entry of the catalog can be read ({skipped[0]})")
    return Catalog(tuple(entries[id] for id in sorted(entries)), tuple(skipped), fetched_at)
