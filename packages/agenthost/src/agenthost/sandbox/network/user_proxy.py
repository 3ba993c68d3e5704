"""Reads the user's own proxy from HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY. No I/O."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network
from urllib.parse import unquote_to_bytes, urlsplit

from agenthost.errors import BadRequest
from agenthost.sandbox.network.hosts import Host


@dataclass(frozen=True)
class UserProxy:
    host: Host
    tls: bool
    credentials: list[tuple[bytes, bytes]] = field(repr=False)
    """The Proxy-Authorization header, if the proxy's URL has a user name."""


def proxy_for(env: Mapping[str, str], target: Host, *, tls: bool) -> UserProxy | None:
    """Return the proxy for `target`, or None for a direct connection.

    Raises `BadRequest` for a proxy that we cannot use, such as a SOCKS one.
    """
    variable = _first_set(env, "https_proxy" if tls else "http_proxy", "all_proxy")
    exceptions = env.get(_first_set(env, "no_proxy"), "").replace(",", " ").split()
    if not variable or target.is_loopback or any(_exempts(e, target) for e in exceptions):
        return None
    url = env[variable].strip()
    url = url if "://" in url else f"http://{url}"
    host = Host.of_url(url)
    # The URL may hold a password, so the error does not repeat it.
    if host is None or not url.lower().startswith("http"):
        what = "names a SOCKS proxy" if url.lower().startswith("socks") else "is not a proxy's URL"
        raise BadRequest(f"{variable} {what}; a closed network needs http://HOST:PORT or https://")
    parts, credentials = urlsplit(url), []
    if parts.username is not None:
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        credentials.append((b"Proxy-Authorization", b"Basic " + b64encode(login)))
    return UserProxy(host, parts.scheme == "https", credentials)


def _first_set(env: Mapping[str, str], *names: str) -> str:
    spellings = (spelling for name in names for spelling in (name, name.upper()))
    return next((spelling for spelling in spellings if env.get(spelling, "").strip()), "")


def _exempts(entry: str, target: Host) -> bool:
    """Whether an entry of NO_PROXY covers `target`. It is `*`, an address range or a domain."""
    with suppress(ValueError):
        network, address = ip_network(entry, strict=False), target.address
        return address is not None and address in network
    with suppress(BadRequest):
        domain = Host.parse(entry.removeprefix("*").removeprefix("."))
        return f".{target.name}".endswith(f".{domain.name}") and domain.port in (None, target.port)
    return entry == "*"
