"""The proxy on real sockets. `test_network_proxy.py` runs this file in a network namespace."""

import errno
import fcntl
import logging
import os
import shutil
import socket
import ssl
import struct
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
import pytest
from anyio.abc import SocketListener
from anyio.streams.buffered import BufferedByteStream
from anyio.streams.tls import TLSStream

from agenthost.sandbox.network import dialer, proxy, relay
from agenthost.sandbox.network.authority import Authority
from agenthost.sandbox.network.hosts import Host
from agenthost.sandbox.network.proxy import Proxy

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("error")]

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
GONE = (anyio.EndOfStream, anyio.BrokenResourceError)


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(scope="module", autouse=True)
def loopback():
    here = str(Path("/proc/self/ns/net").readlink())
    if os.environ.get("OUTER_NETWORK", here) == here:
        pytest.exit("run test_network_proxy.py, which makes a network namespace for these", 1)
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    caplog.set_level(logging.DEBUG, "agenthost")
    yield
    assert not caplog.get_records("call")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """The path of a certificate for api.test and localhost, and a server's context with it."""
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the certificate")
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key "
        "-out cert -subj /CN=test -addext subjectAltName=DNS:api.test,DNS:localhost"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "cert", folder / "key")
    return str(folder / "cert"), context


class End(BufferedByteStream):
    """The agent's or the server's end of a connection. A test plays both."""

    async def head(self):
        return (await self.receive_until(b"\r\n\r\n", 65536)).decode()

    async def expect(self, data):
        assert await self.receive_exactly(len(data)) == data

    async def rest(self):
        return b"".join([chunk async for chunk in self])

    async def ask(self, line, *headers, body=b""):
        head = "\r\n".join([f"{line} HTTP/1.1", "Host: wrong.test", *headers, "\r\n"])
        await self.send(head.encode() + body)

    async def with_tls(self, context):
        options = {"server_side": True, "ssl_context": context, "standard_compatible": False}
        return End(await TLSStream.wrap(self, **options))


class World:
    """One server, at `port`, to which every name but missing.test resolves."""

    def __init__(self, stack, tasks, server, port):
        self._stack, self.tasks, self.server, self.port = stack, tasks, server, port
        self.api = f"api.test:{port}"
        self.refused, self.resolved = [], []

    async def resolve(self, name):
        self.resolved.append(name)
        if name == "missing.test":
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return ["127.0.0.1"]

    def start(self, method="serve", *args, allowed=None, env=None, kind=socket.socket, **more):
        allowed = [self.api, f"localhost:{self.port}"] if allowed is None else allowed
        made = Proxy(
            [*map(Host.parse, allowed)], self.refused.append, env or {}, self.resolve, **more
        )
        self.listener = self._stack.enter_context(kind())
        self.listener.bind(("127.0.0.1", 0))
        self.listener.listen()
        self.tasks.start_soon(getattr(made, method), self.listener, *args)

    async def agent(self):
        stream = await anyio.connect_tcp(*self.listener.getsockname())
        return End(await self._stack.enter_async_context(stream))

    async def accept(self):
        return End(await self._stack.enter_async_context(await self.server.accept()))

    async def asking(self, line, *headers, body=b""):
        agent = await self.agent()
        await agent.ask(line, *headers, body=body)
        return agent

    async def failure(self, line, *headers, body=b""):
        return await failure_of(await self.asking(line, *headers, body=body))


async def failure_of(agent):
    head, body = await agent.head(), await agent.rest()
    return f"{head.split()[1]} {body.decode().removeprefix('contenox: ').strip()}"


async def answer_ok(server, agent):
    await server.send(OK)
    await agent.expect(OK)


@asynccontextmanager
async def open_world(address="127.0.0.1"):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    raw = socket.create_server((address, 0), family=family)
    async with AsyncExitStack() as stack, anyio.create_task_group() as tasks:
        server = await stack.enter_async_context(await SocketListener.from_socket(raw.dup()))
        with raw:
            port = raw.getsockname()[1]
        yield World(stack, tasks, server, port)
        tasks.cancel_scope.cancel()


@pytest.fixture
async def world():
    async with open_world() as world:
        yield world


