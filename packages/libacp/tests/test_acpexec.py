"""Real processes that misbehave. The agents are shell scripts, which start quickly."""

import operator
import os
import resource
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from importlib.machinery import SourceFileLoader
from importlib.util import LazyLoader, module_from_spec, spec_from_file_location
from itertools import count

import anyio
import psutil
import pytest

from libacp import Conn
from libacp.acpexec import ProcessGone, SpawnFailed, spawn, supervise
from libacp.acpexec.descendants import Descendants, mark, stamping
from libacp.toolkit import CallFailed, call_bounded, describe_exit

pytestmark = pytest.mark.anyio

PRELUDE = """
say() { printf '{"jsonrpc":"2.0","method":"say","params":[%s]}\\n' "$1"; }
answer() { read -r request; printf '{"jsonrpc":"2.0","id":1,"result":%s}\\n' "$1"; }
"""
# Each leaves the id of a process that would sleep on in $child.
CHILDREN = {
    "in the group": "sleep 300 & child=$!",
    "under a launcher": "child=$(sh -c 'sleep 300 >&- & echo $!; exec >&-; wait' &)",
    "in its own session": "setsid sleep 300 & child=$!",
    "in its own session, with no marker": "setsid env -i sleep 300 & child=$!",
    "orphaned in its own session": "child=$(setsid sleep 300 >&- & echo $!)",
    "orphaned with no marker": "child=$(env -i sleep 300 >&- & echo $!)",
    "orphaned in its own session, with no marker": "child=$(env -i setsid sleep 300 >&- & echo $!)",
    "deaf to SIGTERM": "trap '' TERM; setsid sleep 300 & child=$!; trap - TERM",
    "stopped": "sleep 300 & child=$!; kill -STOP $child",
}
needs_proc = pytest.mark.skipif(not psutil.LINUX, reason="other sessions are found through /proc")


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@asynccontextmanager
async def agent(script, said=None, **options):
    async def hear(params):
        await anyio.lowlevel.checkpoint()
        said.extend(params)

    with anyio.fail_after(30):
        async with spawn(["sh", "-c", PRELUDE + script], **options) as process:
            conn = Conn(process)
            conn.on_notification("say", hear)
            async with conn:
                yield process, conn


async def failure_of(script, params=None, said=None):
    with pytest.raises(ProcessGone) as caught:
        async with agent(script, said) as (_, conn):
            await conn.request("m", params)
    return caught.value


@pytest.fixture
def short_exit(monkeypatch):
    monkeypatch.setattr("libacp.acpexec.agent_process._EXIT_SECONDS", 0.05)


@pytest.fixture
def short_settle(monkeypatch):
    monkeypatch.setattr("libacp.acpexec.agent_process._SETTLE_SECONDS", 0.1)


@pytest.mark.parametrize(
    ("command", "cwd", "reason"),
    [
        (["no-such-agent"], ".", "not found on PATH"),
        (["./missing"], ".", "./missing was not found;"),
        (["./plain"], ".", "not executable"),
        (["./no-shebang"], ".", "needs a #! line"),
        (["./bad-shebang"], ".", "interpreter"),
        (["sh"], "missing", "working folder .* does not exist"),
        (["sh", "a\0b"], ".", "null byte"),
        ([], ".", "empty"),
    ],
)
async def test_a_failed_start_says_why(tmp_path, leftovers, command, cwd, reason):
    for name, text in {"plain": "", "no-shebang": "true", "bad-shebang": "#!/missing\n"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755 if text else 0o644)
    before = leftovers()
    for start in (spawn, supervise):
        with pytest.raises(SpawnFailed, match=reason):
            async with start(command, cwd=tmp_path / cwd):
                pass
    assert leftovers() == before


async def test_running_out_of_descriptors_leaks_none(leftovers):
    before, limits = leftovers(), resource.getrlimit(resource.RLIMIT_NOFILE)
    free = [os.dup(2) for _ in range(3)]
    for fd in free:
        os.close(fd)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(free) + 1, limits[1]))
    try:
        with pytest.raises(SpawnFailed, match="ulimit -n"):
            async with spawn(["true"]):
                pass
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert leftovers() == before


async def test_the_folder_and_environment_are_the_given_ones(tmp_path, leftovers):
    before = leftovers()
    script = 'answer "[\\"$(pwd -P)\\",\\"$GIVEN$HOME\\"]"; cat'
    async with agent(script, cwd=tmp_path, env={"GIVEN": "yes"}) as (process, conn):
        assert await conn.request("m") == [str(tmp_path.resolve()), "yes"]
        assert os.getsid(process.pid) == process.pid
    assert process.returncode == 0
    assert leftovers() == before


