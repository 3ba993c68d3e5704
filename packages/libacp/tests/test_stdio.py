"""An agent's process on each kind of stdin and stdout, and the README's two programs."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

AGENT = """
import subprocess, sys, anyio, libacp
from libacp import schema as s

class Noisy(libacp.Agent):
    async def new_session(self, request):
        print("from print")
        subprocess.run("echo from a child; cat", shell=True)
        await anyio.sleep(0.01)
        return s.NewSessionResponse(session_id="x" * 200_000)

    async def prompt(self, request): ...

async def main():
    print("buffered before")
    await libacp.serve(libacp.stdio(), lambda client: Noisy())

anyio.run(main, backend=sys.argv[1])
"""
REQUESTS = b"""\
{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":1}}
{"jsonrpc":"2.0","id":2,"method":"session/new","params":{"cwd":"/","mcpServers":[]}}
"""


@pytest.fixture
def start(anyio_backend):
    def start(stdin, stdout):
        env = os.environ | {"PYTHONUNBUFFERED": ""}
        command = [sys.executable, "-c", AGENT, anyio_backend]
        return subprocess.Popen(
            command, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, env=env
        )

    return start


def check(agent, output, errors):
    assert [json.loads(line)["id"] for line in output.splitlines()] == [1, 2]
    assert len(output) > 200_000
    assert sorted(errors.splitlines()) == [b"buffered before", b"from a child", b"from print"]
    assert agent.returncode == 0


def test_on_pipes(start):
    agent = start(subprocess.PIPE, subprocess.PIPE)
    check(agent, *agent.communicate(REQUESTS))


def test_on_files(start, tmp_path):
    (tmp_path / "in").write_bytes(REQUESTS)
    with (tmp_path / "in").open() as stdin, (tmp_path / "out").open("w") as stdout:
        agent = start(stdin, stdout)
    errors = agent.communicate()[1]
    check(agent, (tmp_path / "out").read_bytes(), errors)


def test_on_a_socket_that_another_process_holds_too(start):
    ours, theirs = socket.socketpair()
    with ours, theirs, ours.makefile("rb") as output:
        agent = start(theirs, theirs)
        ours.sendall(REQUESTS)
        ours.shutdown(socket.SHUT_WR)
        check(agent, output.read(), agent.communicate()[1])


def test_with_no_input_it_exits_at_once(start):
    agent = start(subprocess.DEVNULL, subprocess.PIPE)
    assert agent.communicate() == (b"", b"buffered before\n")
    assert agent.returncode == 0


def test_the_readme_runs(tmp_path):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    for source, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", readme, re.DOTALL):
        (tmp_path / name).write_text(source)
    ran = subprocess.run(
        [sys.executable, "client.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ran.stdout, ran.stderr) == (readme.split("prints:\n\n```\n")[1].split("```")[0], "")
    assert ran.stdout.endswith("cancelled\n")
