"""What a sandbox with a closed network may reach, and the variables that lead it to our proxy."""

import json
import os
import re
import shutil
import socket
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from anyio.abc import TaskGroup

from agenthost.errors import BadRequest
from agenthost.local.folders import real_path
from agenthost.local.variables import SHIMS
from agenthost.sandbox.network.dialer import Gate
from agenthost.sandbox.network.hosts import LOWEST_PORT, Host
from agenthost.sandbox.network.narrow import NarrowApi, NarrowRouter
from agenthost.sandbox.network.proxy import Proxy
from agenthost.sandbox.network.routes import KeyedApi
from agenthost.sandbox.site import PLACEHOLDER, ApiKey
from agenthost.sandbox.view import TRUSTED

URL_SETTING = re.compile(r"""(?i)(?:base_?url|api_?base)["' ]{0,9}[=:]["' ]{0,9}([^\s"',]+)""")
_URL_VARIABLE = re.compile(r"(?i).*(url|_base|endpoint|_host)")
# The sandbox's loopback is its own, so every port is free.
_FIRST_PORT = 19780


@dataclass(frozen=True)
class Network:
    """The ways out of a closed network."""

    hosts: Sequence[Host] = ()
    keys: Sequence[ApiKey] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The user's variables, which may name their own proxy and certificate authorities."""
    before_connecting: Gate | None = None
    narrow_apis: Sequence[NarrowApi] = ()
    narrow_hosts: Sequence[Host] = ()
    """Hosts that are reached only through the filter of `narrow_hosts.py`."""


