"""What the closed network's proxy adds to a request, and its memory through a 1 GB download.

    uv run python e2e/bench/proxy.py [asyncio|trio]

It runs in a network namespace with loopback alone. The proxy has a process to itself.
"""

import fcntl
import multiprocessing
import socket
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anyio

from agenthost.sandbox.network.hosts import Host
from agenthost.sandbox.network.proxy import Proxy

REQUESTS = 500
BLOCK, BLOCKS = bytes(1_000_000), 1000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
# The namespace is ours alone, so these ports are free.
SERVER, PROXY, KEYED = 8000, 8001, 8002


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        blocks = [BLOCK] * BLOCKS if self.path == "/large" else [b"ok"]
        self.send_response_only(200)
        self.send_header("Content-Length", str(sum(map(len, blocks))))
        self.end_headers()
        self.wfile.writelines(blocks)


async def run_proxy(listener: socket.socket, keyed: socket.socket) -> None:
    proxy = Proxy([Host("127.0.0.1", SERVER)], print, {})
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(proxy.serve, listener)
        tasks.start_soon(proxy.add_key, keyed, f"http://127.0.0.1:{SERVER}", {"placeholder": "key"})


def connect(way: str) -> HTTPConnection:
    connection = HTTPConnection("127.0.0.1", {"direct": SERVER, "add_key": KEYED}.get(way, PROXY))
    if way == "CONNECT":
        connection.set_tunnel("127.0.0.1", SERVER)
    return connection


def get(connection: HTTPConnection, way: str, path: str) -> None:
    origin = f"http://127.0.0.1:{SERVER}" if way == "plain" else ""
    connection.request("GET", origin + path, headers={"x-api-key": "placeholder"})
    response = connection.getresponse()
    while response.read(len(BLOCK)):
        pass
    assert response.status == 200 and not response.length


def get_once(way: str, path: str) -> None:
    with closing(connect(way)) as connection:
        get(connection, way, path)


def seconds(action: Callable[[], None]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median_ms(way: str) -> tuple[float, float]:
    """Of a request on a new connection, and of one on a connection that is kept."""
    with closing(connect(way)) as connection:
        actions = partial(get_once, way, "/"), partial(get, connection, way, "/")
        new, kept = (statistics.median(seconds(a) for _ in range(REQUESTS)) for a in actions)
    return new * 1000, kept * 1000


def peak_mib(pid: int | None) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def main(backend: str = "asyncio") -> None:
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    process = partial(multiprocessing.get_context("fork").Process, daemon=True)
    process(target=ThreadingHTTPServer(("127.0.0.1", SERVER), Handler).serve_forever).start()
    listener, keyed = (socket.create_server(("127.0.0.1", port)) for port in (PROXY, KEYED))
    proxy = process(target=lambda: anyio.run(run_proxy, listener, keyed, backend=backend))
    proxy.start()
    print("         added ms: new connection, kept | 1 GB: seconds, peak MiB before, after")
    for way in ("CONNECT", "plain", "add_key"):
        new, kept = (
            ours - bare for ours, bare in zip(median_ms(way), median_ms("direct"), strict=True)
        )
        before, took = peak_mib(proxy.pid), seconds(partial(get_once, way, "/large"))
        after = peak_mib(proxy.pid)
        print(f"{way:8} {new:24.2f} {kept:5.2f} | {took:13.1f} {before:16.1f} {after:6.1f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        main(*sys.argv[2:])
    else:
        unshare = ["unshare", "--user", "--map-root-user", "--net"]
        sys.exit(subprocess.call([*unshare, sys.executable, __file__, "--inside", *sys.argv[1:]]))
