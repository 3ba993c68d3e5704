import asyncio
import json
import os
from contextlib import asynccontextmanager

import anyio
import psutil
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from libacp import Conn, memory_pair
from libacp.pipes import PipeStream


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


def pipe_pair():
    left, right = os.pipe(), os.pipe()
    return PipeStream(left[0], right[1]), PipeStream(right[0], left[1])


@pytest.fixture(params=[memory_pair, pipe_pair], ids=["memory", "pipes"])
def make_pair(request):
    return request.param


@pytest.fixture
async def streams(make_pair):
    left, right = make_pair()
    async with left, right:
        yield left, right


class RawPeer:
    """The other end of a connection, in plain bytes."""

    def __init__(self, stream):
        self.stream = stream
        self._lines = BufferedByteReceiveStream(stream)

    async def send(self, *messages):
        """Write messages in one piece. Bytes go as they are, and a dict gains `jsonrpc`."""
        await self.stream.send(b"".join(map(self.line, messages)))

    async def receive(self):
        return json.loads(await self._lines.receive_until(b"\n", 1 << 30))

    async def receive_rest(self):
        return b"".join([data async for data in self._lines])

    async def answer(self, result):
        request = await self.receive()
        await self.send({"id": request["id"], "result": result})
        return request

    @staticmethod
    def line(message):
        if isinstance(message, bytes):
            return message
        return json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n"


@pytest.fixture
def peer(streams):
    return RawPeer(streams[1])


@pytest.fixture
def open_conn(streams):
    """Opens a `Conn` that faces `peer`, with a task group for the peer's side of the story."""

    @asynccontextmanager
    async def open_conn(requests=None, notifications=None, **options):
        conn = Conn(streams[0], **options)
        for method, handler in (requests or {}).items():
            conn.on_request(method, handler)
        for method, handler in (notifications or {}).items():
            conn.on_notification(method, handler)
        with anyio.fail_after(30):
            async with conn, anyio.create_task_group() as tasks:
                yield conn, tasks
                tasks.cancel_scope.cancel()

    return open_conn


@pytest.fixture
def short_graces(monkeypatch):
    for name in ("_FLUSH_SECONDS", "_PEER_CLOSE_SECONDS", "_BROKEN_OUTPUT_SECONDS"):
        monkeypatch.setattr(f"libacp.wire.conn.{name}", 0.05)


@pytest.fixture
def leftovers():
    """Call it for a count of our descriptors, children and tasks, to compare with a later one."""

    def count():
        us = psutil.Process()
        return us.num_fds(), {child.pid for child in us.children()}, len(anyio.get_running_tasks())

    return count


@pytest.fixture(params=["scope", "task.cancel", "task.cancel twice", "asyncio.timeout"])
def run_cancelled(request, anyio_backend):
    """Runs `work()`, and cancels it once `trigger()` returns. Tells whether the cancel landed."""

    async def by_scope(work, trigger):
        async def cancel():
            await trigger()
            scope.cancel()

        async with anyio.create_task_group() as tasks:
            with anyio.CancelScope() as scope:
                tasks.start_soon(cancel)
                await work()
            tasks.cancel_scope.cancel()
        return scope.cancelled_caught

    async def by_task(work, trigger):
        task = asyncio.create_task(work())
        await trigger()
        task.cancel()
        if request.param.endswith("twice"):
            await asyncio.sleep(0)
            task.cancel()
        await asyncio.wait([task])
        return task.cancelled() or bool(task.result())

    async def by_timeout(work, trigger):
        async def expire():
            await trigger()
            timeout.reschedule(0)

        try:
            async with asyncio.timeout(None) as timeout:
                timer = asyncio.create_task(expire())
                await work()
        except TimeoutError:
            return True
        finally:
            timer.cancel()
            await asyncio.wait([timer])
        return False

    return {"scope": by_scope, "asyncio.timeout": by_timeout}.get(request.param, by_task)


def pytest_collection_modifyitems(items):
    def is_asyncio_on_trio(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        return (
            params.get("anyio_backend") == "trio"
            and params.get("run_cancelled", "scope") != "scope"
        )

    items[:] = [item for item in items if not is_asyncio_on_trio(item)]
