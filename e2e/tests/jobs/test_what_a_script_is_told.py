"""Exit codes, the reply and the JSON result stay true for agents that bend the protocol."""

import json
from unittest.mock import Mock

import pytest

from agenthost import run_sync
from contenox_e2e.scripts import able, ask, call, tool, tool_ends, update

pytestmark = pytest.mark.slow

A = {"say": "A"}
WRITE = {"request": "fs/write_text_file", "params": {"path": "${cwd}/a", "content": "x"}}
MODELS = {"currentModelId": "small", "availableModels": [{"modelId": "small", "name": "S"}]}
MODEL = {"id": "model", "name": "M", "type": "select", "currentValue": "small"}
OPTION = {"configOptions": [MODEL | {"options": [{"value": "small", "name": "S"}]}]}
REFUSED = [{"error": {"code": -32602, "message": "No"}}]
NEEDS_LOGIN = [{"error": {"code": -32000, "message": "Log in"}}]


def named(name):
    return {"initialize": [{"reply": {"agentInfo": {"name": name, "version": "1"}}}]}


@pytest.fixture
def run(contenox):
    """Gives the JSON result, with all of stderr under `printed`."""

    def run(*options, prompt="go", expect=0):
        done = contenox("run", "mock", prompt, "--json", *options, expect=expect)
        return json.loads(done.stdout) | {"printed": done.stderr}

    return run


def test_a_turn_with_nothing_to_show_fails_with_the_agents_stderr(declare, run):
    declare([{"stderr": "401 Unauthorized\n"}, {"think": "Hm"}, {"say": " \n"}])
    result = run(expect=1)
    assert (result["error"]["kind"], result["error"]["stderr"]) == (
        "empty_turn",
        "401 Unauthorized",
    )
    assert "401 Unauthorized" in result["printed"]
    assert run(prompt="/compact")["error"] is None
    assert run(prompt="/srv/app.py crashes", expect=1)["error"]["kind"] == "empty_turn"


@pytest.mark.parametrize("chained", [False, True])
def test_a_sign_that_the_model_failed_is_exit_1(declare, run, contenox, shell, chained):
    sign = update("session_info_update", _meta={"codex": {"threadStatus": {"type": "systemError"}}})
    declare([sign, {"say": "429"}], named("codex-acp"), name="codex" if chained else "mock")
    if chained:
        task = {"id": "work", "handler": "agent", "execute_config": {"agent": "codex"}}
        (shell.workspace / "c.json").write_text(json.dumps({"id": "c", "tasks": [task]}))
        contenox("agent", "add", "mock", "--chain", "c.json")
    result = run(expect=1)
    assert (result["text"], "its model failed" in result["error"]["message"]) == ("429", True)


@pytest.mark.parametrize(("reply", "doubted"), [("Ready.", False), ("HTTP 429", True)])
def test_check_tells_of_the_reply_the_model_and_whether_it_asks(declare, contenox, reply, doubted):
    declare([{"say": reply}], named("pi-acp") | {"session/new": [{"reply": {"models": MODELS}}]})
    printed = contenox("agent", "check", "mock").stderr
    assert ("said something else" in printed) == doubted
    assert "model:        small\nasks first:   no: it cannot be made to ask" in printed


@pytest.mark.parametrize("command", ["run", "batch"])
def test_an_agent_that_will_not_ask_is_refused_without_a_sandbox(
    declare, contenox, shell, monkeypatch, tmp_path, command
):
    declare([{"spawn": ["/bin/sh", "-c", ": > ${cwd}/a"], "wait": True}], named("pi-acp"))
    monkeypatch.setattr("agenthost.sandbox.bubblewrap.shutil", Mock(which=lambda _: None))
    words = ["mock", "go"] if command == "run" else ["go", "--agent", "mock"]
    done = contenox(command, *words, "--json", expect=None)
    assert done.returncode and not (shell.workspace / "a").exists()
    assert "only a sandbox can enforce the policy, but the sandbox needs" in done.stdout
    assert "give --allow edit,execute" in done.stdout + done.stderr


