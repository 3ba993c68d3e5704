"""`contenox agent serve` as its clients meet it: plain JSON on stdio, or a URL."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from itertools import count
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from websockets.sync.client import connect

from agentregistry import AgentConfig, Registry
from contenox_e2e.shell import DEADLINE_SECONDS, Shell

TOKEN = "a-token-for-tests"

Json = dict[str, Any]


def declare(shell: Shell, name: str, script: Json | str | None = None, **config: Any) -> str:
    """Declare mockpeer with a script, or a shipped script's name, unless `config` says more."""
    if isinstance(script, dict):
        path = shell.workspace.parent / f"{name}.json"
        path.write_text(json.dumps({"version": 1, **script}))
        script = str(path)
    if "url" not in config:
        env = {"ACP_MOCK_SCRIPT": script} if script else {}
        config = {"command": "mockpeer", "env": env, **config}
    with Registry.open() as registry:
        registry.agents.create(name, AgentConfig.parse(config, name))
    return name


def write_certificate(folder: Path) -> tuple[Path, Path]:
    """A self-signed `cert.pem` for 127.0.0.1, and its `key.pem`."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.now(UTC), timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(loopback, False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    cert_file, key_file = folder / "cert.pem", folder / "key.pem"
    cert_file.write_bytes(certificate.public_bytes(pem))
    key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return cert_file, key_file


class Client:
    """Sends what it is told to, and keeps all that it reads in `seen`."""

    def __init__(self, send: Callable[[str], object], receive: Callable[[], str | bytes]) -> None:
        self._send = send
        self._receive = receive
        self._ids = count(1)
        self.seen: list[Json] = []
        self.answers: dict[str, Any] = {}
        """The result to give to each method. Others get -32601."""

    def send(self, **message: Any) -> None:
        self._send(json.dumps({"jsonrpc": "2.0", **message}))

    def read(self) -> Json:
        self.seen.append(json.loads(self._receive()))
        return self.seen[-1]

    def start(self, method: str, **params: Any) -> int:
        self.send(id=(request_id := next(self._ids)), method=method, params=params)
        return request_id

    def finish(self, request_id: int) -> Json:
        """Read up to a request's response, and answer requests on the way."""
        while "method" in (message := self.read()) or message["id"] != request_id:
            if "method" in message and "id" in message:
                if (result := self.answers.get(message["method"])) is not None:
                    self.send(id=message["id"], result=result)
                else:
                    self.send(id=message["id"], error={"code": -32601, "message": "Not here"})
        return message

    def call(self, method: str, **params: Any) -> Json:
        return self.finish(self.start(method, **params))

    def open(self, cwd: Path, **capabilities: Any) -> Json:
        """Initialize, and return the result of `session/new`."""
        self.call("initialize", protocolVersion=1, clientCapabilities=capabilities)
        result: Json = self.call("session/new", cwd=str(cwd), mcpServers=[])["result"]
        self.session = result["sessionId"]
        return result

    def start_prompt(self, text: str = "go") -> int:
        prompt = [{"type": "text", "text": text}]
        return self.start("session/prompt", sessionId=self.session, prompt=prompt)

    def prompt(self, text: str = "go") -> Json:
        return self.finish(self.start_prompt(text))

    def choose(self, option_id: str) -> None:
        outcome = {"outcome": "selected", "optionId": option_id}
        self.answers["session/request_permission"] = {"outcome": outcome}

    def got(self, method: str) -> list[Json]:
        return [message["params"] for message in self.seen if message.get("method") == method]

    @property
    def text(self) -> str:
        updates = [params["update"] for params in self.got("session/update")]
        chunks = [u for u in updates if u["sessionUpdate"] == "agent_message_chunk"]
        return "".join(chunk["content"]["text"] for chunk in chunks)


@contextmanager
def on_stdio(shell: Shell, *args: str | Path) -> Iterator[tuple[Client, subprocess.Popen[str]]]:
    """`contenox agent serve ARGS`, until the block ends its input."""
    with shell.popen(["contenox", "agent", "serve", *args]) as process:
        assert process.stdin and process.stdout
        stdin, stdout = process.stdin, process.stdout

        def receive() -> str:
            line = stdout.readline()
            assert line, process.stderr and process.stderr.read()
            return line

        try:
            yield Client(lambda line: print(line, file=stdin, flush=True), receive), process
            stdin.close()
            process.wait(DEADLINE_SECONDS)
        finally:
            process.terminate()


@dataclass(frozen=True)
class Server:
    url: str
    token: str
    process: subprocess.Popen[str]

    def socket(self, **options: Any) -> Any:
        headers = {"Authorization": f"Bearer {self.token}"}
        return connect(self.url, **{"additional_headers": headers, "proxy": None, **options})

    @contextmanager
    def client(self) -> Iterator[Client]:
        with self.socket() as socket:
            yield Client(socket.send, socket.recv)


@contextmanager
def listening(shell: Shell, *args: str | Path, token: str = TOKEN) -> Iterator[Server]:
    """`contenox agent serve ARGS` on a free port of loopback. Without `token`, it makes one."""
    command = ["contenox", "agent", "serve", *args, "--listen", "0"]
    with shell.popen(command, env={"CONTENOX_TOKEN": token}) as process:
        assert process.stderr
        try:
            token = token or process.stderr.readline().split("=")[-1].strip()
            line = process.stderr.readline()
            assert line.startswith("Serving"), line
            yield Server(line.split()[-1], token, process)
        finally:
            process.terminate()