class Egress:
    """Serves a `Network` to one sandbox.

    We listen on four kinds of port on the sandbox's loopback: one for the HTTP proxy, one for each
    allowed port of the real loopback, one for each narrow API, and one for each API whose key stays
    outside. A program gets our port as an API's base URL, and a placeholder as its key.

    If there are narrow hosts, the certificates to trust are written to the folder `trusted`, which
    the sandbox must show at `TRUSTED`.
    """

    def __init__(
        self, network: Network, on_blocked: Callable[[str], None], trusted: Path | None = None
    ) -> None:
        hosts, narrow, certify = network.hosts, network.narrow_hosts, None
        self._trust: dict[str, str] = {}
        if narrow and trusted:
            from agenthost.sandbox.network.authority import Authority

            trusted.mkdir()
            certify = (authority := Authority()).context_for
            for variable, content in authority.bundles(network.env).items():
                (trusted / variable).write_bytes(content)
                self._trust[variable] = str(TRUSTED / variable)
        gate = network.before_connecting
        self.proxy = Proxy(
            hosts, on_blocked, network.env, gate=gate, narrow=narrow, certify=certify
        )
        local = (host for host in hosts if host.is_loopback)
        self._forwarded = {h.port: h for h in local if h.port and h.port >= LOWEST_PORT}
        free_ports = (port for port in count(_FIRST_PORT) if port not in self._forwarded)
        self._proxy_port = next(free_ports)
        self._reaches_out = not all(host.is_loopback for host in (*hosts, *narrow))
        urls = dict.fromkeys(key.url for key in network.keys)
        self._apis = {
            next(free_ports): _Api(url, [key for key in network.keys if key.url == url])
            for url in urls
        }
        self._narrow = {next(free_ports): api for api in network.narrow_apis}
        self._router = NarrowRouter(network.narrow_apis, hosts)

    def variables_for(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to `env`: the proxy's, and a placeholder for each key."""
        proxy = f"http://127.0.0.1:{self._proxy_port}"
        added = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), proxy)
        added["no_proxy"] = "localhost,127.0.0.1,::1"
        added |= {k.upper(): v for k, v in added.items()} | {"NODE_USE_ENV_PROXY": "1"}
        for name, options in self._options_for(env).items():
            added[name] = f"{env.get(name, '')} {options}".lstrip()
        for port, api in self._apis.items():
            added |= api.variables_for({**env, **added}, port)
        for port, narrow in self._narrow.items():
            added[narrow.url_variable] = f"http://127.0.0.1:{port}{urlsplit(narrow.url).path}"
        return added | self._trust

    def _options_for(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the options for Node and Java, by the variable that passes them."""
        # Java ignores `https_proxy`. It adds the loopback's addresses to `nonProxyHosts` itself.
        properties = {"http.nonProxyHosts": "localhost"}
        for scheme in ("http", "https"):
            properties[f"{scheme}.proxyHost"] = "127.0.0.1"
            properties[f"{scheme}.proxyPort"] = str(self._proxy_port)
        java = " ".join(f"-D{name}={value}" for name, value in properties.items())
        options = {
            "GRADLE_OPTS": java,
            # From version 3.9, Maven heeds Java's properties only if it is told to.
            "MAVEN_OPTS": f"{java} -Daether.connector.http.useSystemProperties=true",
        }
        # Node 22 warns at each start that its use of a proxy is experimental. Other versions do not
        # get the option against that: they need none, and Node 18 would refuse to start.
        if _node_version(env) == 22:
            options["NODE_OPTIONS"] = "--disable-warning=UNDICI-EHPA"
        # Only this variable reaches every Java program, and each one then says so on its stderr.
        # That could fail a test, so it is set only if there is a host to reach.
        return options | ({"JAVA_TOOL_OPTIONS": java} if self._reaches_out else {})

    @property
    def addresses(self) -> str:
        """Where `inside.py` must listen."""
        ours = [f"127.0.0.1:{port}" for port in (self._proxy_port, *self._apis, *self._narrow)]
        for port, host in self._forwarded.items():
            ours += [
                f"{at}:{port}" for at in ([host.name] if host.address else ["127.0.0.1", "::1"])
            ]
        return " ".join(ours)

    def serve(self, listener: socket.socket, tasks: TaskGroup) -> None:
        if (port := listener.getsockname()[1]) in self._forwarded:
            tasks.start_soon(self.proxy.forward, listener, self._forwarded[port])
        elif port in self._apis:
            api = self._apis[port]
            tasks.start_soon(self.proxy.add_key, listener, api.url, api.secrets)
        elif narrow := self._narrow.get(port):
            route = partial(self._router.route, narrow)
            tasks.start_soon(self.proxy.reverse, listener, route, self._router.hosts_of(narrow))
        else:
            tasks.start_soon(self.proxy.serve, listener)


def hosts_of(urls: Iterable[str]) -> list[Host]:
    """Return the hosts of URLs that the user configured. These may be on a private network."""
    return [replace(host, may_be_private=True) for host in map(Host.of_url, urls) if host]


def base_url_hosts(variables: Mapping[str, str], settings: str = "") -> list[Host]:
    """Return the hosts of the base URLs in these variables, and in the text of some settings."""
    named = [url for name, url in variables.items() if _URL_VARIABLE.fullmatch(name)]
    return hosts_of([*named, *URL_SETTING.findall("\n".join([*variables.values(), settings]))])


def _node_version(env: Mapping[str, str]) -> int | None:
    """Return the major version of the Node on PATH, from the headers that come with it.

    It is not run, since we are outside the sandbox and PATH may lead into the project.
    """
    folders = [each for each in env.get("PATH", "").split(":") if Path(each).name != SHIMS]
    if program := shutil.which("node", path=":".join(folders)):
        header = real_path(program).parent.parent / "include/node/node_version.h"
        with suppress(OSError):
            if found := re.search(rb"#define NODE_MAJOR_VERSION (\d{1,9})", header.read_bytes()):
                return int(found[1])
    return None


class _Api:
    """The API at `url`, with a placeholder for each of its keys, and for a login in the URL.

    Raises `BadRequest` if the proxy could not use that API.
    """

    def __init__(self, url: str, keys: Sequence[ApiKey]) -> None:
        self.url, self._keys = url, {_placeholder(): key for key in keys}
        self.secrets = {placeholder: each.key for placeholder, each in self._keys.items()}
        """What the proxy puts into a request for each placeholder."""
        for placeholder, each in self._keys.items():
            try:
                KeyedApi(url, {placeholder: each.key})
            except BadRequest as error:
                problem = f"cannot use {each.variable} with {each.url_variable}: {error}"
                raise BadRequest(problem) from None
        self._parts, self._login = urlsplit(url), ""
        if login := self._parts.netloc.rpartition("@")[0]:
            # An HTTP client sends a URL's login as `Authorization: Basic`.
            stand_in, (user, _, password) = f"user:{_placeholder()}", login.partition(":")
            self.secrets[_basic(stand_in)] = _basic(f"{user}:{password}")
            self._login = f"{stand_in}@"

    def variables_for(self, env: Mapping[str, str], port: int) -> dict[str, str]:
        """Return what leads a program with `env` to this API at our `port`."""
        ours = self._parts._replace(scheme="http", netloc=f"{self._login}127.0.0.1:{port}").geturl()
        added = {}
        for placeholder, key in self._keys.items():
            if key.variable not in env:
                continue
            added[key.variable] = placeholder
            if (name := key.settings_variable) and name in env:
                added[name] = env[name].replace(json.dumps(self.url), json.dumps(ours))
            if not (name and name in env) or env.get(key.url_variable) == self.url:
                added[key.url_variable] = ours
        return added


def _placeholder() -> str:
    return PLACEHOLDER + os.urandom(8).hex()


def _basic(login: str) -> str:
    return b64encode(unquote_to_bytes(login)).decode()
