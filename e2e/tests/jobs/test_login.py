"""`agent login` and `logout`."""

import json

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


def saying(*states, method=KEY):
    """An agent that answers `auth/status` with these states, one after the other."""
    accounts = [{"label": "Pro", "email": "ada@example.com"}, {"label": "Old", "active": False}]
    answers = [[{"result": {"state": state, "accounts": accounts}}] for state in states]
    on = offering(method, agentCapabilities={"auth": {"status": {}}}) | {"authenticate": []}
    return on | ({"auth/status": answers} if states else {})


@pytest.mark.parametrize(
    ("states", "code", "said"),
    [
        (["authenticated"], 0, "mock is already logged in (Pro)."),
        (["not_required"], 0, "mock needs no login."),
        (["unauthenticated"], 4, "the login by key ended, but mock says that nobody is logged in"),
        ([], 0, "Logged in to mock. Try"),
    ],
)
def test_login_goes_by_the_status(contenox, declare, states, code, said):
    declare(on=saying(*states))
    result = contenox("agent", "login", "mock", expect=code)
    assert said in result.stdout + result.stderr


def test_a_new_process_is_asked_about_a_login_on_the_terminal(contenox, declare, wire):
    command = ["sh", "-c", 'for last; do :; done; [ "$last" = in ] || exec "$@"', "agent"]
    declare(on=saying("unknown", method=TERMINAL), command=[*command, *wire.spy_on(["mockpeer"])])
    contenox("agent", "login", "mock")
    assert [frame["method"] for frame in wire.frames("client")] == ["initialize", "auth/status"] * 2


def test_check_reports_the_accounts_in_use_but_not_whose_they_are(contenox, declare):
    declare(on=saying("authenticated"))
    checked = json.loads(contenox("agent", "check", "mock", "--json").stdout)
    assert checked["login"] == {"state": "authenticated", "accounts": ["Pro"]}


def test_check_lets_an_agent_log_in_by_itself_as_its_session_opens(contenox, declare, wire):
    declare(on=saying("authenticated"), command=wire.spy_on(["mockpeer"]))
    contenox("agent", "check", "mock")
    methods = [frame["method"] for frame in wire.frames("client") if "method" in frame]
    assert methods == ["initialize", "session/new", "auth/status", "session/prompt"]


@pytest.mark.parametrize("answer", [{"error": {"code": -32602, "message": "No"}}, {"result": {}}])
def test_a_named_session_works_if_its_title_is_not_taken(contenox, declare, wire, answer):
    can = {"agentCapabilities": {"sessionCapabilities": {"title": {}}}}
    on = {"initialize": [{"reply": can}], "session/set_title": [answer]}
    declare([{"say": "Done."}], on, command=wire.spy_on(["mockpeer"]))
    contenox("chat", "mock", "--session", "fix", input="one\n//new\ntwo\n")
    titled = [frame["params"] for frame in wire.frames("client", "session/set_title")]
    assert titled == [{"sessionId": f"session-{n}", "title": "fix"} for n in (1, 2)]
