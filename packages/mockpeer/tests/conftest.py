"""A bare client on real pipes, so that nothing forgives what mockpeer writes."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from itertools import count

import pytest

COMMAND = [sys.executable, "-m", "mockpeer"]


def environment(settings):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("ACP_MOCK_")}
    return inherited | {f"ACP_MOCK_{k.upper()}": str(v) for k, v in settings.items()}


class BareClient:
    def __init__(self, settings, stderr_path):
        self._stderr_path = stderr_path
        with stderr_path.open("wb") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
            self.process = subprocess.Popen(COMMAND, env=environment(settings), **pipes)
        self._ids = count(100)
        self.session = None
        self.seen = []
        # By method, the members of the answer; None leaves the request open.
        self.answers = {}

    def send(self, **members):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | members).encode() + b"\n")
        self.process.stdin.flush()

    def line(self):
        return self.process.stdout.readline()

    def read(self):
        message = json.loads(self.line())
        self.seen.append(message)
        if "method" in message and "id" in message:
            unknown = {"error": {"code": -32601, "message": "Method not found"}}
            if answer := self.answers.get(message["method"], unknown):
                self.send(id=message["id"], **answer)
        return message

    def read_until(self, method=None):
        """The next message with a method or, by default, with none."""
        while (message := self.read()).get("method") != method:
            pass
        return message

    def begin(self, method, **params):
        self.send(id=next(self._ids), method=method, params=params)

    def call(self, method, **params):
        self.begin(method, **params)
        return self.read_until()

    def open(self, cwd="/project"):
        self.call("initialize", protocolVersion=1)
        self.session = self.call("session/new", cwd=cwd, mcpServers=[])["result"]["sessionId"]
        return self

    def begin_prompt(self, text="hi"):
        self.begin(
            "session/prompt", sessionId=self.session, prompt=[{"type": "text", "text": text}]
        )

    def prompt(self, text="hi"):
        self.begin_prompt(text)
        return self.read_until()

    def cancel(self):
        self.send(method="session/cancel", params={"sessionId": self.session})

    def params(self, method):
        return [message["params"] for message in self.seen if message.get("method") == method]

    @property
    def text(self):
        updates = [params["update"] for params in self.params("session/update")]
        chunks = [u for u in updates if u["sessionUpdate"] == "agent_message_chunk"]
        return "".join(chunk["content"]["text"] for chunk in chunks)

    @property
    def stderr(self):
        return self._stderr_path.read_text()

    def leave(self):
        self.process.stdin.close()
        return self.process.wait()


@pytest.fixture
def mockpeer(tmp_path):
    clients = []

    def start(**settings):
        clients.append(BareClient(settings, tmp_path / f"stderr-{len(clients)}"))
        return clients[-1]

    yield start
    for client in clients:
        client.process.kill()
        with suppress(BrokenPipeError), client.process:
            pass


@pytest.fixture
def scripted(mockpeer, tmp_path):
    def start(**sections):
        path = tmp_path / "script.json"
        path.write_text(json.dumps({"version": 1} | sections))
        return mockpeer(script=path)

    return start
