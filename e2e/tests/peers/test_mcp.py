"""An agent's MCP servers, forwarded by name."""

import shutil

from contenox_e2e.scripts import able


def test_servers_are_forwarded_to_new_and_continued_sessions(contenox, declare, wire, refusing_url):
    contenox("mcp", "add", "local", "--env", "K=v", "--", "cat", "-u")
    contenox("mcp", "add", "web", "--url", refusing_url, "--header", "H=v")
    contenox("mcp", "add", "events", "--url", refusing_url, "--sse")
    contenox("mcp", "add", "unused", "--", "cat")
    on = able(loadSession=True, mcpCapabilities={"http": True}) | {"session/load": []}
    declare(on=on, command=wire.spy_on(["mockpeer"]), mcp_servers=["local", "web", "events"])
    env, headers = ([{"name": name, "value": "v"}] for name in "KH")
    for method in ("session/new", "session/load"):
        notes = contenox("run", "mock", "go", "--session", "s").stderr
        assert "over sse, so it goes without 'events'" in notes
        assert wire.frames("client", method)[0]["params"]["mcpServers"] == [
            {"name": "local", "command": shutil.which("cat"), "args": ["-u"], "env": env},
            {"type": "http", "name": "web", "url": refusing_url, "headers": headers},
        ]


def test_an_unknown_or_missing_server_fails_by_name(contenox, declare):
    assert "ghost" in contenox("agent", "add", "a", "--mcp", "ghost", "--", "cat", expect=2).stderr
    contenox("mcp", "add", "gone", "--", "no-such-program")
    declare(mcp_servers=["gone"])
    assert "no-such-program" in contenox("run", "mock", "go", expect=2).stderr
    contenox("mcp", "remove", "gone")
    assert "'gone'" in contenox("run", "mock", "go", expect=2).stderr