@pytest.mark.parametrize(
    ("ending", "returncode", "reason"),
    [
        ("exit 7", 7, "exited with status 7"),
        ("read -r request; exit 0", 0, "exited with status 0"),
        ("kill -KILL $$", -9, "was killed by SIGKILL"),
        ("""printf '{"jsonrpc":"2.0","id":1,"result":{"a'; exit 3""", 3, "exited with status 3"),
        ("sleep 300 & exit 5", 5, "exited with status 5"),
        ("exec sleep 300 >&-", None, "closed its stdout but did not exit"),
    ],
)
async def test_an_early_end_gives_its_status_stderr_and_words(ending, returncode, reason):
    said = []
    gone = await failure_of(f"say 1; echo out of luck >&2; say 2; {ending}", said=said)
    assert (gone.returncode, gone.reason, gone.stderr) == (returncode, reason, "out of luck")
    assert str(gone).endswith(f"{reason}; its stderr ended with:\nout of luck")
    assert said == [1, 2]


async def test_an_agent_that_closes_its_stdin_is_ended(short_settle):
    gone = await failure_of("exec sleep 300 <&-", ["x" * 1_000_000])
    assert gone.reason == "closed its stdin but did not exit"


async def test_an_exit_soon_after_closing_stdin_is_reported_as_that_exit():
    gone = await failure_of("exec <&-; sleep 300 & sleep 0.36; exit 6", ["x" * 1_000_000])
    # On a busy machine the grace may run out first, and then we are the ones who end it.
    assert (gone.returncode, gone.reason) in [
        (6, "exited with status 6"),
        (-signal.SIGTERM, "closed its stdin but did not exit"),
    ]


async def test_a_send_to_a_dead_agent_gives_its_status_also_out_of_turn():
    async with agent("exec <&-; sleep 0.02; exit 6") as (_, conn):
        with conn.out_of_turn(), pytest.raises(ProcessGone, match="status 6"):
            await conn.notify("n", ["x" * 1_000_000])


async def test_all_that_came_before_the_exit_is_handled():
    said = []
    script = "read -r r; for n in $(seq 5000); do say $n; done; answer 0 </dev/null"
    async with agent(script, said) as (_, conn):
        await conn.request("m")
        assert said == list(range(1, 5001))


async def test_words_after_the_end_of_stdin_are_heard():
    said = []
    async with agent("cat; say 1", said) as (_, conn):
        await conn.aclose()
    assert said == [1]


async def test_a_flood_on_stderr_never_blocks_and_its_tail_is_kept():
    gone = await failure_of("head -c 5000000 /dev/zero | tr '\\0' x >&2; echo ' API_KEY=$$' >&2")
    assert 8000 < len(gone.stderr) <= 8192
    assert gone.stderr.endswith("x API_KEY=$$")
    assert str(gone).endswith("x API_KEY=***")


async def test_a_leaving_agent_has_time_to_save_after_closing_its_stdout(short_settle):
    async with agent("cat; exec >&-; sleep 0.3; exit 4") as (process, conn):
        await conn.aclose()
    assert process.returncode == 4


@pytest.mark.parametrize(
    ("trap", "killer"), [("", signal.SIGTERM), ("trap '' TERM", signal.SIGKILL)]
)
@pytest.mark.slow
async def test_an_agent_that_will_not_leave_is_made_to(short_exit, trap, killer):
    async with agent(f"{trap}\nanswer 0; exec sleep 300") as (process, conn):
        await conn.request("m")
        await conn.aclose()
    assert process.returncode == -killer


@needs_proc
@pytest.mark.parametrize("child", CHILDREN)
async def test_no_child_outlives_its_agent(child):
    async with agent(f"{CHILDREN[child]}; answer $child; cat") as (_, conn):
        pid = await conn.request("m")
        assert is_alive(pid)
    assert not is_alive(pid)


@pytest.mark.parametrize("child", [name for name in CHILDREN if "session, with no" not in name])
async def test_children_are_found_without_proc(child, monkeypatch):
    monkeypatch.setattr("libacp.acpexec.descendants.HAS_PROC", False)
    monkeypatch.delattr("libacp.acpexec.descendants._Proc")
    async with agent(f"{CHILDREN[child]}; answer $child; cat") as (_, conn):
        pid = await conn.request("m")
    assert not is_alive(pid)


