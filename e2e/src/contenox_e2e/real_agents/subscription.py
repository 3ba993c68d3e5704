"""A stand-in for a vendor's login and model servers, whose refresh tokens work only once.

Most agents' login servers cannot be configured. So the stand-in is the world's HTTP proxy, and
answers each tunnel itself, with a certificate that the world trusts. `vendors.py` has the data.
"""

import base64
import json
import re
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from string import Template
from urllib.parse import parse_qsl, urlsplit

from ..model_server import ModelRequest, ModelServer
from ..model_server.server import ModelHandler
from ..shell import DEADLINE_SECONDS
from .vendors import ORDINARY_LOGINS, Json, Vendor
from .world import World

LIFETIME_SECONDS = 8 * 3600
# A real server takes a while to answer, and that is when renewals collide.
RENEWAL_SECONDS = 1.0
_SCOPE = "user:inference user:profile inference:invoke"


def _token(number: int, expires: int) -> str:
    """An unsigned JSON web token, from which several agents read the account and the expiry."""
    account = {"chatgpt_account_id": "account", "chatgpt_user_id": "me"}
    user = {"sub": "me", "email": "me@example.com", "org_id": "org", "external_org_id": "org"}
    claims = user | {"n": number, "exp": expires, "https://api.openai.com/auth": account}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "signature"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def _in_iso(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


class Subscription(ModelServer):
    """A model that answers only to a valid access token.

    `renewals` counts the refresh tokens that were accepted, and `reuses` those that were refused.
    `asked` has the host and path of each request.
    """

    def __init__(self, world: World, vendor: Vendor, tls: ssl.SSLContext) -> None:
        super().__init__(world.agent.side_rules, listener=world.listen(), on_request=self._note)
        self._turns = threading.Semaphore(0)
        self.RequestHandlerClass = _Handler
        self.tls, self.vendor, self._world = tls, vendor, world
        self.asked: list[str] = []
        self.access_tokens: set[str] = set()
        self.renewals = self.reuses = 0
        self.renewal_began = threading.Event()
        self._renewing = threading.Lock()

    @property
    def refresh_token(self) -> str:
        return f"refresh-{self.renewals if self.vendor.renews_once else 0}"

    def log_in(self, seconds_left: int) -> None:
        """Write the user's login, with an access token that has this long to live."""
        expires = int(time.time()) + seconds_left
        token = _token(self.renewals, expires)
        self.access_tokens = {token} if seconds_left > 0 else set()
        values = {"ACCESS": token, "REFRESH": self.refresh_token, "NOW": _in_iso(time.time())}
        times = {"EXPIRES": expires, "EXPIRES_MS": expires * 1000, "EXPIRY": _in_iso(expires)}
        env, files = (
            {name: Template(text).substitute(values | times) for name, text in each.items()}
            for each in (self.vendor.env, self.vendor.files)
        )
        for name in list(files)[:1]:
            files[name] = self.vendor.encode(files[name])
        self._world.set_up(env, files)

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
                return self.vendor.refusal
            self.renewals += 1
            token = _token(self.renewals, int(time.time()) + LIFETIME_SECONDS)
            self.access_tokens.add(token)
            tokens = {"access_token": token, "id_token": token, "refresh_token": self.refresh_token}
        self.renewal_began.set()
        time.sleep(RENEWAL_SECONDS)
        terms = {"expires_in": LIFETIME_SECONDS, "scope": _SCOPE, "token_type": "Bearer"}
        return 200, self.vendor.renewal(tokens | terms)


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

    def do_GET(self) -> None:
        if not self._answer_from_table():
            # With 426, codex stops trying a WebSocket.
            self._send_error(426 if "Upgrade" in self.headers else 404)

    def do_POST(self) -> None:
        vendor, credential = self.server.vendor, self.credential
        if self._answer_from_table():
            self.read_body()
        elif self._place == vendor.renews_at:
            body = self.read_body()
            fields = json.loads(body) if body.startswith(b"{") else dict(parse_qsl(body.decode()))
            given = fields.get("refresh_token") or fields.get("refreshToken")
            self._send_json(*self.server.renew(given or self.headers["x-nous-refresh-token"]))
        elif self.headers["Host"] == vendor.model_host and any(
            token in credential for token in self.server.access_tokens
        ):
            super().do_POST()
        else:
            self.read_body()
            error = {"type": "authentication_error", "message": "OAuth token has expired."}
            self._send_json(401, {"type": "error", "error": error})

    @property
    def _place(self) -> str:
        return self.headers["Host"].removesuffix(":443") + urlsplit(self.path).path

    def _answer_from_table(self) -> bool:
        self.server.asked.append(self._place)
        if is_known := self._place in self.server.vendor.answers:
            answer = json.dumps(self.server.vendor.answers[self._place])
            token = min(self.server.access_tokens, default="")
            self._send_json(200, json.loads(answer.replace("$ACCESS", token)))
        return is_known


@contextmanager
def subscribed(world: World, vendor: Vendor | None = None) -> Iterator[Subscription]:
    """Take away the set-up of a world's agent, and make its vendor's stand-in its model.

    The agent then has its telemetry and its checks for updates on, as users do.
    """
    vendor = vendor or ORDINARY_LOGINS[world.agent.name]
    places = (vendor.model_host, vendor.renews_at or "", *vendor.answers)
    hosts = {re.sub("/.*", "", place) for place in places if place}
    authority, tls = _certificates(world.home.parent, hosts)
    for name in world.agent.env:
        del world.env[name]
    for name in world.agent.files:
        (world.home / name).unlink()
    if vendor.args is not None:
        world.command[1:] = vendor.args
    with Subscription(world, vendor, tls) as server:
        world.model = server
        trust = dict.fromkeys(("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"), str(authority))
        world.env.update(trust | {"HTTPS_PROXY": server.url})
        yield server


def _certificates(folder: Path, hosts: set[str]) -> tuple[Path, ssl.SSLContext]:
    """Make a certificate authority, and a server's context with its certificate for `hosts`."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    names = ",".join(f"DNS:{host}" for host in hosts)
    for options in (
        "-subj /CN=authority -keyout authority.key -out authority.pem -addext keyUsage=keyCertSign",
        "-subj /CN=vendor -keyout vendor.key -out vendor.pem -CA authority.pem -CAkey authority.key"
        f" -addext subjectAltName={names} -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "vendor.pem", folder / "vendor.key")
    return folder / "authority.pem", context
