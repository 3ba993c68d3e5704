"""The reference pages on chains, serving, mockpeer and conformance, run as they stand."""

import json
import shlex
import sys
import textwrap

import pytest

from contenox_e2e.manual import HELLO, blocks
from contenox_e2e.serving import TOKEN, on_stdio, write_certificate

pytestmark = pytest.mark.slow


def test_the_chains_pages_commands_run(sh, shell):
    (shell.workspace / "fixed.json").write_text(blocks("docs/reference/chains.md", "json")[0])
    assert sh("".join(blocks("docs/reference/chains.md", "sh"))).splitlines()[-1] == "pong"


@pytest.mark.parametrize(("prompt", "reply"), [("LGTM", "reviewed"), ("no", "reviewed, fixed")])
def test_the_chains_pages_transition_branches(prompt, reply, sh, shell):
    [transition] = blocks("docs/reference/chains.md", "yaml")
    review = "- id: review\n  handler: noop\n  print: reviewed\n" + textwrap.indent(
        transition, "  "
    )
    fix = "- {id: fix, handler: noop, print: ', fixed'}\n"
    (shell.workspace / "loop.yaml").write_text(f"id: loop\ntasks:\n{review}{fix}")
    printed = sh(f"contenox agent add loop --chain loop.yaml && contenox run loop {prompt}")
    assert printed.splitlines()[-1] == reply


def test_the_serving_page_serves_an_editor(stand_ins, shell):
    arguments = shlex.split(
        blocks("docs/reference/serving.md", "sh")[0].removeprefix("contenox agent serve")
    )
    with on_stdio(shell, *arguments) as (client, _):
        client.open(shell.workspace)
        client.prompt("audit this")
    assert client.text == HELLO
    assert "audit this" in (shell.workspace / "audit.jsonl").read_text()


def test_the_serving_page_serves_another_machine_here_on_loopback(stand_ins, sh, shell):
    lines = blocks("docs/reference/serving.md", "sh")[1].replace("/srv/app", str(shell.workspace))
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
    _, _, grading, commands = blocks("docs/reference/serving.md", "sh")
    declare()
    assert " 0 fail" in sh(grading.replace("NAME", "mock"))
    checks = "for name in box boxed pod; do contenox agent check $name; done"
    assert sh(commands + checks).count(HELLO) == 3

    [snippet] = blocks("docs/reference/serving.md", "python")
    body = textwrap.indent(snippet.replace("...", "print(url)"), "    ")
    program = (
        "import anyio; from agentregistry import Registry\n"
        f"async def main(agent, token):\n{body}"
        f"with Registry.open() as registry: anyio.run(main, registry.resolve('mock'), {TOKEN!r})"
    )
    assert shell.run([sys.executable, "-c", program]).stdout.startswith("ws://127.0.0.1:")


def test_the_mockpeer_page_runs(stand_ins, sh, contenox, declare):
    late, record_and_replay = blocks("docs/reference/mockpeer.md", "sh")
    assert "AB" in sh(late)
    assert sh(record_and_replay).count(HELLO) == 2
    [script] = blocks("docs/reference/mockpeer.md", "json")
    declare(json.loads(script)["turn"])
    assert contenox("run", "mock", "go", "--allow", "execute").stdout == "It printed hello\n"


def test_the_conformance_page_runs(sh, shell, declare):
    agents, client, _ = blocks("docs/reference/conformance.md", "sh")
    declare(name="claude")
    (shell.workspace / "my_agent.py").write_text("import os; os.execlp('mockpeer', 'mockpeer')")
    assert sh(agents).count(" 0 fail") == 2
    assert "<testsuite" in (shell.workspace / "acp.xml").read_text()
    [program] = blocks("docs/reference/conformance.md", "python")
    assert " 0 fail" in shell.run([sys.executable, "-c", program]).stdout

    client = client.replace("/absolute/path", str(shell.workspace))
    assert " 0 fail" in sh(f"contenox agent add grader -- {client}contenox run grader go")
    assert json.loads((shell.workspace / "report.json").read_text())["role"] == "client"
