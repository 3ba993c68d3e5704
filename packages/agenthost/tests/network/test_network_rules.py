"""The closed network's rules, with no I/O."""

from dataclasses import replace

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenthost.errors import BadRequest
from agenthost.sandbox.network.failures import ProxyError
from agenthost.sandbox.network.hosts import Host, admits, parse_address
from agenthost.sandbox.network.proxy import Proxy
from agenthost.sandbox.network.routes import KeyedApi, end_to_end, route_as_proxy
from agenthost.sandbox.network.user_proxy import proxy_for


def request(line, *headers):
    method, target = line.split()
    return h11.Request(method=method, target=target, headers=[("Host", "ignored"), *headers])


@pytest.mark.parametrize(
    ("text", "normal", "is_loopback"),
    [
        ("Example.COM.", "example.com", False),
        ("*.example.com:8443", "*.example.com:8443", False),
        ("bücher.example", "xn--bcher-kva.example", False),
        ("localhost.example", "localhost.example", False),
        ("LOCALHOST:80", "localhost:80", True),
        ("127.0.0.2", "127.0.0.2", True),
        ("[0:0::1]:80", "[::1]:80", True),
        ("[::ffff:127.0.0.1]", "127.0.0.1", True),
    ],
)
def test_a_host_has_one_spelling(text, normal, is_loopback):
    host = Host.parse(text)
    assert (str(host), host.is_loopback) == (normal, is_loopback)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("https://example.com", "URL"),
        ("10.0.0.0/8", "netmask"),
        ("*", "needs a domain"),
        ("*:443", "needs a domain"),
        ("example.*", "needs a domain"),
        ("::1", "brackets"),
        ("[example.com]", "IPv6"),
        ("[fe80::1%lo]", "IPv6"),
        ("a:0", "port"),
        ("a:65536", "port"),
        ("a:", "port"),
        ("a..b", "empty part"),
        ("a" * 64, "too long"),
        ("a b", "character"),
        ("a\n", "character"),
        ("me@example.com", "character"),
        ("127.1", "four numbers"),
        ("0x7f000001", "four numbers"),
        ("*.0.0.1", "four numbers"),
        ("faß.example", "xn--"),
    ],
)
def test_a_bad_host_is_told_its_cause_and_the_form(text, cause):
    with pytest.raises(BadRequest, match=f"{cause}.*; write HOST or HOST:PORT"):
        Host.parse(text)


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("http://a.test", Host("a.test", 80)),
        ("HTTPS://me:pw@A.test/v1?x", Host("a.test", 443)),
        ("ws://[::1]:9/", Host("::1", 9)),
        ("wss://a.test", Host("a.test", 443)),
        *[(url, None) for url in ("a.test", "ftp://a", "http://", "http://[", "http://*.a.test")],
    ],
)
def test_the_host_of_a_url(url, host):
    assert Host.of_url(url) == host


@pytest.mark.parametrize(
    ("allowed", "yes", "no"),
    [
        ("a.test", "a.test:80 a.test:443", "a.test:22 b.a.test:80 aa.test:80 a.test.b:80"),
        ("a.test:22", "a.test:22", "a.test:443"),
        ("*.a.test", "b.a.test:80 c.b.a.test:80", "a.test:80 ba.test:80"),
        ("api*.a.test", "api.a.test:80 api-eu.a.test:80", "api.b.a.test:80 b.api.a.test:80"),
        ("b.*.test", "b.c.test:80", "b.c.d.test:80"),
        ("localhost:9", "localhost:9 127.0.0.1:9 [::1]:9", "localhost:80 0.0.0.0:9"),
        ("[::1]:9", "[0::1]:9", "127.0.0.1:9"),
    ],
)
def test_what_an_allowed_host_covers(allowed, yes, no):
    covers = Host.parse(allowed).covers
    assert [t for t in f"{yes} {no}".split() if covers(Host.parse(t))] == yes.split()


PUBLIC = "8.0.0.1 2a00::1 ::ffff:8.0.0.1 64:ff9b::8.0.0.1"
PRIVATE = "10.0.0.1 192.168.0.1 100.64.0.1 fd00::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1"
NEVER = (
    "127.0.0.1 ::1 ::ffff:127.0.0.1 ::127.0.0.1 2002:7f00:1:: 0.0.0.0 :: 169.254.1.1 fe80::1%lo "
    "224.0.0.1 ff0e::1 255.255.255.255"
)


@pytest.mark.parametrize(
    ("may_be_private", "also", "admitted"),
    [
        (False, "", PUBLIC),
        (True, "", f"{PUBLIC} {PRIVATE}"),
        (False, "10.0.0.1", f"{PUBLIC} 10.0.0.1 ::ffff:10.0.0.1"),
        (False, "localhost", f"{PUBLIC} 127.0.0.1 ::1 ::ffff:127.0.0.1"),
        (False, "localhost:8080 10.0.0.1:22", PUBLIC),
    ],
)
def test_the_addresses_at_which_a_name_may_be_reached(may_be_private, also, admitted):
    allowed = [replace(Host.parse("a.test"), may_be_private=may_be_private)]
    allowed += [Host("other.test", may_be_private=True), *map(Host.parse, also.split())]
    answers = f"{PUBLIC} {PRIVATE} {NEVER}".split()
    found = [a for a in answers if admits(allowed, Host("a.test", 443), parse_address(a))]
    assert found == admitted.split()
    assert not any(admits(allowed, Host("b.test", 443), parse_address(a)) for a in answers)


