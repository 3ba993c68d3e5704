"""Which requests reach GitHub with a Copilot login. No I/O."""

import json

import h11
import pytest

from agenthost.errors import BadRequest
from agenthost.profiles.profile import built_in
from agenthost.sandbox.network.failures import HostBlocked, ProxyError
from agenthost.sandbox.network.hosts import Host
from agenthost.sandbox.network.narrow import NarrowApi, NarrowRouter
from agenthost.sandbox.network.narrow_hosts import HostFilter
from agenthost.sandbox.network.routes import KeyedApi, Tunnel, route_as_proxy

GITHUB, MODEL = APIS = [NarrowApi.of(entry) for entry in built_in()["copilot"].narrow_apis]


def request(line):
    method, target = line.split()
    headers = [("Host", "ignored"), ("Accept-Encoding", "gzip")]
    return h11.Request(method=method, target=target, headers=headers)


def route(router, api, line):
    return router.route(api, request(line))


NARROW = [Host("api.github.com"), Host("*.githubcopilot.com")]


def by_tunnel(host, line):
    tunnel = HostFilter(NARROW, []).route(route_as_proxy, request(f"CONNECT {host}:443"))
    return tunnel.inside(request(line))


def by_url(host, line):
    return HostFilter(NARROW, []).route(
        route_as_proxy, request(line.replace(" ", f" https://{host}"))
    )


def with_a_key(host, line):
    return HostFilter([], []).route(KeyedApi(f"https://{host}", {}).route, request(line))


@pytest.mark.parametrize("way", [by_tunnel, by_url, with_a_key])
@pytest.mark.parametrize(
    ("host", "needed", "other"),
    [
        ("api.github.com", "GET /copilot_internal/v2/token", "POST /gists"),
        ("api.github.com", "GET /user", "GET /models"),
        ("api.business.githubcopilot.com", "POST /v1/messages?beta=true", "POST /mcp"),
    ],
)
def test_every_way_to_a_narrow_host_is_filtered(way, host, needed, other):
    passed = way(host, needed)
    assert (passed.authority.decode(), passed.tls) == (host, True)
    with pytest.raises(HostBlocked, match=f"allowing the host {host} would"):
        way(host, other)


@pytest.mark.parametrize("line", ["CONNECT api.github.com:443", "GET https://a.test/user"])
def test_a_tunnel_leads_nowhere_else(line):
    with pytest.raises(ProxyError, match="needs a path"):
        by_tunnel("api.github.com", line)


@pytest.mark.parametrize("host", ["api.github.com", "a.test"])
def test_the_tunnel_to_an_allowed_host_is_not_read(host):
    tunnel = HostFilter(NARROW, [Host(host)]).route(route_as_proxy, request(f"CONNECT {host}:443"))
    assert tunnel == Tunnel(Host(host, 443))


@pytest.mark.parametrize(
    ("api", "line", "host"),
    [
        (GITHUB, "GET /user", b"api.github.com"),
        (GITHUB, "GET /copilot_internal/content_exclusion?repos=a/b", b"api.github.com"),
        (MODEL, "POST /chat/completions", b"api.githubcopilot.com"),
    ],
)
def test_the_login_and_the_model_are_passed_on(api, line, host):
    passed = route(NarrowRouter(APIS, []), api, line)
    assert (passed.authority, passed.tls, passed.path) == (host, True, line.split()[1].encode())


@pytest.mark.parametrize(
    ("api", "line"),
    [
        *[(GITHUB, f"{method} /user") for method in ("PATCH", "POST", "get", "CONNECT")],
        *[(GITHUB, f"GET /user{end}") for end in ("/", "s", "/repos", "/../gists", "%2Fkeys", "#")],
        *[(GITHUB, f"GET {path}") for path in ("//user", "/gists?/user", "http://a.test/user")],
        *[(GITHUB, line) for line in ("POST /graphql", "POST /gists", "GET /models")],
        *[(MODEL, f"POST {path}") for path in ("/mcp", "/mcp/readonly", "/agents/tasks")],
        (MODEL, "POST /responses/%2e%2e/mcp"),
    ],
)
def test_all_else_is_refused(api, line):
    host = api.url.removeprefix("https://")
    with pytest.raises(ProxyError, match=f"allowing the host {host} would") as raised:
        route(NarrowRouter(APIS, []), api, line)
    assert raised.value.status == 403


def test_allowing_a_host_opens_that_api_alone():
    router = NarrowRouter(APIS, [Host("api.github.com")])
    assert route(router, GITHUB, "POST /gists").path == b"/gists"
    with pytest.raises(ProxyError):
        route(router, MODEL, "POST /mcp")


@pytest.mark.parametrize(
    ("endpoints", "host"),
    [
        ({"api": "https://api.business.githubcopilot.com"}, "api.business"),
        ({"api": "https://api.enterprise.githubcopilot.com/"}, "api.enterprise"),
        ({"api": "http://api.business.githubcopilot.com"}, "api"),
        ({"api": "https://githubcopilot.com.a.test"}, "api"),
        *[(odd, "api") for odd in ({"api": 1}, {}, [], None)],
    ],
)
def test_githubs_answer_names_the_models_host(endpoints, host):
    router = NarrowRouter(APIS, [])
    asked = route(router, GITHUB, "GET /copilot_internal/user")
    assert asked.headers == []
    answer = json.dumps({"endpoints": endpoints}).encode()
    asked.on_answer(answer[:9])
    asked.on_answer(answer[9:])
    assert str(route(router, MODEL, "GET /models").host) == f"{host}.githubcopilot.com:443"


def test_requests_are_below_the_path_of_a_users_url():
    api = NarrowApi("URL", "https://a.test/v3/", ["GET /user"])
    assert route(NarrowRouter([api], []), api, "GET /v3/user").path == b"/v3/user"
    with pytest.raises(ProxyError):
        route(NarrowRouter([api], []), api, "GET /user")


def test_a_bad_url_is_named_by_its_variable():
    with pytest.raises(BadRequest, match="cannot use COPILOT_API_URL"):
        NarrowRouter([NarrowApi("COPILOT_API_URL", "a.test", [])], [])
