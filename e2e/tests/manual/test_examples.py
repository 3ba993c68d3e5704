"""The programs in examples/."""

import json
import sys
import tempfile

import pytest
from websockets.sync.client import unix_connect

from contenox_e2e.peers import ROOT
from contenox_e2e.scripts import ask, does, tool

pytestmark = pytest.mark.slow


@pytest.fixture
def example(shell):
    def run(name, *args, **options):
        return shell.run([sys.executable, ROOT / "examples" / name, *args], **options)

    return run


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


def test_service(shell, declare, repo):
    def talk(**request):
        with unix_connect(socket) as connection:
            connection.send(json.dumps(request))
            return list(map(json.loads, connection))

    (repo / "contenox.toml").write_text('verify = "test -e new"\nallow = "all"\n')
    declare([does("echo > new"), {"say": "Done."}])
    shell.contenox("run", "mock", "approve the file", "--project", "--trust", "--copy")
    with tempfile.TemporaryDirectory() as short:  # A socket's path has a limit.
        socket = f"{short}/socket"
        command = [sys.executable, ROOT / "examples/service.py", "mock", socket]
        with shell.started(command) as service:
            assert service.stdout.readline() == "Listening.\n"
            first, *events, last = talk(task="add a file")
            assert talk(job=first["job_id"]) == [first, *events, last]
            assert talk(job="none")[0]["type"] == "refused"
    assert {"session", "update", "verify"} <= {event["type"] for event in events}
    assert last == {"type": "done", "ok": True, "verdict": "verified"}