async def test_a_tunnel_carries_early_bytes_and_half_closes(world):
    world.start()
    agent = await world.asking(f"CONNECT {world.api}", body=b"early")
    await agent.send_eof()
    server = await world.accept()
    assert await server.rest() == b"early"
    await server.send(b"late")
    await server.aclose()
    assert await agent.rest() == b"HTTP/1.1 200 OK\r\n\r\nlate"
    assert world.resolved == ["api.test"]


async def test_a_refusal_is_reported_once_and_never_resolved(world, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_BLOCKED_HOSTS", 2)
    world.start()
    for line in ("CONNECT No.test:80", "GET http://no.test/"):
        assert await world.failure(line) == "403 no.test:80 is not an allowed host"
    assert await world.failure("HEAD http://api.test:1/") == "403 "
    upload = await world.failure(
        "PUT http://b.test/", "Content-Length: 9000000", body=bytes(9000000)
    )
    assert upload.startswith("403 b.test:80")
    assert (world.refused, world.resolved) == (["no.test:80", "api.test:1"], [])


async def test_an_allowed_name_does_not_open_loopback(world):
    world.start(allowed=[world.api])
    for line in (f"CONNECT {world.api}", f"GET http://{world.api}/"):
        assert (await world.failure(line)).startswith(f"403 {world.api} is at 127.0.0.1")
    assert world.refused == [f"127.0.0.1:{world.port}"]


async def test_each_request_on_a_connection_is_judged_anew(world):
    world.start()
    agent = await world.asking(f"GET http://{world.api}?a", "Proxy-Connection: keep-alive")
    server = await world.accept()
    assert await server.head() == f"GET /?a HTTP/1.1\r\nHost: {world.api}"
    await answer_ok(server, agent)
    await agent.ask(f"GET http://{world.api}/same")
    await agent.ask("GET http://no.test/pipelined")
    assert "/same" in await server.head()
    await answer_ok(server, agent)
    assert (await failure_of(agent)).startswith("403 no.test")
    assert await server.rest() == b""


async def test_a_server_that_left_or_another_host_gets_a_new_connection(world):
    world.start()
    agent = await world.agent()
    for name, leaves in [("api.test", True), ("api.test", False), ("localhost", False)]:
        await agent.ask(f"GET http://{name}:{world.port}/")
        server = await world.accept()
        assert name in await server.head()
        await answer_ok(server, agent)
        if leaves:
            await server.aclose()


async def test_bodies_stream_both_ways_at_once(world):
    world.start()
    headers = "Transfer-Encoding: chunked", "Expect: 100-continue"
    agent = await world.asking(f"POST http://{world.api}/", *headers)
    server = await world.accept()
    await server.head()
    for source, sink, data in [
        (server, agent, b"HTTP/1.1 100 Continue\r\n\r\n"),
        (agent, server, b"1\r\na\r\n"),
        (server, agent, CHUNKED + b"1\r\nb\r\n"),
        (agent, server, b"0\r\n\r\n"),
        (server, agent, b"1\r\nc\r\n"),
    ]:
        await source.send(data)
        await sink.expect(data)
    await server.aclose()
    assert await agent.rest() == b"", "a reply that was cut short must not look complete"


async def test_the_server_hears_that_the_agent_closed_and_may_still_answer(world):
    world.start()
    agent = await world.asking(f"GET http://{world.api}/")
    server = await world.accept()
    await server.head()
    await agent.send_eof()
    assert await server.rest() == b""
    await answer_ok(server, agent)


@pytest.mark.parametrize("line", ["CONNECT {}", "GET http://{}/"])
async def test_an_agent_that_does_not_read_holds_the_server_back(world, line):
    world.start()
    agent = await world.asking(line.format(world.api))
    server = await world.accept()
    await server.send(b"HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n")
    await agent.head()
    sent = 0

    async def flood():
        nonlocal sent
        with suppress(*GONE):
            while sent < 200:
                await server.send(bytes(2**20))
                sent += 1

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(flood)
        await anyio.wait_all_tasks_blocked()
        tasks.cancel_scope.cancel()
    assert sent < 100


async def test_a_502_names_the_cause(world, monkeypatch):
    world.start(allowed=[f"*.test:{world.port}", f"localhost:{world.port}"])
    assert (await world.failure(f"CONNECT missing.test:{world.port}")).endswith("no such name")
    agent = await world.asking(f"GET http://{world.api}/")
    await (await world.accept()).send(b"an echo\r\n\r\n")
    assert (await failure_of(agent)).endswith("does not speak HTTP/1.1")
    with monkeypatch.context() as patch:
        patch.setattr(dialer, "CONNECT_SECONDS", 0)
        assert (await world.failure(f"CONNECT {world.api}")).endswith("did not answer in time")
    await world.server.aclose()
    expected = f"502 cannot reach {world.api}: Connection refused"
    assert await world.failure(f"CONNECT {world.api}") == expected


async def test_bad_requests_are_answered(world):
    world.start()
    for data, status in [
        (b"\x16\x03\x01\x02\x00", "400"),
        (b"GET http://\xff\x1b/ HTTP/1.1\r\nHost: a\r\n\r\n", "400"),
        (b"GET / HTTP/1.1\r\nA: " + b"a" * 200_000, "431"),
        (b"CONNECT a:1 HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\na", "400"),
    ]:
        agent = await world.agent()
        await agent.send(data)
        assert (await failure_of(agent)).startswith(status)
    line, chunked = f"PUT http://{world.api}/", "Transfer-Encoding: chunked"
    assert (await world.failure(line, chunked, body=b"x\r\n")).startswith("400")
    assert world.refused == []


async def test_an_idle_connection_is_closed(world, monkeypatch):
    monkeypatch.setattr(relay, "IDLE_SECONDS", 0)
    world.start()
    assert await (await world.agent()).rest() == b""


async def test_connections_over_the_limit_wait(world, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_CONNECTIONS", 1)
    world.start()
    first, second = await world.agent(), await world.asking("CONNECT no.test:1")
    await anyio.wait_all_tasks_blocked()
    assert world.refused == []
    await first.aclose()
    assert (await failure_of(second)).startswith("403")


async def test_running_out_of_descriptors_is_waited_out(world):
    errors = [OSError(errno.EMFILE, "Too many open files")]

    class Exhausted(socket.socket):
        def accept(self):
            if errors:
                raise errors.pop()
            return super().accept()

    world.start(kind=Exhausted)
    assert (await world.failure("CONNECT no.test:1")).startswith("403")


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
async def test_a_forwarded_port_is_found_on_either_loopback(address):
    if address == "::1" and not Path("/proc/net/if_inet6").exists():
        pytest.skip("this kernel has no IPv6")
    async with open_world(address) as world:
        world.start("forward", Host("localhost", world.port))
        agent, server = await world.agent(), await world.accept()
        await server.send(b"hello")
        await server.send_eof()
        assert await agent.rest() == b"hello"
        await agent.send(b"bye")
        await server.expect(b"bye")
        await world.server.aclose()
        assert await (await world.agent()).rest() == b""


@pytest.mark.parametrize("is_trusted", [True, False])
async def test_a_narrow_hosts_tunnel_is_read_or_else_reported(world, is_trusted):
    host, authority = "api.github.com", Authority()
    world.start(narrow=[Host(host)], certify=authority.context_for)
    agent = await world.asking(f"CONNECT {host}:443")
    assert await agent.head() == "HTTP/1.1 200 OK"
    bundle = (authority if is_trusted else Authority()).bundles({})["NODE_EXTRA_CA_CERTS"]
    context = ssl.create_default_context(cadata=bundle.decode())
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    handshake = TLSStream.wrap(agent, hostname=host, ssl_context=context, standard_compatible=False)
    if is_trusted:
        await (secure := End(await handshake)).ask("POST /gists")
        assert (await failure_of(secure)).startswith("403 POST /gists is not passed on")
    else:
        with pytest.raises(ssl.SSLCertVerificationError):
            await handshake
        await agent.send_eof()
        await agent.rest()
    assert (world.refused, world.resolved) == ([f"{host}:443"], [])


def test_the_sandbox_still_trusts_the_users_certificates_and_gets_no_key(certificate, tmp_path):
    theirs = Path(certificate[0]).read_bytes()
    (file := tmp_path / "both").write_bytes(
        theirs + Path(certificate[0]).with_name("key").read_bytes()
    )
    bundles = Authority().bundles({"CURL_CA_BUNDLE": str(file)})
    assert bundles["CURL_CA_BUNDLE"] == theirs + bundles["NODE_EXTRA_CA_CERTS"]


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"])
async def test_the_key_is_added_over_tls(world, certificate, variable):
    path, context = certificate
    world.start("add_key", f"https://{world.api}/v1", {"FAKE": "real"}, env={variable: path})
    agent = await world.asking("POST /v1/a", "x-api-key: FAKE", "Content-Length: 4", body=b"FAKE")
    server = await (await world.accept()).with_tls(context)
    assert f"/v1/a HTTP/1.1\r\nHost: {world.api}\r\nx-api-key: real" in await server.head()
    await server.expect(b"FAKE")
    redirect = b"HTTP/1.1 307 Moved\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n"
    await server.send(redirect)
    await agent.expect(redirect)

    upgrade = "Connection: Upgrade\r\nUpgrade: websocket"
    await agent.ask("GET /v1/live", "Authorization: Bearer FAKE", upgrade)
    assert (await server.head()).endswith(f"Bearer real\r\n{upgrade}")
    accepted = f"HTTP/1.1 101 Switching\r\n{upgrade}\r\n\r\nframe".encode()
    await server.send(accepted)
    await agent.expect(accepted)
    await agent.send(b"FAKE")
    await agent.aclose()
    assert await server.rest() == b"FAKE"


async def test_the_key_is_not_sent_to_an_untrusted_server(world, certificate):
    world.start("add_key", f"https://{world.api}", {"FAKE": "real"})
    agent = await world.asking("GET /", "x-api-key: FAKE")
    with pytest.raises((ssl.SSLError, *GONE)):
        await (await world.accept()).with_tls(certificate[1])
    assert "its certificate was refused" in await failure_of(agent)


async def test_the_users_proxy_gets_names_and_its_password(world):
    world.start(allowed=["a.test"], env={"all_proxy": f"http://me:p%40@localhost:{world.port}"})
    login = "Proxy-Authorization: Basic bWU6cEA="
    agent, server = await world.asking("GET http://a.test/b"), await world.accept()
    assert await server.head() == f"GET http://a.test/b HTTP/1.1\r\nHost: a.test\r\n{login}"
    await answer_ok(server, agent)

    agent, server = await world.asking("CONNECT a.test:443"), await world.accept()
    assert await server.head() == f"CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\n{login}"
    await server.send(b"HTTP/1.0 200 Connected\r\n\r\nbanner")
    await agent.expect(b"HTTP/1.1 200 OK\r\n\r\nbanner")

    agent, server = await world.asking("CONNECT a.test:443"), await world.accept()
    await server.send(b"HTTP/1.1 407 Login\r\n\r\n")
    assert (await failure_of(agent)).endswith(f"proxy localhost:{world.port}: it answered 407")
    assert (await world.failure("CONNECT no.test:443")).startswith("403")
    assert world.resolved == []


async def test_the_key_passes_through_an_https_proxy_unseen(world, certificate):
    path, context = certificate
    env = {"HTTPS_PROXY": f"https://me@localhost:{world.port}", "SSL_CERT_FILE": path}
    world.start("add_key", "https://api.test", {"FAKE": "real"}, allowed=[], env=env)
    agent = await world.asking("GET /", "api-key: FAKE")
    outer = await (await world.accept()).with_tls(context)
    assert (await outer.head()).startswith("CONNECT api.test:443")
    await outer.send(b"HTTP/1.1 200 OK\r\n\r\n")
    server = await outer.with_tls(context)
    assert await server.head() == "GET / HTTP/1.1\r\nHost: api.test\r\napi-key: real"
    await answer_ok(server, agent)


async def test_the_default_resolver():
    assert "127.0.0.1" in await dialer.getaddrinfo("localhost")
