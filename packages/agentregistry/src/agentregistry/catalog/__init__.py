"""The public catalog of ACP agents: fetch and cache it, search it, and declare its entries."""

from agentregistry.catalog.cache import load_catalog
from agentregistry.catalog.declaring import declare
from agentregistry.catalog.http import CatalogError, Progress
from agentregistry.catalog.index import Catalog, Entry
from agentregistry.exports import claim_exports

__all__ = ["Catalog", "CatalogError", "Entry", "Progress", "declare", "load_catalog"]
claim_exports(__name__)