async def test_children_are_found_with_no_descriptor_to_search_with():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        async with supervise(["sh", "-c", "setsid sleep 300 & echo $!; wait"]) as (_, output):
            pid = int(await output.receive())
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert not is_alive(pid)


def test_what_another_thread_starts_at_the_same_moment_is_left_alone():
    _, token = mark({})
    with stamping(token):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        bystander = subprocess.Popen(["sh", "-c", "echo; cat; true"], **pipes)
    with bystander:
        bystander.stdout.readline()
        assert Descendants(None, token).search() == []


async def test_a_bounded_call_gives_its_result_or_its_error(leftovers):
    before, limits = leftovers(), {"cpu_seconds": 30, "mebibytes": 512}
    long = "é\n" * 500_000
    assert await call_bounded(operator.add, long, "\ud800", **limits) == long + "\ud800"
    with pytest.raises(CallFailed, match="by zero"):
        await call_bounded(operator.mod, 1, 0, **limits)
    assert leftovers() == before


async def test_a_bounded_call_loads_no_lazy_module(tmp_path, monkeypatch):
    (file := tmp_path / "lazy.py").write_text("raise ImportError('it was loaded')")
    loader = LazyLoader(SourceFileLoader("lazy", str(file)))
    module = module_from_spec(spec_from_file_location("lazy", file, loader=loader))
    loader.exec_module(module)
    monkeypatch.setitem(sys.modules, "lazy", module)
    assert await call_bounded(operator.add, 1, 2, cpu_seconds=30, mebibytes=512) == 3


@needs_proc
async def test_another_agents_children_are_left_alone():
    script = CHILDREN["orphaned in its own session"] + "; answer $child; cat"
    async with agent(script) as (first, _), agent(script) as (_, conn):
        pid = await conn.request("m")
        await first.aclose()
        assert first.returncode == 0
        assert is_alive(pid)


@needs_proc
async def test_a_cancel_ends_a_deaf_agent_and_its_children(run_cancelled, leftovers):
    pids, sending = [], anyio.Event()

    async def work():
        script = CHILDREN["orphaned in its own session"] + "; answer $child; exec sleep 300"
        async with agent(script) as (process, conn):
            pids.extend([process.pid, await conn.request("m")])
            sending.set()
            await conn.request("m", ["x" * 1_000_000])

    before = leftovers()
    assert await run_cancelled(work, sending.wait)
    assert not any(map(is_alive, pids))
    assert leftovers() == before


async def test_a_cancel_cuts_the_wait_for_an_exit_short(run_cancelled, monkeypatch):
    monkeypatch.setattr("libacp.acpexec.agent_process._EXIT_SECONDS", 3600)
    processes, leaving = [], anyio.Event()

    async def work():
        async with spawn(["sleep", "3600"]) as process:
            processes.append(process)
            leaving.set()

    assert await run_cancelled(work, leaving.wait)
    assert processes[0].returncode < 0


async def test_a_spawn_cancelled_at_its_first_awaits_leaves_nothing(run_cancelled, leftovers):
    async def work():
        async with spawn(["cat"]) as process, Conn(process) as conn:
            await conn.wait_closed()

    async def trigger():
        for _ in range(next(turns)):
            await anyio.lowlevel.checkpoint()

    before, turns = leftovers(), count()
    for _ in range(5):
        assert await run_cancelled(work, trigger)
        assert leftovers() == before


async def test_an_ignored_sigchld_does_not_hide_the_exit():
    previous = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert (await failure_of("echo bye >&2")).stderr == "bye"
    finally:
        signal.signal(signal.SIGCHLD, previous)


async def test_supervise_gives_both_outputs_and_no_stdin(leftovers):
    before = leftovers()
    async with supervise(["sh", "-c", "cat; echo out; echo err >&2; exit 3"]) as (tree, output):
        assert b"".join([data async for data in output]) == b"out\nerr\n"
        assert await tree.wait() == 3
    assert leftovers() == before


@pytest.mark.parametrize("holder", ["sleep 300", "yes"])
async def test_supervised_output_ends_though_a_child_holds_the_pipe(holder):
    received = b""
    with anyio.fail_after(30):
        async with supervise(["sh", "-c", f"echo first; {holder} &"]) as (_, output):
            async for data in output:
                received += data
                await anyio.sleep(0.02)
    assert received.startswith(b"first\n")


async def test_a_supervised_tree_can_be_stopped():
    async with supervise(["sh", "-c", "sleep 300 & echo $!; wait"]) as (tree, output):
        child = int(await output.receive())
        await tree.stop()
        assert describe_exit(await tree.wait()) == "was killed by SIGTERM"
        assert not is_alive(child)
