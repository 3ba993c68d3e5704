"""Where a request goes, and what is changed in it on the way. No I/O."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

import h11

from agenthost.errors import BadRequest
from agenthost.sandbox.network.failures import ProxyError
from agenthost.sandbox.network.hosts import Host
from agenthost.sandbox.network.peer import Headers

CREDENTIAL_HEADERS = {b"authorization", b"x-api-key", b"x-goog-api-key", b"api-key"}

# RFC 9110, "Connection": these are about one connection, and are not passed on to the next.
_HOP_BY_HOP = {
    b"connection",
    b"host",
    b"keep-alive",
    b"proxy-authenticate",
    b"proxy-authorization",
    b"proxy-connection",
    b"te",
    b"trailer",
    b"upgrade",
}
_FRAMING = {b"content-length", b"transfer-encoding"}


@dataclass(frozen=True)
class Tunnel:
    """The destination of a CONNECT request, to which raw bytes are passed.

    If `inside` is set, we answer the tunnel's TLS ourselves, and it routes each request in there.
    """

    host: Host
    inside: "Callable[[h11.Request], Route | Tunnel] | None" = None


@dataclass(frozen=True)
class Route:
    """An HTTP request as it is to be forwarded.

    `path` includes the query. `headers` has no Host header, and may hold an API key.
    `on_answer` is called with each part of the response's body, before the agent gets it.
    """

    host: Host
    tls: bool
    path: bytes
    headers: Headers = field(repr=False)
    on_answer: Callable[[bytes], None] | None = None

    @property
    def authority(self) -> bytes:
        return str(self.host).removesuffix(":443" if self.tls else ":80").encode()


def route_as_proxy(request: h11.Request) -> Route | Tunnel:
    """Route a proxy request by the destination in its first line, ignoring its Host header."""
    target = request.target.decode()
    if request.method == b"CONNECT":
        if re.fullmatch(r"[^/?#@]+:[0-9]+", target) and (host := Host.of_url(f"http://{target}")):
            return Tunnel(host)
        raise ProxyError(400, "CONNECT needs HOST:PORT")
    match = re.fullmatch(r"(\w+)://[^/?#]*/?([^#]*).*", target)
    if not (match and (host := Host.of_url(target))):
        raise ProxyError(400, "this is a proxy, so a request needs a whole http:// or https:// URL")
    tls = match[1].lower() in ("https", "wss")
    return Route(host, tls, f"/{match[2]}".encode(), end_to_end(request))


class KeyedApi:
    """Routes requests to one API. `keys` has the real key for each of the agent's placeholders."""

    def __init__(self, base_url: str, keys: Mapping[str, str]) -> None:
        if (host := Host.of_url(base_url)) is None:
            raise BadRequest("the API's base URL is not an http:// or https:// URL")
        keys = {placeholder: key.strip() for placeholder, key in keys.items()}
        if not all(key and key.isascii() and key.isprintable() for key in keys.values()):
            raise BadRequest("the API key is empty, or holds a character that a header cannot")
        parts = urlsplit(base_url)
        self.host = host
        self._tls = parts.scheme in ("https", "wss")
        self.base = quote(parts.path.rstrip("/"), safe="/%:@!$&'()*+,;=")
        self._keys = {placeholder.encode(): key.encode() for placeholder, key in keys.items()}

    def route(self, request: h11.Request) -> Route:
        # TRACE, and Microsoft's TRACK, echo the request, which would show the agent the key.
        if request.method.upper() in (b"TRACE", b"TRACK", b"CONNECT"):
            raise ProxyError(403, f"{request.method.decode()} is not passed on to {self.host}")
        if not self._is_below_base(request.target.decode().partition("?")[0]):
            raise ProxyError(403, f"only paths below {self.base}/ are passed on to {self.host}")
        headers = [(name, self._with_key(name, value)) for name, value in end_to_end(request)]
        return Route(self.host, self._tls, request.target, headers)

    def _is_below_base(self, path: str) -> bool:
        # Servers differ in what they take for `..`: some decode twice, or split at `\` or `;`.
        segments = re.split(r"[/\\;#]", unquote(unquote(path)))
        return f"{path}/".startswith(f"{self.base}/") and ".." not in segments

    def _with_key(self, name: bytes, value: bytes) -> bytes:
        """Put the key in a credential header whose whole value is the placeholder.

        If we replaced it anywhere else, the agent could send a malformed credential and read the
        key in the API's error message.
        """
        name, words = name.lower(), value.split()
        has_scheme = name == b"authorization" and len(words) == 2
        if name in CREDENTIAL_HEADERS and (given := b" ".join(words[has_scheme:])) in self._keys:
            return value.removesuffix(given) + self._keys[given]
        return value


def end_to_end(message: h11.Request | h11.Response | h11.InformationalResponse) -> Headers:
    """Return the headers to forward, without hop-by-hop ones. A WebSocket upgrade is kept."""
    values = dict(message.headers)
    lists = b",".join(value for name, value in message.headers if name == b"connection")
    listed = {word.strip() for word in lists.lower().split(b",")}
    dropped = _HOP_BY_HOP | (listed - _FRAMING)
    if values.keys() >= _FRAMING:
        # RFC 9112, "Message Body Length": with both headers, the next server could disagree with us
        # about where the body ends, which allows request smuggling.
        dropped.add(b"content-length")
    headers = [pair for pair in message.headers.raw_items() if pair[0].lower() not in dropped]
    if b"upgrade" in listed and values.get(b"upgrade", b"").lower() == b"websocket":
        headers += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    return headers
