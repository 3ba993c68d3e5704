"""The reference pages on driving agents, run with stand-ins for real ones."""

import json
import re
import shutil
import sys
import textwrap

import pytest

from contenox_e2e.manual import HELLO, blocks
from contenox_e2e.peers import ROOT
from contenox_e2e.repositories import make_repository
from contenox_e2e.scripts import able, ask, does, tool
from contenox_e2e.terminal import ENTER
from contenoxcli.commands.table import COMMANDS, Noun
from contenoxcli.errors import EXIT_CODES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("page", ["docs/reference/commands.md", "packages/contenoxcli/README.md"])
def test_the_commands_on_a_page_run(stand_ins, sh, page):
    script = "".join(blocks(page, "sh"))
    assert sh(script).count(HELLO) >= script.count("contenox run") > 0


def test_the_python_page_runs(stand_ins, shell):
    job, program, *snippets = blocks("docs/reference/python.md", "python")
    assert shell.run([sys.executable, "-c", job]).stdout == f"True {HELLO}\n"
    after = "    print(turn.stop_reason"
    program = program.replace(after, textwrap.indent("".join(snippets), " " * 8) + after)
    assert shell.run([sys.executable, "-c", program]).stdout.splitlines() == [
        "end_turn",
        f"{HELLO}end_turn",
        "allowed Read the greeting",
        HELLO,
        f"end_turn {HELLO}",
    ]


def test_the_jobs_page_runs(stand_ins, sh, shell, declare):
    fixing, _needs_a_sandbox, asking, background = blocks("docs/reference/jobs.md", "sh")
    declare([does("echo fixed > README.md"), {"say": '{"risks": []}'}], name="claude")
    assert "+fixed" in sh(fixing)
    assert (shell.workspace / "README.md").read_text() == "fixed\n"
    assert sh(asking) == '{"risks":[]}\n'
    declare(on=able(loadSession=True) | {"session/load": []}, name="claude")
    assert HELLO in sh(background)


def test_the_batches_page_runs(stand_ins, sh, shell, declare):
    declare([does("echo fixed > README.md"), {"say": HELLO}], name="codex")
    make_repository(shell.workspace / "repos/site", {"index.html": "Hello"})
    [commands], [program] = (
        blocks("docs/reference/batches.md", "sh"),
        blocks("docs/reference/batches.md", "python"),
    )
    (shell.workspace / "tasks.jsonl").write_text(blocks("docs/reference/batches.md", "jsonl")[0])
    assert "2 of 2" in sh(commands.replace("--isolate", "--copy --allow edit"))
    assert HELLO in (shell.workspace / "report.html").read_text()
    assert shell.run([sys.executable, "-c", program]).stdout.count(f"passed {HELLO}") == 2


def test_the_hosts_readme_runs(stand_ins, shell):
    [program] = blocks("packages/agenthost/README.md", "python")
    assert shell.run([sys.executable, "-c", program]).stdout == f"end_turn {HELLO}\n"


def test_the_page_names_every_command_option_of_run_and_exit_code(contenox):
    page = (ROOT / "docs/reference/commands.md").read_text("utf-8")
    names = set(re.findall(r"(?m)^  (--[a-z-]+)", contenox("run", "--help").stdout))
    for name, entry in COMMANDS.items():
        names |= {f"{name} {verb}" for verb in entry.verbs} if isinstance(entry, Noun) else {name}
    assert [name for name in names if f"`{name}" not in page] == []
    codes = re.findall(r"(?m)^\| (\d+) \| `(\w+)`", page)
    assert {kind: int(code) for code, kind in codes} == EXIT_CODES


@pytest.mark.parametrize("line", "".join(blocks("docs/reference/policy.md", "sh")).splitlines())
def test_a_command_of_the_policy_page_runs(stand_ins, sh, line):
    if "--sandbox" in line and not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    assert HELLO in sh(line)


def test_the_policy_pages_profile_and_file_are_accepted(stand_ins, contenox, declare, shell):
    [config], [policy] = (
        blocks("docs/reference/policy.md", "json"),
        blocks("docs/reference/policy.md", "toml"),
    )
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
    conversations, piped = blocks("docs/reference/chat.md", "sh")
    for line in conversations.splitlines():
        screen = terminal(f"exec {line}")
        screen.see("/help")
        screen.press("hi", ENTER)
        screen.see(HELLO)
        screen.press("/exit", ENTER)
        assert screen.exit_code() == 0
    sh(piped)
    assert (shell.workspace / "replies.txt").read_text().count(HELLO) == 2
