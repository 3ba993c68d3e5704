"""The HTTP side: routes a request to its dialect, and sends the answer or the rule's fault."""

import gzip
import json
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

from ..loopback import LoopbackServer
from . import anthropic, gemini, openai_chat, openai_responses
from .conversation import ModelRequest
from .dialect import Dialect
from .script import Answer, Rule, choose

DIALECT_BY_PATH_END: dict[str, Dialect] = {
    "/chat/completions": openai_chat,
    "/responses": openai_responses,
    "/messages": anthropic,
    # These three are Anthropic's messages on Bedrock and on Vertex.
    "/invoke": anthropic,
    ":rawPredict": anthropic,
    ":streamRawPredict": anthropic,
    ":generateContent": gemini,
    ":streamGenerateContent": gemini,
}


class ModelServer(LoopbackServer):
    """Serves `rules` while its `with` block lasts. OpenAI's clients want `url + "/v1"`.

    `rules` may be changed at any time, and `requests` holds all that the model was sent.
    `stalled` is set once an answer waits for `release()`.
    """

    def __init__(
        self,
        rules: Iterable[Rule] = (),
        *,
        listener: socket.socket | None = None,
        on_request: Callable[[ModelRequest], object] = lambda request: None,
    ) -> None:
        super().__init__(ModelHandler, listener)
        self.rules = list(rules)
        self.requests: list[ModelRequest] = []
        self.stalled = threading.Event()
        self._released = threading.Event()
        self._on_request = on_request
        self._uses: Counter[int] = Counter()
        self._lock = threading.Lock()

    def __exit__(self, *exc_info: object) -> None:
        self.release()
        super().__exit__(*exc_info)

    def release(self) -> None:
        """Let stalled answers go on, now and from now on."""
        self._released.set()

    def _stall(self) -> None:
        self.stalled.set()
        self._released.wait()

    def _answer(self, request: ModelRequest) -> tuple[Rule, Answer]:
        with self._lock:
            self.requests.append(request)
            self._on_request(request)
            live = [rule for rule in self.rules if self._uses[id(rule)] != rule.times]
            rule, answer = choose(live, request)
            if rule.times is not None:
                self._uses[id(rule)] += 1
            return rule, answer


_CREDENTIAL_HEADERS = ("Authorization", "x-api-key", "x-goog-api-key", "api-key")


class ModelHandler(BaseHTTPRequestHandler):
    server: ModelServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):  # A cancelled turn hangs up.
            super().handle()

    def do_GET(self) -> None:
        if urlsplit(self.path).path.endswith("/models"):
            self._send_json(200, {"object": "list", "data": [{"id": "fake", "object": "model"}]})
        else:
            self._send_error(404)

    @property
    def credential(self) -> str:
        return "".join(self.headers.get(name, "") for name in _CREDENTIAL_HEADERS)

    def read_body(self) -> bytes:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body

    def do_POST(self) -> None:
        body, path = self.read_body(), urlsplit(self.path).path
        for path_end, dialect in DIALECT_BY_PATH_END.items():
            if path.endswith(path_end):
                request = dialect.read(path, json.loads(body))
                self._serve(dialect, replace(request, credential=self.credential))
                return
        self._send_error(404)

    def _serve(self, dialect: Dialect, request: ModelRequest) -> None:
        rule, answer = self.server._answer(request)
        if rule.status is not None and not answer.call:
            self._send_error(rule.status)
        elif request.stream:
            pieces = [(e.encode(), e.has_content) for e in dialect.events(request, answer)]
            self._send_pieces("text/event-stream", pieces, rule)
        else:
            body = json.dumps(dialect.whole(request, answer)).encode()
            self._send_pieces("application/json", [(body[:1], True), (body[1:], False)], rule)

    def _send_pieces(self, content_type: str, pieces: list[tuple[bytes, bool]], rule: Rule) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece, has_content in pieces:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            if has_content and rule.stall:
                self.server._stall()
            if has_content and rule.cut:
                self.close_connection = True
                return
        self.wfile.write(b"0\r\n\r\n")

    def _send_error(self, status: int) -> None:
        # One body with the fields that each dialect's clients look for.
        kind = "rate_limit_error" if status == 429 else "api_error"
        message = f"Scripted failure: {HTTPStatus(status).phrase}"
        error = {"type": "error", "error": {"type": kind, "code": status, "message": message}}
        self._send_json(status, error)

    def _send_json(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After-Ms", "1")  # Clients that retry need not slow the tests.
        self.end_headers()
        self.wfile.write(body)
