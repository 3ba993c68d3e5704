"""The public catalog of ACP agents: fetch and cache it, search it, and declare its entries."""

from agentregistry.catalog.cache import load_catalog
from agentregistry.catalog.declaring import declare
from agentregistry.catalog.http import CatalogError, Progress
from agentregistry.catalog.index import Catalog, Entry

__all__ = ["Catalog", "CatalogError", "Entry", "Progress", "declare", "load_catalog"]
