"""Declaring the agents of one settings file."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from agentregistry.catalog import Catalog, CatalogError, Progress, declare, load_catalog
from agentregistry.config import anchored
from agentregistry.errors import ConflictError, InvalidError, RegistryError, StorageError
from agentregistry.importers.editors import acpx_argv, config_of, editor_argv
from agentregistry.importers.files import read_object
from agentregistry.names import is_name
from agentregistry.registry import Registry

_SECTIONS = {"agent_servers": editor_argv, "agents": acpx_argv}
_DECLARING_KEYS = ("type", "command", "args", "argv", "env")
_TAKEN = "a different agent already has that name"


@dataclass(frozen=True)
class Outcome:
    """What became of one entry of a settings file."""

    label: str
    """The entry's key in the file."""
    name: str
    status: Literal["added", "unchanged", "skipped"]
    reason: str = ""
    """Why it was skipped."""
    hint: tuple[str, ...] = ()
    """The next step, as in `RegistryError`."""
    extras: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What else the entry holds that is no part of a declaration, such as `default_model`."""


def import_agents(
    registry: Registry, path: Path, *, progress: Progress | None = None
) -> Iterator[Outcome]:
    """Declare each agent of a Zed, JetBrains or acpx file, as the iteration reaches it.

    No declaration is ever overwritten. An entry that names a catalog agent is added from there.
    """
    settings = read_object(path, unrepeatable=_SECTIONS)
    sections = {key: settings[key] for key in _SECTIONS if settings.get(key) is not None}
    for key, entries in sections.items():
        if not isinstance(entries, dict):
            raise InvalidError(f"{path}: `{key}` should be an object that maps names to agents.")
    importer = _Importer(registry, path, progress)
    for key, entries in sections.items():
        for label, entry in entries.items():
            name = _name_for(label)
            try:
                added = importer.add(key, label, name, entry)
            except StorageError:
                raise
            except RegistryError as error:
                yield Outcome(label, name, "skipped", str(error), error.hint)
            else:
                extras = {k: value for k, value in entry.items() if k not in _DECLARING_KEYS}
                yield Outcome(label, name, "added" if added else "unchanged", extras=extras)


def _name_for(label: str) -> str:
    """A display name such as "Qwen Code" becomes qwen-code, which needs no quoting."""
    label = unicodedata.normalize("NFC", label)
    return label if is_name(label) else "-".join(re.findall(r"\w[\w.]*", label.lower()))


@dataclass
class _Importer:
    registry: Registry
    path: Path
    progress: Progress | None

    def add(self, section: str, label: str, name: str, entry: Any) -> bool:
        """Returns False if it is declared already."""
        if not isinstance(entry, dict):
            raise InvalidError("it should be an object with a `command`")
        old = self.registry.agents.find(name)
        if entry.get("type") in ("registry", "extension") and not entry.get("command"):
            if old and old.registry_id != label:
                raise ConflictError(_TAKEN)
            if not old:
                self._add_from_catalog(label, name, entry.get("env") or {})
            return not old
        config = anchored(config_of(_SECTIONS[section](entry), entry, self.path))
        if old and old.config != config:
            raise ConflictError(_TAKEN)
        if not old:
            self.registry.agents._create(name, config, source="import")
        return not old

    def _add_from_catalog(self, id: str, name: str, env: Any) -> None:
        if not isinstance(env, dict):
            raise InvalidError("its `env` should be an object")
        if isinstance(self._catalog, CatalogError):
            raise self._catalog
        declare(self.registry, self._catalog.get(id), name=name, env=env, progress=self.progress)

    @cached_property
    def _catalog(self) -> Catalog | CatalogError:
        """A failure is remembered too, so that being offline costs one wait, not one an entry."""
        try:
            return load_catalog(self.registry.folder)
        except CatalogError as error:
            return error
