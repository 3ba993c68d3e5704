"""The manual's commands and programs, run with stand-ins for real agents."""

import json
import re
import shlex
import shutil
import sys
import textwrap
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from contenox_e2e.loopback import LoopbackServer
from contenox_e2e.peers import ROOT
from contenox_e2e.repositories import make_repository
from contenox_e2e.scripts import able, ask, does, tool
from contenox_e2e.serving import TOKEN, on_stdio, write_certificate
from contenox_e2e.terminal import ENTER
from contenoxcli.commands.table import COMMANDS, Noun
from contenoxcli.errors import EXIT_CODES

pytestmark = pytest.mark.slow

MODEL = {"id": "model", "name": "Model", "type": "select", "currentValue": "opus"}
SETTINGS = {
    "modes": {"currentModeId": "plan", "availableModes": [{"id": "plan", "name": "Plan"}]},
    "configOptions": [MODEL | {"options": [{"value": "opus", "name": "Opus"}]}],
}
HELLO = "Hello from mockpeer."


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def sh(shell):
    """Runs lines that must all succeed, and gives their stdout."""
    return lambda script: shell.run(["bash", "-e", "-o", "pipefail", "-c", script]).stdout


@pytest.fixture
def stand_ins(declare, shell, tmp_path, monkeypatch):
    """The agents and the programs that the pages name."""
    on = able(loadSession=True, auth={"logout": {}})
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


