import shutil
import threading
import time
from pathlib import Path

import httpx
import pytest

from agentregistry import AgentConfig, ConflictError, McpServer, NotFoundError
from agentregistry.catalog import CatalogError, Entry, cache, declare, load_catalog

SAMPLE = Path(__file__).parent / "samples/catalog-cache-v1.json"


def entry(id="coder", version="1.2.3", **distribution):
    return {"id": id, "version": version, "distribution": distribution or {"npx": {"package": id}}}


def ids(entries):
    return [each.id for each in entries]


def test_the_cache_is_used_until_a_refresh(site):
    site.publish(entry("a"))
    assert ids(load_catalog().entries) == ["a"]
    site.publish(entry("b"))
    assert ids(load_catalog().entries) == ["a"]
    assert ids(load_catalog(refresh=True).entries) == ["b"]
    assert len(site.requests) == 2


def test_one_catalog_is_never_the_cache_of_another(site):
    load_catalog()
    with pytest.raises(CatalogError, match=r"key=\*\*\* \(HTTP status 404.*no cached catalog"):
        load_catalog(url=site.put("other.json?key=hunter2", None))


def test_an_old_cache_of_the_first_format_serves_only_offline(site, state):
    load_catalog()
    [file] = state.glob("catalog-*")
    shutil.copy(SAMPLE, file)
    site.put("registry.json", None)
    stale = load_catalog()
    assert (ids(stale.entries), stale.fetched_at.year) == (["coder"], 2025)
    assert "404" in stale.refresh_error
    site.publish(entry("new"))
    assert ids(load_catalog().entries) == ["new"]


def test_a_damaged_cache_is_fetched_again(site, state):
    site.publish(entry())
    load_catalog()
    [file] = state.glob("catalog-*")
    file.write_text("[1")
    assert ids(load_catalog().entries) == ["coder"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"<html>Log in to this network</html>", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b'{"agents": {}}', "no list of `agents`"),
        (b'{"agents": [7]}', "no entry"),
        (b" " * (5 << 20), "limit of 4 MiB"),
        (lambda handler: handler.answer(b'{"agents": []}', claiming=99), "cannot fetch"),
        (lambda handler: handler.send_error(503), "503"),
    ],
    ids=["html", "deep", "shape", "entries", "large", "cut", "status"],
)
def test_a_failed_refresh_keeps_the_cache(site, state, body, cause):
    site.publish(entry())
    load_catalog()
    before = {path: path.read_bytes() for path in state.iterdir()}
    site.put("registry.json", body)
    catalog = load_catalog(refresh=True)
    assert ids(catalog.entries) == ["coder"]
    assert cause in catalog.refresh_error
    assert {path: path.read_bytes() for path in state.iterdir()} == before


def test_a_silent_server_is_given_up_on(site, monkeypatch):
    monkeypatch.setattr(cache, "SILENCE_SECONDS", 0.1)
    over = threading.Event()
    site.put("registry.json", lambda handler: over.wait())
    try:
        with pytest.raises(CatalogError, match=r"no answer for 0\.1 s.*no cached catalog"):
            load_catalog()
    finally:
        over.set()


def test_a_body_that_trickles_for_ever_is_given_up_on(site, monkeypatch):
    def trickle(handler):
        handler.answer(b"[", claiming=cache.MAX_BYTES)
        while True:  # Until the client hangs up.
            handler.wfile.write(b" ")
            time.sleep(0.01)

    monkeypatch.setattr(cache, "TOTAL_SECONDS", 0.1)
    site.put("registry.json", trickle)
    with pytest.raises(CatalogError, match=r"took more than 0\.1 s"):
        load_catalog()


def test_a_redirect_is_followed_unless_it_drops_encryption(site, monkeypatch):
    def redirect(handler):
        handler.send_response(302)
        handler.send_header("Location", plain)
        handler.end_headers()

    def without_tls(transport, request):
        return send(transport, httpx.Request("GET", request.url.copy_with(scheme="http")))

    plain, moved = site.publish(entry()), site.put("moved", redirect)
    send = httpx.HTTPTransport.handle_request
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", without_tls)
    with pytest.raises(CatalogError, match="redirects to an unencrypted address"):
        load_catalog(url=moved.replace("http:", "https:"))
    assert site.requests == ["/moved"]
    assert ids(load_catalog(url=moved).entries) == ["coder"]


