"""A stand-in for a vendor's login and model servers, whose refresh tokens work only once.

claude's login server cannot be configured. So the stand-in is the world's HTTP proxy, and answers
each tunnel itself, with a certificate that the world trusts.
"""

import base64
import json
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from ..model_server import ModelRequest, ModelServer
from ..model_server.server import ModelHandler
from ..shell import DEADLINE_SECONDS
from .world import World

Json = dict[str, Any]
HOSTS = ("api.anthropic.com", "platform.claude.com", "auth.openai.com", "chatgpt.com")
LIFETIME_SECONDS = 8 * 3600
# A real server takes a while to answer, and that is when renewals collide.
RENEWAL_SECONDS = 1.0
_SCOPES = ["user:inference", "user:profile"]
_CODEX_CONFIG = """\
model = "fake"
model_provider = "fake"

[model_providers.fake]
name = "fake"
base_url = "https://chatgpt.com/backend-api/codex"
requires_openai_auth = true
wire_api = "responses"
"""


def _token(number: int, expires: int) -> str:
    """An unsigned JSON web token, from which codex reads the account and the expiry."""
    account = {"chatgpt_account_id": "account", "chatgpt_user_id": "me"}
    claims = {"n": number, "exp": expires, "https://api.openai.com/auth": account}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "signature"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def _claude_login(access: str, refresh: str, expires: int) -> Json:
    tokens = {"accessToken": access, "refreshToken": refresh, "expiresAt": expires * 1000}
    return {"claudeAiOauth": tokens | {"scopes": _SCOPES, "subscriptionType": "max"}}


def _codex_login(access: str, refresh: str, expires: int) -> Json:
    tokens = {"id_token": access, "access_token": access, "refresh_token": refresh}
    return {
        "OPENAI_API_KEY": None,
        "tokens": tokens | {"account_id": "account"},
        "last_refresh": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }


@dataclass(frozen=True)
class _Vendor:
    file: str
    login: Callable[[str, str, int], Json]
    refusal: tuple[int, Json]
    """The answer to a refresh token that was used before."""


_VENDORS = {
    "claude": _Vendor(
        ".claude/.credentials.json", _claude_login, (400, {"error": "invalid_grant"})
    ),
    "codex": _Vendor(
        ".codex/auth.json", _codex_login, (401, {"error": {"code": "refresh_token_reused"}})
    ),
}


class Subscription(ModelServer):
    """A model that answers only to a valid access token.

    `renewals` counts the refresh tokens that were accepted, and `reuses` those that were refused.
    """

    def __init__(self, world: World, tls: ssl.SSLContext) -> None:
        super().__init__(world.agent.side_rules, listener=world.listen(), on_request=self._note)
        self._turns = threading.Semaphore(0)
        self.RequestHandlerClass = _Handler
        self.tls, self._vendor = tls, _VENDORS[world.agent.name]
        self.file = world.home / self._vendor.file
        self.access_tokens: set[str] = set()
        self.renewals = self.reuses = 0
        self.renewal_began = threading.Event()
        self._renewing = threading.Lock()

    @property
    def refresh_token(self) -> str:
        return f"refresh-{self.renewals}"

    def log_in(self, seconds_left: int) -> None:
        """Write the user's login file, with an access token that has this long to live."""
        expires = int(time.time()) + seconds_left
        token = _token(self.renewals, expires)
        self.access_tokens = {token} if seconds_left > 0 else set()
        self.file.parent.mkdir(exist_ok=True)
        self.file.write_text(json.dumps(self._vendor.login(token, self.refresh_token, expires)))

    def expire(self) -> None:
        """Stop accepting the access tokens, though the agents think that they have hours left."""
        self.access_tokens = set()

    def wait_for_turns(self, count: int) -> None:
        """Wait until this many agents have asked the model what to do."""
        for _ in range(count):
            assert self._turns.acquire(timeout=DEADLINE_SECONDS)

    def _note(self, request: ModelRequest) -> None:
        # A side request, for a title say, offers no tools.
        if request.tools:
            self._turns.release()

    def renew(self, refresh_token: str) -> tuple[int, Json]:
        with self._renewing:
            if refresh_token != self.refresh_token:
                self.reuses += 1
                return self._vendor.refusal
            self.renewals += 1
            token = _token(self.renewals, int(time.time()) + LIFETIME_SECONDS)
            self.access_tokens.add(token)
            tokens = {"access_token": token, "id_token": token, "refresh_token": self.refresh_token}
        self.renewal_began.set()
        time.sleep(RENEWAL_SECONDS)
        return 200, tokens | {"expires_in": LIFETIME_SECONDS, "scope": " ".join(_SCOPES)}


class _Handler(ModelHandler):
    server: Subscription

    def do_CONNECT(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        with (
            suppress(OSError),
            self.server.tls.wrap_socket(self.connection, server_side=True) as secure,
        ):
            _Handler(secure, self.client_address, self.server)

    def do_POST(self) -> None:
        is_renewal = self.path.endswith("/oauth/token")
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if not is_renewal and token in self.server.access_tokens:
            super().do_POST()
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if is_renewal:
            fields = json.loads(body) if body.startswith(b"{") else dict(parse_qsl(body.decode()))
            self._send_json(*self.server.renew(fields["refresh_token"]))
        else:
            error = {"type": "authentication_error", "message": "OAuth token has expired."}
            self._send_json(401, {"type": "error", "error": error})


@contextmanager
def subscribed(world: World) -> Iterator[Subscription]:
    """Take away the API key of a world's claude or codex, and make a subscription its model."""
    authority, tls = _certificates(world.home.parent)
    with Subscription(world, tls) as server:
        world.model = server
        for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "FAKE_API_KEY"):
            world.env.pop(name, None)
        trust = dict.fromkeys(("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"), str(authority))
        env = trust | {"HTTPS_PROXY": server.url, "AWS_EC2_METADATA_DISABLED": "true"}
        files = {".codex/config.toml": _CODEX_CONFIG} if world.agent.name == "codex" else {}
        world.set_up(env | {"METADATA_SERVER_DETECTION": "none"}, files)
        yield server


def _certificates(folder: Path) -> tuple[Path, ssl.SSLContext]:
    """Make a certificate authority, and a server's context with its certificate for `HOSTS`."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    names = ",".join(f"DNS:{host}" for host in HOSTS)
    for options in (
        "-subj /CN=authority -keyout authority.key -out authority.pem",
        "-subj /CN=vendor -keyout vendor.key -out vendor.pem -CA authority.pem -CAkey authority.key"
        f" -addext subjectAltName={names} -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "vendor.pem", folder / "vendor.key")
    return folder / "authority.pem", context