def test_messages_tokens_and_a_banner(declare, run, contenox):
    usage = {"inputTokens": 3, "outputTokens": 2, "cachedReadTokens": 1}
    opening = [{"together": [{"reply": {"_meta": {"info": "v1\n"}}}, {"say": "Welcome!"}]}]
    turn = [{"say": "v1\n"}, {"say": "I will read it."}, tool("read"), tool_ends()]
    declare([*turn, {"say": "Line 3."}, {"reply": {"usage": usage}}], {"session/new": opening})
    result = run()
    assert result["messages"] == ["I will read it.", "Line 3."]
    assert result["tokens"] == {"input": 3, "output": 2, "cached": 1}
    assert "Welcome!\nv1\n" in result["printed"]
    assert contenox("run", "mock", "go").stdout == f"{result['text']}\n"


def test_an_error_has_its_code_its_data_and_the_cause_on_stderr(declare, run):
    declare([{"stderr": "no quota\n"}, {"error": {"code": 7, "message": "No", "data": {"a": 1}}}])
    error = run(expect=1)["error"]
    assert (error["code"], error["data"], error["stderr"]) == (7, {"a": 1}, "no quota")


@pytest.mark.parametrize("command", ["run", "chat"])
def test_the_idle_timeout_waits_out_our_own_terminal_but_not_silence(declare, contenox, command):
    terminal = call("terminal/create", {"command": "sleep 5"}, save="t")
    wait = call("terminal/wait_for_exit", {"terminalId": "${t.terminalId}"})
    declare([terminal, wait, A, {"stderr": "retrying\n"}, {"wait_for": "cancel"}])
    done = contenox(command, "mock", "go", "--allow", "all", "--idle-timeout", "4", expect=124)
    assert done.stdout == "A\n"
    assert "4 s of silence" in done.stderr and "retrying" in done.stderr


@pytest.mark.parametrize(
    ("name", "started_in", "is_named"),
    [("cline", "turn", True), ("cline", "session", False), ("no profile", "turn", False)],
)
def test_only_a_command_from_the_turn_is_named_as_still_running(
    declare, run, name, started_in, is_named
):
    start = {"spawn": ["sleep", "300"]}
    ended = tool("execute", status="completed", rawInput={"command": "sleep 300"})
    if started_in == "turn":
        declare([start, ended, A], named(name))
    else:
        declare([ended, A], named(name) | {"session/new": [start, {"reply": {}}]})
    assert ("still running" in run("--allow", "all")["printed"]) == is_named


def test_an_unfinished_call_and_a_refused_request_each_get_a_line(declare, run):
    own = {"request": "cursor/create_plan"}
    declare(
        [tool("read", status="in_progress"), tool("edit", "e"), ask("reject_once", "e"), own, own]
    )
    printed = run()["printed"]
    assert (printed.count("unfinished"), printed.count("'cursor/create_plan'")) == (1, 1)


@pytest.mark.parametrize(
    ("offer", "method", "key"),
    [
        ({"models": MODELS}, "session/set_model", "modelId"),
        (OPTION, "session/set_config_option", "value"),
    ],
    ids=["models", "an option"],
)
def test_an_unlisted_model_is_sent_and_an_empty_answer_will_do(declare, run, offer, method, key):
    opening = {"session/new": [{"reply": offer}]}
    declare(
        [A], opening | {method: [{"check": f"${{params.{key}}}", "expect": "big"}, {"result": {}}]}
    )
    assert run("--model", "big")["model"] == "big"
    declare([A], opening | {method: REFUSED})
    assert "values are: small" in run("--model", "big", expect=2)["printed"]


def test_a_mode_is_found_by_its_name(declare, run):
    plan = {"id": "https://example.com/modes#plan", "name": "Plan"}
    opening = [{"reply": {"modes": {"currentModeId": "a", "availableModes": [plan]}}}]
    setting = [{"say": "${params.modeId}"}]
    declare([A], {"session/new": opening, "session/set_mode": setting})
    assert plan["id"] in run("--mode", "plan")["printed"]


