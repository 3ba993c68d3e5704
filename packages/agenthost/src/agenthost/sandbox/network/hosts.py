"""Which hosts an agent may reach, and at which addresses. No I/O."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import Self
from urllib.parse import urlsplit

from agenthost.errors import BadRequest

Address = IPv4Address | IPv6Address

DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
LOWEST_PORT = 1024
"""Inside a sandbox, we cannot listen on a lower one."""

_FORM = "write HOST or HOST:PORT, such as example.com, *.example.com or [::1]:8080"
_METADATA = {
    "metadata",
    "metadata.google.internal",
    "metadata.goog",
    "fd00:ec2::254",
    "fd00:ec2::23",
    "fd20:ce::254",
    "100.100.100.200",
}
_NAT64 = IPv6Network("64:ff9b::/96")


@dataclass(frozen=True)
class Host:
    """A destination, or a pattern of destinations.

    `name` is in lower-case ASCII, and an IPv6 address has no brackets. Without a `port`, it stands
    for ports 80 and 443. `may_be_private` lets the name resolve to a private address, as a
    company's gateway does, though never to a loopback or link-local one.
    """

    name: str
    port: int | None = None
    may_be_private: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `HOST[:PORT]`, or raise `BadRequest`."""
        try:
            name, port = _split(text)
            return cls(_normal_name(name), port)
        except ValueError as error:
            raise BadRequest(f"{text!r} is not a host: {error}; {_FORM}") from error

    @classmethod
    def of_url(cls, url: str) -> Self | None:
        """The one host and port of an http, https, ws or wss URL. None for any other text."""
        with suppress(ValueError):
            parts = urlsplit(url)
            name, port = _split(parts.netloc.rpartition("@")[2])
            name = _normal_name(name)
            if parts.scheme in DEFAULT_PORTS and "*" not in name:
                return cls(name, port or DEFAULT_PORTS[parts.scheme])
        return None

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port is None else f"{name}:{self.port}"

    @property
    def address(self) -> Address | None:
        """The address, if the host is given as one and not by name."""
        try:
            return parse_address(self.name)
        except ValueError:
            return None

    @property
    def is_loopback(self) -> bool:
        address = self.address
        return address.is_loopback if address else self.name == "localhost"

    def covers(self, target: "Host") -> bool:
        """Whether allowing this host allows `target`, which is one name or address and a port."""
        if target.port not in ((self.port,) if self.port else (80, 443)):
            return False
        if self.name == "localhost":
            return target.is_loopback
        patterns, labels = self.name.split("."), target.name.split(".")
        if patterns[0] == "*":
            # A leading `*.` matches one or more labels. Any other `*` matches within one label.
            labels = labels[-len(patterns) :]
        return len(labels) == len(patterns) and all(map(fnmatchcase, labels, patterns))


ANY_PUBLIC_HOST = Host("*")
"""Covers every name and address. `admits` still refuses those that are not public."""


def is_metadata_service(blocked: str) -> bool:
    """Whether a `HOST:PORT` is where a cloud machine gets its credentials, or else link-local.

    We never advise allowing one, since the agent would then have all of that machine's access.
    """
    with suppress(BadRequest):
        address = (host := Host.parse(blocked)).address
        return host.name in _METADATA or bool(address and _final_address(address).is_link_local)
    return False


def allowed_host(text: str) -> Host:
    """Read a value of `--allow-host`. Raises `BadRequest` for a port that we cannot forward."""
    host = Host.parse(text)
    if host.is_loopback and (host.port or 0) < LOWEST_PORT:
        problem = (
            f"{host} is on this machine, where only a port from {LOWEST_PORT} up can be allowed"
        )
        raise BadRequest(f"{problem}; give one, as in localhost:8080")
    return host


def admits(allowed: Sequence[Host], target: Host, address: Address) -> bool:
    """Whether `target` may be reached at `address`, which is what its name resolved to.

    Whoever controls an allowed name can point it at this machine or its local network. So an
    address that is not public must itself be allowed, on that port. The exception is a private
    address of a host with `may_be_private`.
    """
    entries = [host for host in allowed if host.covers(target)]
    if not entries:
        return False
    named = (host for host in allowed if host != ANY_PUBLIC_HOST)
    if any(host.covers(Host(str(address), target.port)) for host in named):
        return True
    final = _final_address(address)
    # Linux takes the unspecified address, 0.0.0.0 or ::, to mean this machine.
    is_local = final.is_loopback or final.is_link_local or final.is_unspecified
    if is_local or final.is_multicast or final.is_reserved:
        return False
    is_public = final.is_global and not (final.version == 6 and final.is_site_local)
    return is_public or any(host.may_be_private for host in entries)


def parse_address(text: str) -> Address:
    """Parse an address. An IPv4-mapped one, such as ::ffff:10.0.0.1, is returned as IPv4."""
    address = ip_address(text)
    return (address.ipv4_mapped or address) if address.version == 6 else address


def _final_address(address: Address) -> Address:
    """Where packets end up: NAT64 and 6to4 gateways pass them on to an embedded IPv4 address."""
    if address.version == 4:
        return address
    return IPv4Address(address.packed[-4:]) if address in _NAT64 else address.sixtofour or address


def _split(text: str) -> tuple[str, int | None]:
    if "/" in text:
        raise ValueError("it is a URL" if "://" in text else "it has a path or a netmask")
    match = re.fullmatch(r"(\[[^\]]*\]|[^:]*)(?::([^:]*))?", text)
    if not match:
        raise ValueError("it has several colons, and an IPv6 address needs brackets")
    name, port = match.groups()
    if port is None:
        return name, None
    if not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536):
        raise ValueError("its port is not a number from 1 to 65535")
    return name, int(port)


def _normal_name(name: str) -> str:
    if name.startswith("["):
        if re.fullmatch(r"\[[0-9a-fA-F.]*:[0-9a-fA-F.:]*\]", name):
            with suppress(ValueError):
                return str(parse_address(name[1:-1]))
        raise ValueError("its brackets do not hold an IPv6 address")
    name = _to_ascii(name).lower().removesuffix(".")
    labels = name.split(".")
    if not name:
        raise ValueError("its name is empty")
    if len(name) > 253 or not all(0 < len(label) < 64 for label in labels):
        raise ValueError("its name is too long, or has an empty part")
    if not re.fullmatch(r"[a-z0-9_.*-]+", name):
        raise ValueError("its name has a character that no host has")
    if "*" in labels[-1]:
        raise ValueError("a * needs a domain after it")
    # A resolver reads 127.1 and 0x7f000001 as addresses, so they must not be accepted as names.
    if re.fullmatch(r"[0-9]+|0x[0-9a-f]*", labels[-1]):
        try:
            IPv4Address(name)
        except ValueError:
            raise ValueError("an IPv4 address is four numbers from 0 to 255") from None
    return name


def _to_ascii(name: str) -> str:
    if name.isascii():
        return name
    # Python has IDNA 2003, which turns these letters into others: faß.de would allow fass.de.
    if len(name) <= 253 and not re.search("[ßẞς\u200c\u200d]", name):
        with suppress(UnicodeError):
            return name.encode("idna").decode()
    raise ValueError("this international name must be given in its xn-- form")
