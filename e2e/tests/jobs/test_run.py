"""`contenox run`: its options, and what goes to which stream."""

import base64
import json
import re
import sys

import pytest

from contenox_e2e.scripts import able, ask, call, tool, update

ECHO = [{"say": "${prompt}"}]
BLOCKS = [{"say": "${params.prompt|json}"}]
MODES = {"currentModeId": "a", "availableModes": [{"id": m, "name": m} for m in "ab"]}
OPTIONS = [
    {
        "id": "llm",
        "name": "Model",
        "category": "model",
        "type": "select",
        "currentValue": "small",
        "options": [{"value": size, "name": size} for size in ("small", "large")],
    },
    {"id": "fast", "name": "Fast", "type": "boolean", "currentValue": False},
]
SETTABLE = {
    "session/new": [{"reply": {"modes": MODES, "configOptions": OPTIONS}}],
    "session/set_mode": [{"say": "mode=${params.modeId} "}],
    "session/set_config_option": [
        {"say": "${params.configId}=${params.value|json} "},
        {"reply": {"configOptions": OPTIONS}},
    ],
}


def test_the_reply_goes_to_stdout_and_the_work_to_stderr(contenox, declare):
    diff = {"type": "diff", "path": "a.py", "oldText": "old\n", "newText": "new\n"}
    entry = {"content": "Look", "priority": "high", "status": "completed"}
    form = {"mode": "form", "message": "Name?", "requestedSchema": {"type": "object"}}
    declare(
        [
            {"say": "A"},
            {"think": "hmm"},
            tool("edit", content=[diff]),
            ask("reject_once"),
            update("plan", entries=[entry]),
            update("usage_update", used=1200, size=9000),
            call("elicitation/create", form, expect={"action": "decline"}),
            {"say": "B"},
        ]
    )
    result = contenox("run", "mock", "go")
    assert result.stdout == "A\n\nB\n"
    for shown in ("[edit] Try edit", "-old\n  +new", "[x] Look", "1,200 of 9,000", "declined:"):
        assert shown in result.stderr
    assert "--allow edit would allow it" in result.stderr


@pytest.mark.slow
def test_allow_and_the_policy_file(contenox, declare, shell):
    write = {"request": "fs/write_text_file", "params": {"path": "${cwd}/a", "content": "x"}}
    declare([write, {"request": "terminal/create", "params": {"command": "true"}}])
    (shell.workspace / "p.toml").write_text('rules = [{decision = "deny", paths = ["a"]}]')
    hints = contenox("run", "mock", "go").stderr
    assert "--allow edit would" in hints and "--allow execute would" in hints
    by_rule = contenox("run", "mock", "go", "--allow", "all", "--policy", "p.toml").stderr
    assert "rule 1" in by_rule and "would allow" not in by_rule
    assert not (shell.workspace / "a").exists()
    assert "denied" not in contenox("run", "--allow", "edit, execute", "mock", "go").stderr
    assert (shell.workspace / "a").read_text() == "x"


@pytest.mark.parametrize(
    ("args", "stdin", "prompt"),
    [
        (["review", "this"], "a diff\n", "review this\n\na diff\n"),
        ([], "\ufeffonly é\n", "only é\n"),
        (["words", "--no-stdin"], "ignored", "words\n"),
        (["--", "--json", "-x"], None, "--json -x\n"),
    ],
)
def test_the_prompt(contenox, declare, args, stdin, prompt):
    declare(ECHO)
    assert contenox("run", "mock", *args, input=stdin).stdout == prompt


@pytest.mark.slow
def test_it_says_when_it_waits_for_stdin(shell, declare):
    declare(ECHO)
    with shell.popen(["contenox", "run", "mock", "go"]) as process:
        assert "--no-stdin" in process.stderr.readline()
        assert process.communicate("late")[0] == "go\n\nlate\n"


def test_files_are_attached_as_the_agent_can_take_them(contenox, declare, shell):
    for name, content in {"a.txt": "\ufeffé\r\n".encode(), "b.png": b"\x89P", "c": b"\xff"}.items():
        (shell.workspace / name).write_bytes(content)
    files = ["--file", "a.txt", "--file", "c", "--file", "b.png"]

    declare(BLOCKS, able(promptCapabilities={"image": True, "embeddedContext": True}))
    _, text, link, image = json.loads(contenox("run", "mock", "go", *files).stdout)
    assert text["resource"] == {"uri": (shell.workspace / "a.txt").as_uri(), "text": "é\r\n"}
    assert (link["type"], link["name"]) == ("resource_link", "c")
    assert (image["mimeType"], base64.b64decode(image["data"])) == ("image/png", b"\x89P")

    declare(BLOCKS)
    [plain] = json.loads(contenox("run", "mock", *files[:2]).stdout)
    assert plain == {"type": "text", "text": "The file a.txt:\n\né\r\n"}
    assert "does not take images" in contenox("run", "mock", *files, expect=2).stderr