def test_an_odd_entry_hides_no_other(site):
    grown = entry("grown", docker={"image": "x"}) | {"description": None, "icons": [1]}
    odd = [None, {"id": "bare"}, entry("../up"), entry("v", "../1"), entry("coder", "9.9.9")]
    site.publish(entry() | {"description": "Écrit du code"}, *odd, grown)
    catalog = load_catalog()
    assert [(each.id, each.kinds) for each in catalog.entries] == [
        ("coder", ["npx"]),
        ("grown", []),
    ]
    assert len(catalog.skipped) == len(odd)
    assert ids(catalog.search("CODE écrit")) == ["coder"]
    with pytest.raises(NotFoundError, match="Did you mean 'coder'"):
        catalog.get("codre")


@pytest.mark.parametrize(
    ("kind", "package", "words"),
    [
        ("npx", "@acme/coder", "-y @acme/coder@1.2.3"),
        ("npx", "@acme/coder@latest", "-y @acme/coder@1.2.3"),
        ("npx", "coder@^1.0.0", "-y coder@1.2.3"),
        ("npx", "coder@1", "-y coder@1.2.3"),
        ("npx", "coder@2.0.0-beta.1", "-y coder@2.0.0-beta.1"),
        ("uvx", "coder[acp]>=1", "coder[acp]==1.2.3"),
        ("uvx", "coder@latest", "coder==1.2.3"),
        ("uvx", "coder==0.9", "coder==0.9"),
        ("uvx", "coder@0.9", "coder@0.9"),
    ],
)
def test_a_package_is_pinned(registry, launchers, kind, package, words):
    agent = declare(registry, Entry(**entry(**{kind: {"package": package, "args": ["--acp"]}})))
    assert agent.config == AgentConfig(command=kind, args=[*words.split(), "--acp"])
    assert (agent.source, agent.registry_id, agent.registry_version) == (
        "catalog",
        "coder",
        "1.2.3",
    )


@pytest.mark.parametrize(
    ("distribution", "complaint"),
    [
        ({"npx": {"package": "coder"}}, "needs `npx`.*Node.js"),
        ({"uvx": {"package": "--from=x"}}, "uvx entry in the catalog is faulty"),
        ({"uvx": "coder"}, "uvx entry in the catalog is faulty"),
        ({"binary": {"plan9-mips": {}}}, "offered: plan9-mips"),
    ],
)
def test_an_entry_that_cannot_run_here_is_not_added(registry, launchers, distribution, complaint):
    (launchers / "npx").unlink()
    with pytest.raises(CatalogError, match=complaint):
        declare(registry, Entry(**entry(**distribution)))
    assert registry.agents.list() == []


def test_a_missing_launcher_gives_way_to_the_next(registry, launchers):
    (launchers / "npx").unlink()
    both = Entry(**entry(npx={"package": "a"}, uvx={"package": "b"}))
    assert declare(registry, both).config.command == "uvx"


def test_replace_takes_the_catalogs_changes_and_keeps_the_users(registry, launchers):
    def release(version, **env):
        return Entry(**entry(version=version, npx={"package": "coder", "env": env}))

    registry.mcp_servers.create(McpServer(name="m", command="m"))
    old = release("1.0.0", CHANGED="1", DROPPED="1", OVERRIDDEN="1")
    mine = {"KEY": "k", "OVERRIDDEN": "mine"}
    declare(registry, old, env=mine, mcp_servers=["m"], sandbox=True)
    new = release("2.0.0", CHANGED="2", OVERRIDDEN="2")
    with pytest.raises(ConflictError):
        declare(registry, new)
    assert declare(registry, new, replace=True).config == AgentConfig(
        command="npx",
        args=["-y", "coder@2.0.0"],
        env={"CHANGED": "2", **mine},
        mcp_servers=["m"],
        sandbox=True,
    )
