"""The model handlers, against the scripted model server."""

import json
import subprocess
import sys
from http import HTTPStatus

import pytest

from contenox_e2e.editor import PERMISSION, choose, open_editor
from contenox_e2e.model_server import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    ModelServer,
    Rule,
    ToolCall,
    openai_chat,
)
from contenox_e2e.peers import PYTHON_MCP_ECHO, ROOT

pytestmark = pytest.mark.slow

MODELS = ["openai-chat:fake", "openai:fake", "anthropic:fake", "google:fake"]
EDITOR = {"fs": {"readTextFile": True, "writeTextFile": True}, "terminal": True}
KEY = "a-secret-test-key"
QUOTES_ITS_LOGIN = """
import json, os
error = {"code": 1, "message": os.environ["LOGIN"] + " is wrong"}
print(json.dumps({"jsonrpc": "2.0", "id": json.loads(input())["id"], "error": error}), flush=True)
os.read(0, 1)
"""


@pytest.fixture
def model(monkeypatch):
    with ModelServer() as server:
        monkeypatch.setenv("CONTENOX_MODEL", MODELS[0])
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        for name in ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
            monkeypatch.setenv(name, server.url)
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"):
            monkeypatch.setenv(name, KEY)
        yield server


def results(editor, model, *calls):
    """What the model is told when it makes these calls in a new turn."""
    prompt = f"task {len(model.rules)}."
    model.rules.append(Rule(prompt, calls=calls))
    assert editor.prompt(prompt) == "end_turn"
    return model.requests[-1].texts("result")[-len(calls) :]


def tool(name, /, **arguments):
    return ToolCall(name, arguments)


def test_each_provider_streams_calls_tools_and_reports_its_faults(shell, model):
    """One process serves them all, because importing the model libraries takes seconds."""
    configs = [{"model": name, "tools": ["write_file"]} for name in MODELS]
    branches = [
        {"operator": "starts_with", "when": n, "goto": f"m{i}"} for i, n in enumerate(MODELS)
    ]
    tasks = [
        {"id": "pick", "handler": "noop", "transition": {"branches": branches}},
        *(
            {"id": f"m{i}", "handler": "chat_completion", "execute_config": c}
            for i, c in enumerate(configs)
        ),
    ]
    model.rules += [
        Rule("write", calls=[tool("write_file", path="a/b.txt", content="é\n")]),
        *(Rule(f"{name} busy", status=429, times=1) for name in MODELS),
        Rule("busy", say="At last."),
        Rule("limited", status=429),
        Rule("broken", status=500),
        Rule("cut", say="Half of it.", cut=True),
        Rule("stall", say="Wait for it.", stall=True),
    ]
    with open_editor(shell, tasks) as editor:
        for name in MODELS:
            assert (editor.prompt(f"{name} write"), editor.reply) == ("end_turn", "Done.")
            assert (shell.workspace / "a/b.txt").read_text() == "é\n"
            (shell.workspace / "a/b.txt").unlink()
            assert editor.updates("usage_update")[-1]["used"] == INPUT_TOKENS + OUTPUT_TOKENS
            assert "429" in editor.prompt(f"{name} limited")
            assert "500" in editor.prompt(f"{name} broken")
            assert ": the model fake " in editor.prompt(f"{name} cut")
            assert editor.reply == "Half "
            turn = editor.start_prompt(f"{name} stall")
            editor.until_said("Wait ")
            assert editor.cancel(turn) == "cancelled"
            assert (editor.prompt(f"{name} busy"), editor.reply) == ("end_turn", "At last.")
            assert model.requests[-1].texts("reply")[-2:] == ["Half ", "Wait "]


def test_each_early_ending_and_what_the_model_remembers_of_it(shell, model, monkeypatch):
    model.rules += [
        Rule("long", say="The start"),
        Rule("rude", calls=[tool("write_file", path="x", content="")]),
        Rule("key", status=401),
        Rule("odd", say="Half an emoji \ud83d"),
        Rule("loop", calls=[tool("list_files")] * 60),
    ]
    with open_editor(shell, "default", "--auto") as editor:
        for prompt, ending, stop_reason in [
            ("long", "length", "max_tokens"),
            ("rude", "content_filter", "refusal"),
        ]:
            with monkeypatch.context() as patch:
                patch.setattr(openai_chat, "_finish_reason", lambda _, ending=ending: ending)
                assert editor.prompt(prompt) == stop_reason
        assert list(shell.workspace.iterdir()) == []
        with monkeypatch.context() as patch:
            patch.setattr(HTTPStatus.UNAUTHORIZED, "phrase", f"{KEY} is wrong")
            assert "*** is wrong" in editor.prompt("key")
        assert (editor.prompt("odd"), editor.reply) == ("end_turn", "Half an emoji \ufffd")
        assert model.requests[-1].texts("user") == ["long", "odd"]
        assert model.requests[-1].texts("reply") == ["The start"]
        with monkeypatch.context() as patch:
            patch.setattr(openai_chat, "_finish_reason", lambda _: "eos_token")
            assert editor.prompt("long") == "end_turn"
        model.requests.clear()
        assert editor.prompt("loop") == "max_turn_requests"
        assert len(model.requests) == 50