def test_cwd_and_add_dir(contenox, declare, tmp_path):
    work, more = tmp_path / "work", tmp_path / "more"
    for folder in (work, more):
        folder.mkdir()
    expected = {"cwd": str(work), "additionalDirectories": [str(more)]}
    writes = [call("fs/write_text_file", {"path": f"{f}/a", "content": ""}) for f in (work, more)]
    on = able(sessionCapabilities={"additionalDirectories": {}})
    declare(writes, on | {"session/new": [{"check": "${params}", "expect": expected}]})
    contenox("run", "mock", "go", "--cwd", "../work", "--add-dir", "../more", "--allow", "edit")
    assert (work / "a").exists() and (more / "a").exists()


def test_mode_and_options_are_set_before_the_prompt(contenox, declare):
    declare(ECHO, SETTABLE)
    options = ["--mode", "b", "--set", "model=large", "--set", "fast=true"]
    done = contenox("run", "mock", "go", *options)
    assert done.stdout == "go\n"
    assert 'mode=b \nllm="large" \nfast=true \n' in done.stderr


@pytest.mark.parametrize(
    ("option", "right"),
    [
        ("--mode=z", "modes are: a, b"),
        ("--set=fast=z", "values are: true, false"),
        ("--set=z=1", "options are: llm, fast"),
    ],
)
def test_a_wrong_value_lists_the_right_ones(contenox, declare, option, right):
    declare(ECHO, SETTABLE)
    result = contenox("run", "mock", "go", option, expect=2)
    assert (result.stdout, right in result.stderr) == ("", True)


def test_the_agents_text_never_acts_on_a_terminal(contenox, declare):
    title = update("tool_call", toolCallId="c", title="\x1b]0;title\x07")
    declare([{"say": "\x1b"}, {"say": "[2Jé\rx"}, title, {"stderr": "\x1b[2J"}, {"exit": 1}])
    result = contenox("run", "mock", "go", expect=3)
    assert result.stdout == "\\x1b[2Jé\\rx\n"
    assert "\\x1b]0;title" in result.stderr and "\x1b" not in result.stderr
    exact = contenox("run", "mock", "go", "--json", expect=3).stdout
    assert json.loads(exact)["text"] == "\x1b[2Jé\rx" and "\x1b" not in exact


def test_accents_survive_an_ascii_locale(contenox, declare):
    declare([{"say": "é"}, update("tool_call", toolCallId="c", title="ü")])
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = contenox("run", "mock", "ñ", "--session", "s", env=env)
    assert (result.stdout, "ü" in result.stderr) == ("é\n", True)
    assert "> ñ\n[tool] ü (pending)\né" in contenox("session", "show", "s", env=env).stdout


def test_a_stream_that_the_shell_closed_is_done_without(shell, declare):
    declare(ECHO)
    assert shell.run(["sh", "-c", "contenox run mock go 2>&-"]).stdout == "go\n"
    assert "Traceback" not in shell.run(["sh", "-c", "contenox run mock go >&-"]).stderr


def test_a_recording_replays(contenox, declare, shell):
    write = call("fs/write_text_file", {"path": "${cwd}/a", "content": "x"})
    declare([{"say": "A"}, tool("edit"), ask("allow_once"), write, {"say": "B"}])
    options = ["go", "--allow", "edit", "--json"]
    first = json.loads(contenox("run", "mock", *options, "--record", "run.jsonl").stdout)
    (shell.workspace / "a").unlink()
    replay = f"ACP_MOCK_REPLAY={shell.workspace}/run.jsonl"
    contenox("agent", "add", "again", "--env", replay, "--", "mockpeer")
    again = json.loads(contenox("run", "again", *options).stdout)
    assert again == first | {key: again[key] for key in ("agent", "job_id", "seconds")}
    assert (first["text"], (shell.workspace / "a").read_text()) == ("A\n\nB", "x")


def test_in_one_log_progress_starts_its_own_line_and_repeats_no_step(shell, declare):
    def plan(*statuses):
        steps = zip("ab", statuses, strict=True)
        entries = [{"content": name, "priority": "low", "status": status} for name, status in steps]
        return update("plan", entries=entries)

    declare([{"say": "A"}, plan("pending", "pending"), plan("completed", "pending"), {"say": "B"}])
    log = shell.run(["sh", "-c", "contenox run mock go --allow all 2>&1"]).stdout
    assert log.splitlines()[:-1] == ["A", "plan:", "  [ ] a", "  [ ] b", "plan:", "  [x] a", "B"]


def test_a_plain_run_loads_only_what_it_needs(declare, shell, repo):
    declare([{"say": "Hello."}])
    command = [sys.executable, "-X", "importtime", "-m", "contenoxcli", "run", "mock", "go"]
    loaded = set(re.findall(r"(?m)^import time:.*\| +(\S+)$", shell.run(command).stderr))
    assert "agenthost.jobs.course" in loaded
    of_agenthost = ("batches", "checks.command", "sandbox.sandbox", "workplaces.copy", "gateway")
    of_agenthost += ("profiles.clouds", "profiles.codex", "patches.transfer", "policy.judging")
    unneeded = {*(f"agenthost.{name}" for name in of_agenthost), "agenthost.workplaces.landing"}
    unneeded |= {"importlib.metadata"}  # pydantic would import it to look for plugins.
    assert not loaded & {*unneeded, "httpx", "jsonschema_rs", "prompt_toolkit", "rich"}