@pytest.mark.parametrize("method", ["session/new", "turn"])
def test_the_chosen_login_is_repeated_in_each_process_until_a_logout(
    declare, run, contenox, method
):
    on = able(auth={"logout": {}}) | {"authenticate": [], "logout": []}
    on["initialize"][0]["reply"]["authMethods"] = [{"id": "key", "name": "Key"}]
    if method == "turn":
        declare([NEEDS_LOGIN, [A]], on)
    else:
        declare([A], on | {method: [NEEDS_LOGIN, []]})
    run(expect=4)
    contenox("agent", "login", "mock")
    assert run()["text"] == "A"
    contenox("agent", "logout", "mock")
    run(expect=4)


def test_a_login_command_in_meta_runs(declare, contenox):
    meta = {"terminal-auth": {"command": "sh", "args": ["-c", "echo $WORD"], "env": {"WORD": "Hi"}}}
    offer = {"reply": {"authMethods": [{"id": "cli", "name": "CLI", "_meta": meta}]}}
    told = {"check": "${params.clientCapabilities._meta}", "expect": {"terminal-auth": True}}
    declare(on={"initialize": [told, offer]})
    assert contenox("agent", "login", "mock").stdout.startswith("Hi\nLogged in")


@pytest.mark.parametrize("stream", ["stderr", "raw"])
def test_a_login_link_is_shown_whole_while_the_agent_waits(declare, shell, stream):
    link = f"https://example.com/device?state={'x' * 300}"
    offer = [{"reply": {"authMethods": [{"id": "web", "name": "Web"}]}}]
    declare(on={"initialize": offer, "authenticate": [{stream: f"Open {link}\n"}, {"hang": True}]})
    with shell.popen(["contenox", "agent", "login", "mock"]) as process:
        assert any(link in line for line in process.stderr)
        process.terminate()


def test_a_run_shows_a_login_link_too(declare, run):
    declare([{"stderr": "See https://example.com/docs\nSign in at\nhttps://example.com/in\n"}, A])
    printed = run()["printed"]
    assert "https://example.com/in" in printed and "/docs" not in printed


def test_a_terminals_line_is_run_by_bash(declare, run, shell):
    terminal = call("terminal/create", {"command": "[[ -d . ]] && mkdir {a,b}"}, save="t")
    declare([terminal, call("terminal/wait_for_exit", {"terminalId": "${t.terminalId}"})])
    run("--allow", "execute")
    assert sorted(path.name for path in shell.workspace.iterdir()) == ["a", "b"]


def test_an_agent_reaches_its_skills_and_its_plan_by_file_calls(declare, run, tmp_path):
    (state := tmp_path / "state").mkdir()
    (state / "skill.md").write_text("Be brief.")
    steps = [
        call("fs/read_text_file", {"path": f"{state}/skill.md"}, expect={"content": "Be brief."}),
        call("fs/write_text_file", {"path": f"{state}/plans/a.md", "content": ""}),
        call(
            "fs/write_text_file", {"path": f"{state}/settings.json", "content": ""}, expect_error={}
        ),
    ]
    declare(steps, profile={"state_folders": [str(state)]})
    run()
    assert sorted(path.name for path in state.rglob("*.*")) == ["a.md", "skill.md"]


def test_a_session_that_goes_on_in_another_folder_names_it(declare, run, contenox, shell, tmp_path):
    declare([A], able(loadSession=True) | {"session/load": []})
    assert "works in" not in run("--session", "s")["printed"]
    printed = contenox("run", "mock", "go", "--session", "s", cwd=tmp_path).stderr
    assert f"works in {shell.workspace}" in printed


def test_a_plan_that_comes_after_its_request_is_shown_or_printed(declare, run, shell):
    plan = update("tool_call_update", toolCallId="c", rawInput={"plan": "Step one"})
    asking = ask("reject_once") | {"wait": False, "save": "answer"}
    declare([tool("switch_mode"), {"together": [asking, plan]}, {"await": "answer"}])
    assert "  Step one" in run()["printed"]
    asked = []
    run_sync("mock", "go", cwd=shell.workspace, ask=asked.append)
    assert [question.arguments for question in asked] == [{"plan": "Step one"}]


def test_the_advice_on_an_unasked_change_names_the_kind_that_it_was_read_as(declare, run):
    declare([tool("other", name="delete_file", rawInput={"path": "a"}, status="completed")])
    assert "--allow delete would allow it" in run("--allow", "edit", expect=6)["printed"]
