"""The programs in examples/, and those that the manual of the commands and of Python shows."""

import re
import sys
import textwrap

import pytest

from contenox_e2e.peers import ROOT
from contenox_e2e.scripts import able, ask, tool
from contenoxcli.commands.table import COMMANDS, Noun
from contenoxcli.failure import EXIT_CODES

MODEL = {"id": "model", "name": "Model", "type": "select", "currentValue": "opus"}
SETTINGS = {
    "modes": {"currentModeId": "plan", "availableModes": [{"id": "plan", "name": "Plan"}]},
    "configOptions": [MODEL | {"options": [{"value": "opus", "name": "Opus"}]}],
}
HELLO = "Hello from mockpeer."


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def example(shell):
    def run(name, *args, **options):
        return shell.run([sys.executable, ROOT / "examples" / name, *args], **options)

    return run


@pytest.fixture
def stand_ins(declare, shell, tmp_path, monkeypatch):
    """The agents and the programs that the pages name."""
    on = able(loadSession=True, auth={"logout": {}})
    on["initialize"][0]["reply"]["authMethods"] = [{"id": "key", "name": "Key"}]
    on |= {"session/new": [{"reply": SETTINGS}], "session/set_config_option": [{"reply": SETTINGS}]}
    on |= {method: [] for method in ("session/load", "session/set_mode", "authenticate", "logout")}
    declare(on=on, name="claude")
    (shell.workspace / "README.md").write_text("A project.")
    (tmp_path / "bin").mkdir()
    for name, line in {"opencode": "exec mockpeer", "git": "echo a diff"}.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("HOME", str(tmp_path))


def test_ask(example, declare):
    declare([{"say": "re: "}, {"say": "${prompt}"}])
    assert example("ask.py", "mock", "why?").stdout == "re: why?\n"
    assert example("ask.py", "nobody", "why?", expect=1).stderr.startswith("error: ")


def test_compare(example, declare):
    declare([{"say": "one\ntwo"}], name="a")
    declare([{"say": "${prompt}"}], name="b")
    declare("exit-at-start", name="c")
    lines = example("compare.py", "why?", "a", "b", "c", env={"COLUMNS": "60"}).stdout.splitlines()
    assert lines[0].split() == ["a", "b", "c"]
    assert (lines[2].split()[:3], lines[3].split()[0]) == (["one", "why?", "error:"], "two")


def test_approve(example, declare):
    steps = []
    for path, chosen in {"a.md": "allow", "a.py": "reject", "../b.md": "reject"}.items():
        steps += [tool("edit", path, locations=[{"path": path}]), ask(f"{chosen}_once", path)]
    declare([*steps, tool("execute"), ask("reject_once"), {"say": "Done."}])
    printed = example("approve.py", "mock", "go").stdout.splitlines()
    assert printed == [
        "allowed: Try edit",
        *["denied: Try edit"] * 2,
        "denied: Try execute",
        "Done.",
    ]


@pytest.mark.parametrize("page", ["docs/commands.md", "packages/contenoxcli/README.md"])
def test_the_commands_on_a_page_run(stand_ins, shell, page):
    script = "".join(blocks(page, "sh"))
    printed = shell.run(["bash", "-e", "-o", "pipefail", "-c", script]).stdout
    assert printed.count(HELLO) >= script.count("contenox run") > 0


def test_the_python_page_runs(stand_ins, shell):
    program, *snippets = blocks("docs/python.md", "python")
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
