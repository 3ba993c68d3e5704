import json
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pexpect
import pytest

from agentregistry import Registry

PLATFORMS = [f"{os}-{cpu}" for os in ("linux", "darwin") for cpu in ("x86_64", "aarch64")]


@pytest.fixture
def publish(contenox, tmp_path):
    """Serves a catalog with one good entry, `tiny`, at the version it is called with."""
    site = tmp_path / "site"
    site.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        contenox.env["CONTENOX_CATALOG_URL"] = f"{url}/registry.json"

        def publish(version):
            (site / "tiny").write_text(f"#!/bin/sh\necho {version}\n")
            binary = {each: {"archive": f"{url}/tiny", "cmd": "./tiny"} for each in PLATFORMS}
            entry = {"id": "tiny", "version": version, "distribution": {"binary": binary}}
            agents = [{"id": "odd"}, entry | {"description": "Small \x1b[31m agent"}]
            (site / "registry.json").write_text(json.dumps({"agents": agents}))

        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        publish("1.0.0")
        yield publish
        server.shutdown()


def test_search_lists_entries_and_falls_back_on_the_cache(contenox, publish):
    online = contenox("agent", "search", "SMALL", exits=0)
    assert online.stdout.splitlines()[1].split()[:3] == ["tiny", "1.0.0", "binary"]
    assert "\x1b" not in online.stdout
    assert "skipped entry 'odd'" in online.stderr
    (contenox.cwd / "site/registry.json").unlink()
    offline = contenox("agent", "search", "--refresh", exits=0)
    assert offline.stdout == online.stdout
    assert "Using the cached catalog, fetched" in offline.stderr


def test_offline_with_no_cache_shows_the_manual_form(contenox):
    assert "contenox agent add NAME -- COMMAND" in contenox("agent", "search", exits=2).stderr


def test_add_upgrade_and_remove_a_binary(contenox, publish):
    assert "Did you mean 'tiny'?" in contenox("agent", "add", "tinny", exits=2).stderr
    contenox("agent", "add", "tiny", "--name", "mine", "--env", "KEY=k", exits=0)
    publish("2.0.0")
    upgraded = contenox("agent", "add", "mine", "--replace", exits=0)
    assert upgraded.stdout.startswith("Replaced mine 2.0.0")
    with Registry.open(contenox.state) as registry:
        config = registry.resolve("mine").config
    assert (subprocess.check_output([config.command]), config.env) == (b"2.0.0\n", {"KEY": "k"})
    contenox("agent", "remove", "mine", exits=0)
    assert not list((contenox.state / "downloads").iterdir())


def test_a_terminal_shows_the_download(contenox, publish):
    python, *args = (*contenox.argv, "agent", "add", "tiny")
    with pexpect.spawn(python, args, env=contenox.env | {"TERM": "xterm"}, timeout=120) as terminal:
        terminal.expect("Downloading")
        terminal.expect("Added tiny 1.0.0")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0
