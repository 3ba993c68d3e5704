import re
from pathlib import Path

import pytest

from agentregistry import (
    AgentConfig,
    ConflictError,
    InvalidError,
    McpServer,
    NotFoundError,
    Profile,
    ResolvedAgent,
    state_folder,
)

CONFIG = AgentConfig(command="agent", args=["--acp"])
OTHER = AgentConfig(chain="/chains/review.yaml")


def test_resolve_gives_the_config_and_its_servers_in_order(registry):
    web = registry.mcp_servers.create(McpServer(name="web", url="https://example.com/mcp"))
    time = registry.mcp_servers.create(McpServer(name="time", command="clock"))
    config = AgentConfig(command="a", mcp_servers=["web", "time"], profile=Profile(ask_mode="ask"))
    registry.agents.create("a", config)
    assert registry.resolve("a") == ResolvedAgent("a", config, (web, time))
    assert (web.transport, time.transport) == ("http", "stdio")


def test_resolve_says_why_it_cannot(registry):
    registry.mcp_servers.create(McpServer(name="time", command="clock"))
    registry.agents.create("claude", AgentConfig(command="a", mcp_servers=["time"]))
    with pytest.raises(NotFoundError, match="Did you mean 'claude'"):
        registry.resolve("cluade")
    with pytest.raises(NotFoundError):
        registry.resolve("\udcff' OR 1 --")
    registry.agents.disable("claude")
    with pytest.raises(ConflictError, match="disabled") as disabled:
        registry.resolve("claude")
    assert disabled.value.hint == ("enable_agent", "claude")
    registry.agents.enable("claude")
    registry.mcp_servers.remove("time")
    with pytest.raises(NotFoundError, match="no MCP server named 'time'"):
        registry.resolve("claude")


def test_only_replace_changes_a_declaration(registry):
    first = registry.agents.create("a", CONFIG)
    assert registry.agents.create("a", CONFIG) == first
    with pytest.raises(ConflictError):
        registry.agents.create("a", OTHER)
    assert registry.agents.list() == [first]
    registry.agents.disable("a")
    second = registry.agents.create("a", OTHER, replace=True)
    assert (second.id, second.created_at) == (first.id, first.created_at)
    assert (second.config, second.kind, second.enabled) == (OTHER, "chain", False)


def test_only_replace_changes_an_mcp_server(registry):
    first, second = (McpServer(name="m", command=command) for command in "ab")
    assert registry.mcp_servers.create(first) == registry.mcp_servers.create(first)
    with pytest.raises(ConflictError):
        registry.mcp_servers.create(second)
    registry.mcp_servers.create(second, replace=True)
    assert registry.mcp_servers.list() == [second]


def test_update_refuses_a_stale_base_and_an_unknown_server(registry):
    registry.agents.create("a", CONFIG)
    assert registry.agents.update("a", OTHER, was=CONFIG).kind == "chain"
    with pytest.raises(ConflictError):
        registry.agents.update("a", CONFIG, was=CONFIG)
    with pytest.raises(NotFoundError):
        registry.agents.update("a", AgentConfig(command="a", mcp_servers=["nope"]))
    assert registry.agents.get("a").config == OTHER


def test_paths_become_absolute_and_symlinks_stay(registry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("python").symlink_to("/bin/sh")
    typed = AgentConfig(command="./python", args=["./x"], cwd="sub", sandbox_write=["~/out"])
    assert registry.agents.create("a", typed).config == AgentConfig(
        command=str(tmp_path / "python"),
        args=["./x"],
        cwd=str(tmp_path / "sub"),
        sandbox_write=[str(Path.home() / "out")],
    )


@pytest.mark.parametrize("name", ["", "-a", "../a", "a b", "a\n", "a\x1b", "a" * 101])
def test_bad_names_are_refused(registry, name):
    with pytest.raises(InvalidError, match="cannot be a name"):
        registry.agents.create(name, CONFIG)


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({}, "needs `command`"),
        ({"command": " "}, "command: must not be empty"),
        ({"command": "a", "comand": "hunter2"}, "comand: unknown key"),
        ({"command": "a", "args": "hunter2"}, "args: Input should be a valid list"),
        ({"command": "a", "args": ["\udcff"]}, "args.0: must be valid UTF-8"),
        ({"command": "a", "env": {"K": "hunter2\0"}}, "env.K: must not contain a NUL"),
        ({"command": "a", "env": {"K=hunter2": ""}}, "env.K: must be a variable name"),
        ({"command": "a", "chain": "/c"}, "takes no `command`"),
        ({"command": "a", "mcp_servers": ["m", "m"]}, "twice"),
        ({"command": "a", "profile": {"withhold": ["all"]}}, "withhold.0"),
        ({"command": "a", "profile": {"state_folders": ["."]}}, "must be an absolute path"),
        ({"url": "ws://me:hunter2"}, "url: must be a URL"),
        ({"url": "ws://example.com", "sandbox": True}, "takes no `sandbox`"),
        ({"transport": "endpoint"}, "needs `url`"),
    ],
)
def test_a_bad_config_names_the_place_and_not_the_value(config, complaint):
    with pytest.raises(InvalidError, match=f"^file: .*{re.escape(complaint)}") as caught:
        AgentConfig.parse(config, "file")
    assert "hunter2" not in str(caught.value)