@pytest.mark.parametrize(
    ("env", "target", "proxy"),
    [
        ({"HTTP_PROXY": "http://p:1"}, "a.test", None),
        ({"HTTPS_PROXY": "p:1", "ALL_PROXY": "socks5://q:2"}, "a.test", "p:1"),
        ({"HTTPS_PROXY": "p:1", "https_proxy": "https://q"}, "a.test", "q:443"),
        ({"HTTPS_PROXY": "", "all_proxy": "p:1"}, "a.test", "p:1"),
        ({"ALL_PROXY": "p:1"}, "localhost", None),
        ({"ALL_PROXY": "p:1", "NO_PROXY": "*"}, "a.test", None),
        ({"ALL_PROXY": "p:1", "no_proxy": "<local>, .a.test"}, "b.a.test", None),
        ({"ALL_PROXY": "p:1", "NO_PROXY": "a.test,ba.test:80"}, "ba.test", "p:1"),
        ({"ALL_PROXY": "p:1", "NO_PROXY": "::1,10.0.0.0/8"}, "10.1.1.1", None),
    ],
)
def test_the_users_proxy_for_https(env, target, proxy):
    found = proxy_for(env, Host(target, 443), tls=True)
    assert (found and str(found.host)) == proxy


@pytest.mark.parametrize(("url", "cause"), [("socks5://u:pw@p", "SOCKS"), ("u:pw@p:x", "URL")])
def test_an_unusable_proxy_is_an_error_at_once(url, cause):
    with pytest.raises(BadRequest, match=f"ALL_PROXY .*{cause}") as raised:
        Proxy([Host("a.test")], print, {"ALL_PROXY": url})
    assert "pw" not in str(raised.value)


@pytest.mark.parametrize(
    "line", ["GET /", "GET ftp://a/", "CONNECT a", "CONNECT *.a:1", "CONNECT a@b:1", "CONNECT a/:1"]
)
def test_a_request_must_name_one_destination(line):
    with pytest.raises(ProxyError) as raised:
        route_as_proxy(request(line))
    assert raised.value.status == 400


def test_headers_about_the_connection_are_not_passed_on():
    headers = {"Connection": "Upgrade, X-Hop, Transfer-Encoding", "X-Hop": "1", "Upgrade": "h2c"}
    headers |= {"Proxy-Authorization": "x", "Content-Length": "1", "Transfer-Encoding": "chunked"}
    assert end_to_end(request("POST /", *headers.items())) == [(b"Transfer-Encoding", b"chunked")]


API = KeyedApi("https://a.test/v1/", {"FAKE": "real\n", "OTHER": "second"})


@pytest.mark.parametrize(
    ("name", "sent", "passed"),
    [
        ("Authorization", "Bearer FAKE", "Bearer real"),
        *[(name, "FAKE", "real") for name in ("X-Api-Key", "x-goog-api-key", "api-key")],
        ("Authorization", "Bearer OTHER", "Bearer second"),
        ("Authorization", "Bearer FAKE!", "Bearer FAKE!"),
        ("x-api-key", "Bearer FAKE", "Bearer FAKE"),
        ("User-Agent", "FAKE", "FAKE"),
    ],
)
def test_the_key_goes_only_where_a_credential_does(name, sent, passed):
    route = API.route(request("GET /v1?key=FAKE&up=/../", (name, sent)))
    assert route.headers == [(name.encode(), passed.encode())]
    assert (route.authority, route.path) == (b"a.test", b"/v1?key=FAKE&up=/../")


@pytest.mark.parametrize(
    "line",
    [
        *[f"{method} /v1/a" for method in ("TRACE", "trace", "CONNECT")],
        *[f"GET {path}" for path in ("/", "/v10", "//v1", "http://b.test/v1/a")],
        *[f"GET /v1/{up}a" for up in ("../", "%2E%2e/", "..%2f", "%252e./", "..\\", "..;/")],
    ],
)
def test_the_key_is_not_for_other_paths_or_for_echoes(line):
    with pytest.raises(ProxyError) as raised:
        API.route(request(line))
    assert raised.value.status == 403


def test_a_malformed_key_is_not_quoted():
    with pytest.raises(BadRequest, match="API key") as raised:
        KeyedApi("https://a.test", {"FAKE": "real\nkey"})
    assert "real" not in str(raised.value)


@given(st.text() | st.text("a0fx.:*[]%ü。"))
def test_any_text_is_refused_or_is_a_host_that_prints_safely(text):
    try:
        host = Host.parse(text)
    except BadRequest:
        return
    assert str(host).isascii() and str(host).isprintable()
    assert Host.parse(str(host)) == host
