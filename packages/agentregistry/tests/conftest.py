import json
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agentregistry import Registry


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("CONTENOX_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def registry(state):
    with Registry.open() as registry:
        yield registry


@pytest.fixture
def spawn(state):
    """Starts Python code in a process of its own, with this package's names imported."""
    with ExitStack() as stack:

        def spawn(code, *args):
            argv = [sys.executable, "-uc", f"import os, sys; from agentregistry import *\n{code}"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen([*argv, *args], text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield spawn


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path)
        with suppress(ConnectionError):
            if callable(body):
                body(self)
            elif body is None:
                self.send_error(404)
            else:
                self.answer(body)

    def answer(self, body, claiming=None):
        self.send_response(200)
        self.send_header("Content-Length", str(claiming or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Site(ThreadingHTTPServer):
    """A local catalog server. A file is bytes, or a function that is given the handler."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {}
        self.requests = []

    def put(self, name, body):
        self.files[f"/{name}"] = body
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def publish(self, *agents):
        return self.put("registry.json", json.dumps({"version": "1", "agents": agents}).encode())


@pytest.fixture
def site(state, monkeypatch):
    with Site() as site:
        monkeypatch.setenv("CONTENOX_CATALOG_URL", site.publish())
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        yield site
        site.shutdown()


@pytest.fixture
def launchers(tmp_path, monkeypatch):
    """The only folder in which commands are looked for. It holds `npx` and `uvx`."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("npx", "uvx"):
        (folder / name).touch(0o755)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setattr(sys, "executable", str(folder / "python"))
    return folder