def test_the_readme_runs(stand_ins, sh, shell, tmp_path, monkeypatch):
    first_screen, at_work = blocks("README.md", "sh")
    at_work = at_work.replace("--isolate", "--copy")  # test_isolation.py runs that line as it is.
    [program] = blocks("README.md", "python")
    assert "CONTENOX_MODEL" in sh(first_screen.splitlines()[0].removeprefix("uv run "))

    entry = {"id": "claude-acp", "version": "1.0.0", "distribution": {"npx": {"package": "claude"}}}
    (tmp_path / "catalog.json").write_text(json.dumps({"version": "1", "agents": [entry]}))
    with LoopbackServer(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        monkeypatch.setenv("CONTENOX_CATALOG_URL", f"{site.url}/catalog.json")
        assert sh(f"contenox agent remove claude\n{at_work}").count(HELLO) == 3
    assert shell.run([sys.executable, "-c", program]).stdout == f"True {HELLO}\n"


@pytest.mark.parametrize("page", ["docs/commands.md", "packages/contenoxcli/README.md"])
def test_the_commands_on_a_page_run(stand_ins, sh, page):
    script = "".join(blocks(page, "sh"))
    assert sh(script).count(HELLO) >= script.count("contenox run") > 0


def test_the_python_page_runs(stand_ins, shell):
    job, history, program, *snippets = blocks("docs/python.md", "python")
    assert shell.run([sys.executable, "-c", job]).stdout == f"True {HELLO}\n"
    assert shell.run([sys.executable, "-c", history]).stdout == "[]\n"
    after = "    print(turn.stop_reason"
    program = program.replace(after, textwrap.indent("".join(snippets), " " * 8) + after)
    assert shell.run([sys.executable, "-c", program]).stdout.splitlines() == [
        "end_turn",
        f"{HELLO}[Read the greeting]",
        "end_turn",
        "allowed Read the greeting",
        "Ship it",
        "",
        HELLO,
        f"end_turn {HELLO}",
    ]


def test_the_jobs_page_runs(stand_ins, sh, shell, declare):
    fixing, asking, background = blocks("docs/jobs.md", "sh")
    declare([does("echo fixed > README.md"), {"say": '{"risks": []}'}], name="claude")
    assert "+fixed" in sh(fixing)
    assert (shell.workspace / "README.md").read_text() == "fixed\n"
    assert sh(asking) == '{"risks":[]}\n'
    declare(on=able(loadSession=True) | {"session/load": []}, name="claude")
    assert HELLO in sh(background)


def test_the_batches_page_runs(stand_ins, sh, shell, declare):
    declare(name="codex")
    make_repository(shell.workspace / "repos/site", {"index.html": "Hello"})
    [commands], [program] = blocks("docs/batches.md", "sh"), blocks("docs/batches.md", "python")
    (shell.workspace / "tasks.jsonl").write_text(blocks("docs/batches.md", "jsonl")[0])
    assert "2 of 2" in sh(commands.replace("--isolate", "--copy"))
    assert HELLO in (shell.workspace / "report.html").read_text()
    assert shell.run([sys.executable, "-c", program]).stdout.count(f"passed {HELLO}") == 2


def test_the_hosts_readme_runs(stand_ins, shell):
    [program] = blocks("packages/agenthost/README.md", "python")
    assert shell.run([sys.executable, "-c", program]).stdout == f"end_turn {HELLO}\n"


def test_the_page_names_every_command_option_of_run_and_exit_code(contenox):
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    names = set(re.findall(r"(?m)^  (--[a-z-]+)", contenox("run", "--help").stdout))
    for name, entry in COMMANDS.items():
        names |= {f"{name} {verb}" for verb in entry.verbs} if isinstance(entry, Noun) else {name}
    assert [name for name in names if f"`{name}" not in page] == []
    codes = re.findall(r"(?m)^\| (\d+) \| `(\w+)`", page)
    assert {kind: int(code) for code, kind in codes} == EXIT_CODES


@pytest.mark.parametrize("line", "".join(blocks("docs/policy.md", "sh")).splitlines())
def test_a_command_of_the_policy_page_runs(stand_ins, sh, line):
    if "--sandbox" in line and not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    assert HELLO in sh(line)


def test_the_policy_pages_profile_and_file_are_accepted(stand_ins, contenox, declare, shell):
    [config], [policy] = blocks("docs/policy.md", "json"), blocks("docs/policy.md", "toml")
    (shell.workspace / "config.json").write_text(config)
    contenox("agent", "edit", "claude", "--config-file", "config.json")
    shown = json.loads(contenox("agent", "show", "claude", "--json").stdout)
    assert shown["config"]["profile"]["ask_mode"] == "careful"

    (shell.workspace / "policy.toml").write_text(policy)
    turn = []
    for path, chosen in {"src/a.py": "allow_once", "src/.env": "reject_once"}.items():
        turn += [tool("edit", path, locations=[{"path": path}]), ask(chosen, path)]
    declare(turn)
    assert "rule 2" in contenox("run", "mock", "go", "--policy", "policy.toml").stderr


def test_the_chat_page_runs(stand_ins, sh, shell, terminal):
    conversations, piped = blocks("docs/chat.md", "sh")
    for line in conversations.splitlines():
        screen = terminal(f"exec {line}")
        screen.see("/help")
        screen.press("hi", ENTER)
        screen.see(HELLO)
        screen.press("/exit", ENTER)
        assert screen.exit_code() == 0
    sh(piped)
    assert (shell.workspace / "replies.txt").read_text().count(HELLO) == 2


def test_the_chains_pages_commands_run(sh, shell):
    (shell.workspace / "fixed.json").write_text(blocks("docs/chains.md", "json")[0])
    assert sh("".join(blocks("docs/chains.md", "sh"))).splitlines()[-1] == "pong"


def test_the_serving_page_serves_an_editor(stand_ins, shell):
    arguments = shlex.split(blocks("docs/serving.md", "sh")[0].removeprefix("contenox agent serve"))
    with on_stdio(shell, *arguments) as (client, _):
        client.open(shell.workspace)
        client.prompt("audit this")
    assert client.text == HELLO
    assert "audit this" in (shell.workspace / "audit.jsonl").read_text()


def test_the_serving_page_serves_another_machine_here_on_loopback(stand_ins, sh, shell):
    lines = blocks("docs/serving.md", "sh")[1].replace("/srv/app", str(shell.workspace))
    serve, add = map(shlex.split, lines.replace("=...", f"={TOKEN}").splitlines())
    serve[serve.index("--listen") + 1] = "127.0.0.1:0"
    certificate, _ = write_certificate(shell.workspace)
    with shell.popen(serve, env={"CONTENOX_TOKEN": TOKEN}) as server:
        try:
            add[add.index("--url") + 1] = server.stderr.readline().split()[-1]
            shell.run([*add, "--env", f"SSL_CERT_FILE={certificate}"])
            assert HELLO in sh("contenox run far hi")
        finally:
            server.terminate()


def test_the_rest_of_the_serving_page_runs(stand_ins, sh, shell, declare):
    _, _, grading, commands = blocks("docs/serving.md", "sh")
    declare()
    assert " 0 fail" in sh(grading.replace("NAME", "mock"))
    checks = "for name in box boxed pod; do contenox agent check $name; done"
    assert sh(commands + checks).count(HELLO) == 3

    [snippet] = blocks("docs/serving.md", "python")
    body = textwrap.indent(snippet.replace("...", "print(url)"), "    ")
    program = (
        "import anyio; from agentregistry import Registry\n"
        f"async def main(agent, token):\n{body}"
        f"with Registry.open() as registry: anyio.run(main, registry.resolve('mock'), {TOKEN!r})"
    )
    assert shell.run([sys.executable, "-c", program]).stdout.startswith("ws://127.0.0.1:")


def test_the_mockpeer_page_runs(stand_ins, sh, contenox, declare):
    late, record_and_replay = blocks("docs/mockpeer.md", "sh")
    assert "AB" in sh(late)
    assert sh(record_and_replay).count(HELLO) == 2
    [script] = blocks("docs/mockpeer.md", "json")
    declare(json.loads(script)["turn"])
    assert contenox("run", "mock", "go", "--allow", "execute").stdout == "It printed hello\n"


def test_the_conformance_page_runs(sh, shell, declare):
    agents, client, _ = blocks("docs/conformance.md", "sh")
    declare(name="claude")
    (shell.workspace / "my_agent.py").write_text("import os; os.execlp('mockpeer', 'mockpeer')")
    assert sh(agents).count(" 0 fail") == 2
    assert "<testsuite" in (shell.workspace / "acp.xml").read_text()
    [program] = blocks("docs/conformance.md", "python")
    assert " 0 fail" in shell.run([sys.executable, "-c", program]).stdout

    client = client.replace("/absolute/path", str(shell.workspace))
    assert " 0 fail" in sh(f"contenox agent add grader -- {client}contenox run grader go")
    assert json.loads((shell.workspace / "report.json").read_text())["role"] == "client"
