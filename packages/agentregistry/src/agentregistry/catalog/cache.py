"""Getting the catalog: from the cache while that is fresh, else from the network."""

import json
import os
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

from agentregistry.catalog.http import CatalogError, fetch
from agentregistry.catalog.index import Catalog, read_index
from agentregistry.folders import state_folder, write_json
from agentregistry.masking import mask_urls

PUBLIC_URL = "https://cdn.agentclientprotocol.com/registry/v1/latest/registry.json"
FRESH_FOR = timedelta(hours=24)
MAX_BYTES = 4 << 20
SILENCE_SECONDS = 4
TOTAL_SECONDS = 20
_FORMAT = 1


def load_catalog(
    folder: Path | None = None, *, refresh: bool = False, url: str | None = None
) -> Catalog:
    """The catalog at `url`, by default `CONTENOX_CATALOG_URL` or the public one.

    It is cached in `folder`, by default the state folder. If it cannot be fetched, the cached
    copy is returned with its `refresh_error` set.
    """
    url = url or os.environ.get("CONTENOX_CATALOG_URL") or PUBLIC_URL
    digest = sha256(os.fsencode(url)).hexdigest()[:16]
    path = (folder or state_folder()) / f"catalog-{digest}.json"
    moment = datetime.now(UTC)
    cached = _read_cache(path)
    if cached and not refresh and timedelta() <= moment - cached.fetched_at < FRESH_FOR:
        return cached
    try:
        index = _fetch_index(url)
        catalog = read_index(index, moment)
    except CatalogError as error:
        if cached:
            return replace(cached, refresh_error=str(error))
        raise CatalogError(
            f"{error}, and there is no cached catalog.", hint=("add_by_command",)
        ) from None
    write_json(path, {"format": _FORMAT, "fetched_at": moment.isoformat(), "index": index})
    return catalog


def _read_cache(path: Path) -> Catalog | None:
    """A cache that is missing, damaged or of another format is simply fetched again."""
    try:
        record = json.loads(path.read_bytes())
        if record["format"] != _FORMAT:
            return None
        fetched_at = datetime.fromisoformat(record["fetched_at"]).astimezone(UTC)
        return read_index(record["index"], fetched_at)
    except (OSError, ValueError, LookupError, TypeError, RecursionError, CatalogError):
        return None


def _fetch_index(url: str) -> object:
    deadline = time.monotonic() + TOTAL_SECONDS
    body = bytearray()
    for piece in fetch(url, max_bytes=MAX_BYTES, silence=SILENCE_SECONDS):
        body += piece
        if time.monotonic() > deadline:
            raise CatalogError(f"{mask_urls(url)} took more than {TOTAL_SECONDS} s")
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise CatalogError(f"{mask_urls(url)} is not JSON ({error})") from None
