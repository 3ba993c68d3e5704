import json
import os
import shlex
import socket
import sysconfig
from contextlib import ExitStack, closing
from functools import partial

import pytest

from agentregistry import AgentConfig, Registry
from contenox_e2e import peers, scripts
from contenox_e2e.box import EVERY_BOX, open_box
from contenox_e2e.faults import script_env
from contenox_e2e.in_process import InProcess
from contenox_e2e.marks import mainly
from contenox_e2e.processes import Processes
from contenox_e2e.real_agents import REAL_AGENTS, open_world
from contenox_e2e.repositories import make_repository
from contenox_e2e.shell import Shell
from contenox_e2e.summary import PEER_PROPERTY, peer_summary
from contenox_e2e.terminal import PseudoTerminal
from contenox_e2e.wire import Wire

# Time for a process that was just killed to be gone.
EXIT_GRACE_SECONDS = 5
MAIN_AGENTS = ("claude", "codex")
MODEL = {"id": "model", "name": "Model", "type": "select", "currentValue": "opus"}
SETTINGS = {
    "modes": {"currentModeId": "plan", "availableModes": [{"id": "plan", "name": "Plan"}]},
    "configOptions": [MODEL | {"options": [{"value": "opus", "name": "Opus"}]}],
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # Only four tasks run with the gates set, so a test with a peer must be in one of them.
    for item in items:
        if "world_of" in item.fixturenames:
            item.add_marker("real_agent")
        has_a_task = any(map(item.get_closest_marker, ("conformance", "projects", "packaging")))
        if "use_peer" in item.fixturenames and not has_a_task:
            item.add_marker("client_e2e")
    # The agents in Python compile thousands of modules as they first start, and a sandbox discards
    # the bytecode. So the test that starts them without one goes first.
    items.sort(key=lambda item: not item.name.startswith("test_the_default_policy_stops_both"))


def pytest_terminal_summary(terminalreporter):
    if lines := list(peer_summary(terminalreporter.stats)):
        terminalreporter.section("peers")
        for line in lines:
            terminalreporter.line(line)


@pytest.fixture(scope="session")
def refusing_url():
    """A URL on loopback at which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(autouse=True)
def processes(tmp_path_factory, refusing_url, monkeypatch):
    """Keeps each test from the user's settings and state, and fails it if it leaves a process."""
    for name in list(os.environ):
        if name.startswith(("ACP_MOCK_", "CONTENOX_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CONTENOX_HOME", str(tmp_path_factory.mktemp("contenox-home")))
    monkeypatch.setenv("CONTENOX_CATALOG_URL", refusing_url)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    started = Processes()
    for name, value in started.env.items():
        monkeypatch.setenv(name, value)
    yield started
    started.assert_none_left(EXIT_GRACE_SECONDS)


@pytest.fixture
def shell(tmp_path):
    workspace = tmp_path / "workspace"
    workspace.mkdir()
    return Shell(workspace, os.environ)


@pytest.fixture
def repo(shell):
    """Makes the workspace a repository, with a file `a` that says `old`."""
    files = {"a": "old\n", "app/b": "b\n", ".gitignore": "built\n"}
    return make_repository(shell.workspace, files)


@pytest.fixture
def run_json(contenox):
    """The result of `contenox run mock go`, with more options."""

    def run(*options, **how):
        return json.loads(contenox("run", "mock", "go", "--json", *options, **how).stdout)

    return run


@pytest.fixture
def contenox(shell, capfd):
    """Runs a command in this process. `shell.contenox` runs it as a process of its own."""
    return InProcess(shell.workspace, capfd)


@pytest.fixture
def terminal(shell):
    """Runs a line of `sh` on a terminal of its own."""
    with ExitStack() as stack:
        yield lambda line, **env: stack.enter_context(closing(PseudoTerminal(shell, line, **env)))


@pytest.fixture
def declare(tmp_path):
    """Registers a mockpeer that plays the given steps, by default as `mock`."""
    return partial(scripts.declare, tmp_path)


@pytest.fixture
def wire(tmp_path):
    return Wire(tmp_path / "wire.log")


@pytest.fixture
def use_peer(record_property):
    """Gives a peer's command, past its gate, and names the peer in the summary."""

    def use(peer):
        record_property(PEER_PROPERTY, peer.name)
        return peer.command()

    return use


@pytest.fixture
def world_of(use_peer, tmp_path):
    """Opens the offline world of the real agent with a given name."""
    with ExitStack() as stack:

        def open_for(name):
            use_peer(REAL_AGENTS[name])
            return stack.enter_context(open_world(REAL_AGENTS[name], tmp_path / name))

        yield open_for


@pytest.fixture(params=REAL_AGENTS)
def every_world(request, world_of):
    """Runs the test once for each real agent, also in CI."""
    return world_of(request.param)


@pytest.fixture(params=mainly(REAL_AGENTS, MAIN_AGENTS))
def any_world(request, world_of):
    """Runs the test once for each real agent."""
    return world_of(request.param)


@pytest.fixture(
    params=mainly([n for n, agent in REAL_AGENTS.items() if agent.permissive_mode], MAIN_AGENTS)
)
def world(request, world_of):
    """For longer tests: once for each of the seven agents whose modes and MCP tools are set up."""
    return world_of(request.param)


@pytest.fixture(params=mainly(EVERY_BOX, ("new bwrap, root", "old bwrap, user")))
def box(request, use_peer, tmp_path):
    """Runs the test once for each bubblewrap, as root and as an ordinary user."""
    [program] = use_peer(peers.NEW_BUBBLEWRAP if "new" in request.param else peers.OLD_BUBBLEWRAP)
    as_root, can_mount = "root" in request.param, "cannot mount" not in request.param
    with open_box(tmp_path, program, as_root=as_root, can_mount=can_mount) as opened:
        yield opened


@pytest.fixture
def declare_mock(tmp_path):
    """Declares the agent `mock`: mockpeer with a script, or the config that is given."""

    def declare(script="", *, env=None, **config):
        config = {"command": "mockpeer", "env": script_env(script, tmp_path) | (env or {})} | config
        with Registry.open() as registry:
            registry.agents.create("mock", AgentConfig.parse(config, "the test"))

    return declare


@pytest.fixture
def sh(shell):
    """Runs lines that must all succeed, and gives their stdout."""
    return lambda script: shell.run(["bash", "-e", "-o", "pipefail", "-c", script]).stdout


@pytest.fixture
def stand_ins(declare, shell, tmp_path, monkeypatch):
    """The agents and the programs that the manual's pages name."""
    on = scripts.able(loadSession=True, auth={"logout": {}})
    on["initialize"][0]["reply"]["authMethods"] = [{"id": "key", "name": "Key"}]
    on |= {"session/new": [{"reply": SETTINGS}], "session/set_config_option": [{"reply": SETTINGS}]}
    on |= {method: [] for method in ("session/load", "session/set_mode", "authenticate", "logout")}
    script = declare(on=on, name="claude").config.env["ACP_MOCK_SCRIPT"]
    (shell.workspace / "README.md").write_text("A project.")
    programs = dict.fromkeys(["opencode", "my-agent", "ssh", "docker", "kubectl"], "exec mockpeer")
    programs["npx"] = f"ACP_MOCK_SCRIPT={shlex.quote(script)} exec mockpeer"
    programs["pytest"] = "true"
    make_repository(shell.workspace, {})
    (tmp_path / "bin").mkdir()
    for name, line in programs.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
