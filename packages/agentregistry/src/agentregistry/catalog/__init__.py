"""The public catalog of ACP agents: fetch and cache it, search it, and declare its entries."""

from agentregistry.catalog._cache import load_catalog
from agentregistry.catalog._declare import declare
from agentregistry.catalog._http import CatalogError, Progress
from agentregistry.catalog._index import Catalog, Entry

__all__ = ["Catalog", "CatalogError", "Entry", "Progress", "declare", "load_catalog"]
