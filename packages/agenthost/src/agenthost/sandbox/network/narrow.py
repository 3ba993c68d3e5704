"""Leads an agent to a narrow host (see `narrow_hosts.py`) by a variable. No I/O.

If a variable can replace an API's URL, the agent needs no tunnel, and so no certificate of ours. It
gets a reverse proxy instead, which passes on only what the agent needs.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import h11

from agenthost.errors import BadRequest
from agenthost.sandbox.network.failures import ProxyError
from agenthost.sandbox.network.hosts import Host
from agenthost.sandbox.network.narrow_hosts import refusal, request_line, requests_at
from agenthost.sandbox.network.routes import KeyedApi, Route

_LONGEST_ANSWER = 256 * 1024


@dataclass(frozen=True)
class NarrowApi:
    """One entry of a profile's `narrow_apis`. The head of profiles.toml explains each field."""

    url_variable: str
    url: str
    requests: Sequence[str]
    named_by: Mapping[str, str] = field(default_factory=dict)
    may_be_private: bool = False
    """Set if `url` is the user's own, which may be on a private network."""

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> Self:
        host = Host.of_url(entry["url"])
        return cls(**entry, requests=requests_at(host) if host else ())


class NarrowRouter:
    """Routes the requests to the narrow APIs of one sandbox.

    The user can open all of an API, by having its host among the `allowed` ones.
    """

    def __init__(self, apis: Sequence[NarrowApi], allowed: Sequence[Host]) -> None:
        self._apis, self._allowed = apis, allowed
        self._servers: dict[str, KeyedApi] = {}
        for api in apis:
            try:
                self._servers[api.url_variable] = KeyedApi(api.url, {})
            except BadRequest as error:
                raise BadRequest(f"cannot use {api.url_variable}: {error}") from None

    def hosts_of(self, api: NarrowApi) -> list[Host]:
        """Return the hosts to which `route` may send a request for `api`."""
        named = [Host.parse(api.named_by["hosts"])] if api.named_by else []
        first = self._servers[api.url_variable].host
        return [replace(first, may_be_private=api.may_be_private), *named]

    def route(self, api: NarrowApi, request: h11.Request) -> Route:
        server = self._servers[api.url_variable]
        line = request_line(request, request.target.removeprefix(server.base.encode()))
        if line not in api.requests and not any(h.covers(server.host) for h in self._allowed):
            raise ProxyError(403, refusal(line, server.host))
        route = server.route(request)
        for other in self._apis:
            if other.named_by.get("request") == line:
                return self._reading_answer(route, other)
        return route

    def _reading_answer(self, route: Route, api: NarrowApi) -> Route:
        """Return `route`, changed so that we learn from its answer which server `api` is on."""
        answer = bytearray()

        def read(data: bytes) -> None:
            answer.extend(data[: _LONGEST_ANSWER - len(answer)])
            # Until its last part is here, the answer is not valid JSON.
            with suppress(ValueError, LookupError, TypeError):
                url = json.loads(answer)
                for key in api.named_by["field"].split("."):
                    url = url[key]
                host = Host.of_url(str(url))
                if host and host.port == 443 and Host.parse(api.named_by["hosts"]).covers(host):
                    self._servers[api.url_variable] = KeyedApi(f"https://{host}", {})

        headers = [pair for pair in route.headers if pair[0].lower() != b"accept-encoding"]
        return replace(route, headers=headers, on_answer=read)