def test_a_header_is_one_line():
    server = {"name": "m", "url": "https://example.com", "headers": {"A": "b\r\nC: d"}}
    with pytest.raises(InvalidError, match="single line"):
        McpServer.parse(server, "file")


def test_no_repr_shows_a_secret(registry):
    secret = {"KEY": "hunter2"}
    url = "s://me:p@hunter2@example.com/?key=hunter2&hunter2#hunter2"
    registry.mcp_servers.create(McpServer(name="m", url=f"http{url}", headers=secret))
    config = AgentConfig(
        url=f"ws{url}", env=secret, profile=Profile(ask_env=secret), mcp_servers=["m"]
    )
    shown = f"{registry.agents.create('a', config)!r} {registry.resolve('a')!r} {config}"
    assert "example.com" in shown
    assert "hunter2" not in shown


def test_resolving_loads_no_heavy_module(registry, spawn):
    registry.agents.create("a", CONFIG)
    loaded = set(spawn("Registry.open().resolve('a'); print(*sys.modules)").stdout.read().split())
    assert "sqlite3" in loaded
    assert not loaded & {"httpx", "json5", "tarfile", "difflib", "agentregistry.catalog"}


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        (["--api-key", "hunter2", "acp"], ["--api-key", "***", "acp"]),
        (["--authToken=hunter2", "acp"], ["--authToken=***", "acp"]),
        (["-e", "GH_TOKEN=hunter2 x"], ["-e", "GH_TOKEN=***"]),
        (["--header", "Authorization: Basic hunter2"], ["--header", "Authorization: ***"]),
        (["-c", "agent --password 'a\nhunter2'"], ["-c", "agent --password ***"]),
        (['{"apiKey": "hunter2"}'], ['{"apiKey": ***']),
        (["https://token:hunter2@example.com/a"], ["https://***@example.com/a"]),
        (["--max-tokens", "9", "token", "a=b"], ["--max-tokens", "9", "token", "a=b"]),
    ],
)
def test_secrets_among_the_arguments_are_masked(typed, shown):
    assert AgentConfig(command="a", args=typed).masked()["args"] == shown
    assert McpServer(name="m", command=typed[0]).masked()["command"] == shown[0]


def test_a_path_that_cannot_be_made_absolute_is_named(registry, tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    with pytest.raises(InvalidError, match="current folder is gone"):
        registry.agents.create("a", AgentConfig(command="./a"))
    monkeypatch.setenv("CONTENOX_HOME", "~no-such-user/state")
    with pytest.raises(InvalidError, match="no such home folder"):
        state_folder()


@pytest.mark.parametrize(
    "fields",
    [
        {"command": "x", "env": {"ANY": "s3cr/t"}},
        {"command": "x", "env": {"AUTH": "Bearer s3cr/t"}},
        {"command": "x", "env": {"CONFIG": '{"apiKey": "s3cr/t", "model": "m"}'}},
        {"command": "x", "args": ["--sshkey", "s3cr/t"]},
        {"command": "sh", "args": ["-c", "x --api-key s3cr/t --verbose"]},
        {"command": "sh", "args": ["-c", "A_TOKEN=one B_TOKEN='s3cr/t' x"]},
        {"command": "x", "profile": {"ask_env": {"ANY": "s3cr/t"}}},
        {"url": "wss://example.com/acp?sig=s3cr%2Ft&v=1"},
        {"url": "wss://me:s3cr%2Ft@example.com/acp"},
    ],
    ids=str,
)
def test_what_is_masked_is_listed_as_a_program_would_repeat_it(fields):
    config = AgentConfig.parse(fields, "the test")
    assert "s3cr" not in str(config.masked())
    assert "s3cr/t" in config.secrets()
    assert not config.secrets() & {"x", "sh", "example.com", "--verbose", "model"}