def test_the_conversation_and_its_images_outlive_the_process(shell, model):
    image = {"type": "image", "mimeType": "image/png", "data": "+/+/"}
    model.rules.append(Rule("first", say="I see a dot."))
    with open_editor(shell, "default") as first:
        first.prompt("first", image)
    with open_editor(shell, "default") as editor:
        editor.reopen("session/load", first.session)
        assert len(editor.updates("agent_message_chunk")) == 1
        editor.prompt("second")
    assert model.requests[-1].texts("user") == ["first", "second"]
    assert model.requests[-1].texts("reply") == ["I see a dot."]
    assert "data:image/png;base64,+/+/" in json.dumps(model.requests[-1].body)


def test_local_tools_ask_first_and_stay_inside_the_folders(shell, model, tmp_path):
    file = shell.workspace / "a.txt"
    file.write_bytes(b"one\r\ntwo\r\nthree\r\n")
    (tmp_path / "secret").write_text("hidden")
    (shell.workspace / "link").symlink_to(tmp_path)
    with open_editor(shell, "default") as editor:
        assert results(
            editor, model, tool("read_file", path="a.txt", line=2, limit=1), tool("list_files")
        ) == ["two\r\n[continues at line 3]", "a.txt\nlink/"]
        for call, problem in [
            (tool("read_file", path="../secret"), "outside the session's folders"),
            (tool("write_file", path="link/secret", content=""), "outside the session's folders"),
            (tool("read_file", path="missing"), "does not exist"),
            (tool("edit_file", path="a.txt", old_text="t", new_text=""), "occurs 2 times"),
            (tool("read_file", name="a.txt"), "Field required"),
            (ToolCall("list_files", ["."]), "should be a dict"),
            (tool("read_fil"), "did you mean 'read_file'"),
        ]:
            assert problem in results(editor, model, call)[0]
            assert editor.asked(PERMISSION) == []
        told = results(
            editor,
            model,
            tool("edit_file", path="a.txt", old_text="one\ntwo", new_text="1\n2"),
            tool("run_command", command="echo hi; exit 2"),
        )
        assert told == ["Wrote a.txt.", "Error: the command exited with status 2\nhi\n"]
        assert [p["toolCall"]["kind"] for p in editor.asked(PERMISSION)] == ["edit", "execute"]

        editor.callbacks[PERMISSION] = choose("reject_once")
        denied = tool("write_file", path="a.txt", content=""), tool("run_command", command="rm a*")
        assert results(editor, model, *denied) == ["The user denied this."] * 2
        assert file.read_bytes() == b"1\r\n2\r\nthree\r\n"

        editor.callbacks[PERMISSION] = lambda p: file.write_text("mine") and choose("allow_once")(p)
        assert "changed while" in results(editor, model, denied[0])[0]
        assert file.read_text() == "mine"

        editor.new_session(additionalDirectories=[str(tmp_path)])
        assert results(editor, model, tool("read_file", path="../secret")) == ["hidden"]


