"""`agent login` and `logout`."""

import pytest

pytestmark = pytest.mark.slow

KEY = {"id": "key", "name": "Use an API key"}
TERMINAL = {"id": "tui", "name": "Type it", "type": "terminal", "args": ["in"], "env": {"V": "v"}}
# Given an argument it is the agent's login program, and otherwise the agent.
PROGRAM = '[ "$1" ] || exec mockpeer; read word; echo "$1 $V $word"; [ "$word" = right ]'


def offering(*methods, **more):
    return {"initialize": [{"reply": {"authMethods": methods, **more}}]}


def test_login_by_the_only_method_or_a_named_one(contenox, declare, wire):
    spied = wire.spy_on(["mockpeer"])
    declare(on=offering(KEY) | {"authenticate": []}, command=spied)
    contenox("run", "mock", "go")
    assert wire.frames("client", "authenticate") == []
    assert "Logged in" in contenox("agent", "login", "mock").stdout
    declare(on=offering(KEY, {"id": "web", "name": "Web"}) | {"authenticate": []}, command=spied)
    contenox("agent", "login", "mock", "--method", "web")
    sent = [frame["params"] for frame in wire.frames("client", "authenticate")]
    assert sent == [{"methodId": "key"}, {"methodId": "web"}]


@pytest.mark.parametrize(
    ("methods", "args", "code", "cause"),
    [
        ([], [], 2, "no login method"),
        ([KEY, TERMINAL], [], 2, "Type it (tui)"),
        ([KEY], ["--method", "web"], 2, "offers: key"),
        ([KEY], [], 1, "Wrong key"),
    ],
)
def test_a_login_that_fails_says_why(contenox, declare, methods, args, code, cause):
    refusal = {"authenticate": [{"error": {"code": -32603, "message": "Wrong key"}}]}
    declare(on=offering(*methods) | refusal)
    result = contenox("agent", "login", "mock", *args, expect=code)
    assert (result.stdout, cause in result.stderr) == ("", True)


def test_a_terminal_method_runs_the_agents_command_on_our_streams(contenox, declare):
    declare(on=offering(TERMINAL), command=["sh", "-c", PROGRAM, "agent"])
    assert contenox("agent", "login", "mock", input="right\n").stdout.startswith(
        "in v right\nLogged"
    )
    assert "status 1" in contenox("agent", "login", "mock", input="wrong\n", expect=1).stderr


def test_logout_needs_the_capability(contenox, declare, wire):
    on = offering(KEY, agentCapabilities={"auth": {"logout": {}}}) | {"logout": []}
    declare(on=on, command=wire.spy_on(["mockpeer"]))
    assert "Logged out" in contenox("agent", "logout", "mock").stdout
    assert len(wire.frames("client", "logout")) == 1
    declare(on=offering(KEY))
    assert "logout" in contenox("agent", "logout", "mock", expect=2).stderr
