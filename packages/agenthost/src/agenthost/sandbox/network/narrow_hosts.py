"""The hosts at which an agent's login opens much more than its model. No I/O.

A Copilot login is a GitHub token, which also opens the user's repositories and gists, and a job's
commands can read it. So whichever agent needs one of these hosts, only the requests for a login and
a model are passed on. The user opens all of a host by allowing it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import h11

from agenthost.sandbox.network.failures import HostBlocked, ProxyError
from agenthost.sandbox.network.hosts import Host
from agenthost.sandbox.network.routes import Route, Tunnel, end_to_end

_REQUESTS = {
    ("api.github.com", "api.*.ghe.com"): (
        "GET /user",
        "GET /copilot_internal/user",
        "GET /copilot_internal/managed_settings",
        "GET /copilot_internal/content_exclusion",
        "GET /copilot_internal/v2/token",
    ),
    # These also serve GitHub's MCP server and its cloud agents.
    ("*.githubcopilot.com", "copilot-api.*.ghe.com"): (
        "GET /models",
        "POST /auto",
        "POST /models/session",
        "POST /models/session/intent",
        "POST /chat/completions",
        "POST /v1/messages",
        "POST /v1/systemone",
        "POST /v1/decisions",
        "POST /responses",
        "GET /responses",
    ),
}


def requests_at(host: Host) -> Sequence[str]:
    """Return the requests that an agent needs of a narrow host. Any other host has none."""
    target = replace(host, port=host.port or 443)
    for names, requests in _REQUESTS.items():
        if any(Host(name).covers(target) for name in names):
            return requests
    return ()


def request_line(request: h11.Request, path: bytes) -> str:
    """Return a request in the form in which `requests_at` lists them."""
    # Servers differ in how they normalize a path, so only its one normal spelling is listed.
    return f"{request.method.decode()} {path.decode().partition('?')[0]}"


def refusal(line: str, host: Host) -> str:
    return (
        f"{line} is not passed on, since the agent needs it for neither its login nor its "
        f"model; allowing the host {str(host).removesuffix(':443')} would open it, "
        "and all else that the login can do there"
    )


class HostFilter:
    """Applies the rule to one sandbox, which may reach `narrow` hosts and wholly `allowed` ones."""

    def __init__(self, narrow: Sequence[Host], allowed: Sequence[Host]) -> None:
        self.narrow, self._allowed = narrow, allowed

    def route(
        self, router: Callable[[h11.Request], Route | Tunnel], request: h11.Request
    ) -> Route | Tunnel:
        """Return where `router` sends a request. Raises `HostBlocked` if it must not go there."""
        route = router(request)
        host = route.host
        # The API of a key that stays outside is reached without being among our hosts.
        is_keyed = isinstance(route, Route) and requests_at(host)
        is_narrow = is_keyed or any(each.covers(host) for each in self.narrow)
        if not is_narrow or any(each.covers(host) for each in self._allowed):
            return route
        if isinstance(route, Tunnel):
            return Tunnel(host, inside=partial(self.route, partial(_in_tunnel, host)))
        if (line := request_line(request, route.path)) not in requests_at(host):
            raise HostBlocked(host, refusal(line, host))
        return route


def _in_tunnel(host: Host, request: h11.Request) -> Route:
    """Route a request to the host of the tunnel in which it came, ignoring its Host header."""
    if not request.target.startswith(b"/"):
        raise ProxyError(400, "a request inside a tunnel needs a path")
    return Route(host, True, request.target, end_to_end(request))
