"""What an agent in a closed network may reach, and the variables that lead it to our proxy."""

import os
import re
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from urllib.parse import urlsplit

from anyio.abc import TaskGroup

from agenthost.errors import BadRequest
from agenthost.launch.fetchers import chosen_registries, fetcher_of
from agenthost.launch.isolation import named_in
from agenthost.launch.launch import Launch
from agenthost.launch.network.hosts import Host
from agenthost.launch.network.proxy import Proxy
from agenthost.launch.network.routes import KeyedApi

# The sandbox's loopback is its own, so every port is free.
_FIRST_PORT = 19780
_LOWEST_PORT = 1024
_URL_VARIABLE = re.compile(r"(?i).*(url|_base|endpoint|_host)")
_URL_SETTING = re.compile(r"""(?i)(?:base_?url|api_?base)["' ]{0,9}[=:]["' ]{0,9}([^\s"',]+)""")


@dataclass(frozen=True)
class _StandIn:
    """An API whose key stays outside the sandbox.

    The agent gets the placeholder as its key, and a port of our proxy as the API's base URL.
    """

    url: str
    placeholder: str
    key: str = field(repr=False)


class Egress:
    """The ways out of one sandbox whose network is closed.

    We listen on three kinds of port on the sandbox's loopback: one for the HTTP proxy, one for each
    allowed port of the real loopback, and in isolation one for each `_StandIn`.

    `agents` are the launch and then its delegates. `env` is the launch's environment.
    """

    def __init__(
        self, agents: Sequence[Launch], env: Mapping[str, str], on_blocked: Callable[[str], None]
    ) -> None:
        launch = agents[0]
        assert launch.sandbox is not None and launch.sandbox.hosts is not None
        users = launch.isolation.users_env if launch.isolation else launch.inherited_env
        self.agent_env: dict[str, str] = {}
        """Variables for the agent alone. `env` has those for its terminals too."""
        hosts = [
            *map(_reachable, launch.sandbox.hosts),
            *(h for a in agents for h in _own_hosts(a)),
        ]
        self._registries = [
            h for a in agents for h in self._registries_of(a, users) if h not in hosts
        ]
        self.proxy = Proxy([*hosts, *self._registries], on_blocked, {**users, **env})
        local = (host for host in (*hosts, *self._registries) if host.is_loopback)
        self._forwarded = {h.port: h for h in local if h.port and h.port >= _LOWEST_PORT}
        self._free_ports = (port for port in count(_FIRST_PORT) if port not in self._forwarded)
        self._proxy_port = next(self._free_ports)
        self._stand_ins: dict[int, _StandIn] = {}
        for agent in agents if launch.isolation else ():
            self._keep_keys(agent, env)

    @property
    def env(self) -> dict[str, str]:
        proxy = f"http://127.0.0.1:{self._proxy_port}"
        names = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), proxy)
        names["no_proxy"] = "localhost,127.0.0.1,::1"
        return names | {k.upper(): v for k, v in names.items()} | {"NODE_USE_ENV_PROXY": "1"}

    @property
    def addresses(self) -> str:
        """Where `inside.py` must listen."""
        ours = [f"127.0.0.1:{port}" for port in (self._proxy_port, *self._stand_ins)]
        for port, host in self._forwarded.items():
            ours += [
                f"{at}:{port}" for at in ([host.name] if host.address else ["127.0.0.1", "::1"])
            ]
        return " ".join(ours)

    def serve(self, listener: socket.socket, tasks: TaskGroup) -> None:
        if (port := listener.getsockname()[1]) in self._forwarded:
            tasks.start_soon(self.proxy.forward, listener, self._forwarded[port])
        elif api := self._stand_ins.get(port):
            tasks.start_soon(self.proxy.add_key, listener, api.url, api.placeholder, api.key)
        else:
            tasks.start_soon(self.proxy.serve, listener)

    def close_registries(self) -> None:
        """Block the package registries that npx or uvx needed to download the agent.

        A registry also accepts uploads, so it must be closed before the model can run a command.
        """
        self.proxy.withdraw(self._registries)

    def _keep_keys(self, launch: Launch, env: Mapping[str, str]) -> None:
        # A base URL in the agent's settings would override our variable, and the placeholder would
        # go straight to the real API. Such an agent has to get the real key.
        if not launch.profile or _URL_SETTING.search(launch.profile.read_settings(env)):
            return
        for entry in launch.profile.keys:
            name, url_name = entry["variable"], entry["url_variable"]
            url = env.get(url_name) or entry.get("url", "")
            if not env.get(name) or not url or url_name in self.agent_env:
                continue
            api = _StandIn(url, f"sk-placeholder-{os.urandom(8).hex()}", env[name])
            try:
                KeyedApi(api.url, api.placeholder, api.key)
            except BadRequest as error:
                raise BadRequest(f"cannot use {name} with {url_name}: {error}") from None
            self._stand_ins[port := next(self._free_ports)] = api
            self.agent_env[name] = api.placeholder
            self.agent_env[url_name] = f"http://127.0.0.1:{port}{urlsplit(url).path}"

    def _registries_of(self, agent: Launch, users: Mapping[str, str]) -> Iterator[Host]:
        """Yield the registries from which npx or uvx will download the agent or its MCP servers.

        If the user has chosen another registry, this also adds that choice to `agent_env`.
        """
        commands = [agent.agent.config.command, *(each.command for each in agent.agent.mcp_servers)]
        if fetchers := set(filter(None, map(fetcher_of, commands))):
            yield from (Host(name) for fetcher in fetchers for name in fetcher.registries)
            chosen = chosen_registries(users, agent.agent.config.env)
            self.agent_env |= chosen
            yield from _hosts_of(" ".join(chosen.values()).split())


def _own_hosts(agent: Launch) -> Iterator[Host]:
    """Yield the hosts that an agent needs: its profile's, its base URLs' and its MCP servers'."""
    profile, variables = agent.profile, agent.own_variables
    variables |= named_in(agent.env, agent.isolation.pass_env) if agent.isolation else {}
    texts = list(variables.values())
    if profile:
        texts.append(profile.read_settings(agent.env))
        yield from map(Host.parse, profile.hosts_for(agent.env))
    yield from _hosts_of([url for name, url in variables.items() if _URL_VARIABLE.fullmatch(name)])
    yield from _hosts_of(_URL_SETTING.findall("\n".join(texts)))
    yield from _hosts_of([server.url or "" for server in agent.agent.mcp_servers])


def _hosts_of(urls: Sequence[str]) -> list[Host]:
    """Return the hosts of URLs that the user configured. These may be on a private network."""
    return [replace(host, may_be_private=True) for host in map(Host.of_url, urls) if host]


def _reachable(host: Host) -> Host:
    """Return `host`, or raise `BadRequest` if it is a loopback port that we cannot forward."""
    if host.is_loopback and (host.port or 0) < _LOWEST_PORT:
        problem = (
            f"{host} is on this machine, where only a port from {_LOWEST_PORT} up can be allowed"
        )
        raise BadRequest(f"{problem}; give one, as in localhost:8080")
    return host