def test_tools_use_the_clients_callbacks_and_release_each_terminal(shell, model):
    with open_editor(shell, "default", "--auto", can=EDITOR) as editor:
        editor.callbacks = {
            "fs/read_text_file": lambda _: {"content": "unsaved text"},
            "fs/write_text_file": lambda _: {},
            "terminal/create": lambda _: {"terminalId": "t"},
            "terminal/wait_for_exit": lambda _: {"exitCode": 0},
            "terminal/output": lambda _: {"output": "from the editor", "truncated": False},
            "terminal/release": lambda _: {},
        }
        edit = tool("edit_file", path="a.txt", old_text="unsaved", new_text="new")
        run = tool("run_command", command="touch x")
        assert results(editor, model, edit, run) == ["Wrote a.txt.", "from the editor"]
        assert editor.asked("fs/write_text_file")[0]["content"] == "new text"
        assert len(editor.asked("terminal/release")) == 1
        assert list(shell.workspace.iterdir()) == []

        model.rules.append(Rule("hang", calls=[run]))
        for unanswered in ("terminal/wait_for_exit", "terminal/create"):
            editor.callbacks[unanswered] = lambda _: None
            turn = editor.start_prompt("hang")
            request = editor.until(lambda frame, name=unanswered: frame.get("method") == name)
            assert editor.cancel(turn) == "cancelled"
            if unanswered == "terminal/create":
                editor.send(id=request["id"], result={"terminalId": "late"})
            editor.until(lambda frame: frame.get("method") == "terminal/release")
        editor.prompt("and now?")
        assert "interrupted" in model.requests[-1].texts("result")[-1]


def test_the_sessions_mcp_servers_are_tools(shell, model, processes, refusing_url):
    program, *args = PYTHON_MCP_ECHO.command()
    with shell.started([program, *args, "--http"], stderr=subprocess.DEVNULL) as web:
        http = {"type": "http", "headers": []}
        servers = [
            {"name": "local", "command": program, "args": args, "env": []},
            {"name": "web", "url": web.stdout.readline().strip(), **http},
            {"name": "missing", "command": "/no/such/server", "args": [], "env": []},
            {
                "name": "fussy",
                "command": sys.executable,
                "args": ["-c", QUOTES_ITS_LOGIN],
                "env": [{"name": "LOGIN", "value": "open-sesame"}],
            },
            {"name": "down", "url": refusing_url, **http},
        ]
        with open_editor(shell, "default") as editor:
            editor.new_session(mcpServers=servers)
            calls = tool("local__echo", message="a"), tool("web__echo", message="b")
            assert results(editor, model, *calls) == ["Echo: a", "Echo: b"]
            assert len(editor.asked(PERMISSION)) == 2
            assert ("Connect to the MCP server missing", "failed") in editor.calls
            assert ("Connect to the MCP server down", "failed") in editor.calls
            assert "*** is wrong" in str(editor.updates("tool_call_update"))
            editor.call("session/close", sessionId=editor.session)
            assert {p.pid for p in processes.running()} == {editor.process.pid, web.pid}


def test_the_triage_example_routes_by_the_models_label(shell, model, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")  # As the manual has it for a local server.
    with open_editor(shell, ROOT / "examples/chains/triage.yaml") as editor:
        for label, may_write in [("**Change**.", True), ("question", False), ("Hm.", False)]:
            prompt = f"request {len(model.rules)}."
            model.rules += [Rule(prompt, say=label, times=1), Rule(prompt, say="The reply.")]
            assert (editor.prompt(prompt), editor.reply) == ("end_turn", "The reply.")
            assert ("write_file" in model.requests[-1].tools) == may_write


def test_a_model_step_says_what_it_lacks(shell, tmp_path):
    tasks = [{"id": "chat", "handler": "chat_completion"}]
    unset = {**tasks[0], "transition": {"on_failure": "next"}}
    unknown = {**tasks[0], "id": "next", "execute_config": {"model": "nonsense"}}
    with open_editor(shell, [unset, unknown]) as editor:
        assert "cannot use the model 'nonsense'" in editor.prompt("hi")
        assert "no model is set; set CONTENOX_MODEL" in str(editor.updates("tool_call_update"))
    (tmp_path / "pydantic_ai.py").write_text("print('noise'); raise ModuleNotFoundError('absent')")
    with open_editor(shell, tasks, env={"PYTHONPATH": str(tmp_path)}) as editor:
        assert "install contenox-cli[models]" in editor.prompt("hi")


def test_our_host_is_asked_once_for_each_tool_and_sees_nothing_unasked(shell, contenox, model):
    calls = [tool("write_file", path="a.txt", content="é"), tool("run_command", command="cat a*")]
    model.rules.append(Rule("go", calls=calls))
    contenox("agent", "add", "self", "--", "contenox", "acp")
    turn = json.loads(contenox("run", "self", "go", "--allow", "edit,execute", "--json").stdout)
    assert (turn["text"], len(turn["permissions"]), turn["unasked"]) == ("Done.", 2, [])
    assert model.requests[-1].texts("result") == ["Wrote a.txt.", "é"]
