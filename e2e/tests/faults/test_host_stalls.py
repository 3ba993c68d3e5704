"""No work of ours keeps a timeout or a signal waiting, and heavy inputs cost a bounded amount."""

import json
import os
import signal
import sqlite3
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from contenox_e2e.processes import argv_of, wait_until
from contenox_e2e.scripts import does, tool

pytestmark = pytest.mark.slow

RUN = ["contenox", "run", "mock", "go", "--no-stdin", "--json"]
# Each process gets 10 s of CPU and 900 MiB of data, whatever else the machine is doing.
CAPPED = ["sh", "-c", 'ulimit -t 10; ulimit -d 921600; exec "$@"', "capped"]
LOOPS = "{% for a in range(100000) %}{% for b in range(100000) %}{% endfor %}{% endfor %}"
# Each definition uses the next one twice, so a reply is checked 2**60 times.
STEPS = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
DOUBLING = {"$defs": STEPS | {"60": {"type": "integer"}}, "$ref": "#/$defs/0"}
# Long enough for an agent to start on a busy machine.
TIMEOUT = "5"


def error_in(stdout):
    return json.loads(stdout)["error"]


def is_computing(processes):
    return any("callee.py" in " ".join(argv_of(each)) for each in processes.running())


@pytest.fixture
def chain(shell, contenox):
    def declare(template, **task):
        task = {"id": "a", "handler": "noop", "prompt_template": template, **task}
        (file := shell.workspace / "chain.json").write_text(
            json.dumps({"id": "c", "tasks": [task]})
        )
        shell.run([*CAPPED, "contenox", "agent", "add", "mock", "--chain", file])

    return declare


def test_diffs_of_lines_that_repeat(declare, shell):
    old, new = ("".join(f"{n * step % 120}\n" for n in range(5000)) for step in (1, 7))
    diff = {"type": "diff", "path": "/a", "oldText": old, "newText": new}
    declare([tool("read", content=[diff] * 30), {"say": "A"}])

    assert shell.run([*CAPPED, *RUN]).stderr.count("+++ /a") == 30


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        (LOOPS, "limit of 5 s"),
        ("{{ input.ljust(1000000000) }}", "limit of 512 MiB"),
        ("{{ 'a' | center(1000000000) }}", "limit of 512 MiB"),
        ("{% set a = '%1000000000s' % 'a' %}", "limit of 512 MiB"),
    ],
)
def test_a_heavy_template_fails_its_task(template, problem, chain, shell):
    chain(template)

    assert problem in error_in(shell.run([*CAPPED, *RUN], expect=1).stdout)["message"]


def test_a_tasks_timeout_ends_its_template(chain, shell):
    chain(LOOPS, timeout="1s")

    assert "timed out after 1 s" in shell.run([*CAPPED, *RUN], expect=1).stderr


@pytest.mark.parametrize("code", [124, 130, -9])
def test_a_schema_that_takes_forever_can_be_stopped(code, declare, shell, processes):
    declare([{"say": "1"}])
    (shell.workspace / "schema.json").write_text(json.dumps(DOUBLING))
    options = ["--schema", "schema.json", *(["--timeout", TIMEOUT] if code == 124 else [])]

    with shell.popen([*CAPPED, *RUN, *options]) as host:
        if code != 124:
            wait_until(lambda: is_computing(processes))
            host.send_signal(abs(code) % 128)
        assert host.wait() == code


@contextmanager
def stalled_pipe():
    unread, pipe = os.pipe()
    os.set_blocking(pipe, False)
    with suppress(BlockingIOError):
        while True:
            os.write(pipe, b"x" * 4096)
    os.set_blocking(pipe, True)
    yield pipe
    os.close(unread)
    os.close(pipe)


@pytest.mark.parametrize(
    ("turn", "log", "code"),
    [
        ([{"raw": "not json\n"}, {"hang": True}], "", 124),
        ([{"hang": True}], "debug", 124),
        ([{"say": "A"}], "", 0),
    ],
    ids=["a warning", "the debug log", "the summary"],
)
def test_a_timeout_holds_while_stderr_is_not_read(turn, log, code, declare, shell):
    declare(turn)

    with stalled_pipe() as pipe:
        options = {"stderr": pipe, "env": {"CONTENOX_LOG": log}, "expect": code}
        assert json.loads(shell.run([*RUN, "--timeout", TIMEOUT], **options).stdout)


@pytest.mark.parametrize("command", [RUN, ["contenox", "chat", "mock", "go"]], ids=["run", "chat"])
def test_a_signal_holds_while_the_log_is_not_read(command, declare, shell):
    declare([does("touch ready"), {"hang": True}])

    with (
        stalled_pipe() as pipe,
        shell.popen(command, stderr=pipe, env={"CONTENOX_LOG": "debug"}) as host,
    ):
        wait_until((shell.workspace / "ready").exists)
        host.terminate()
        assert host.wait() == 143


@pytest.fixture
def locked_database(declare):
    declare()
    path = Path(os.environ["CONTENOX_HOME"], "contenox.db")
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield str(path)


def test_a_timeout_ends_the_wait_for_the_database(locked_database, shell):
    error = error_in(shell.run([*RUN, "--timeout", "1"], expect=124).stdout)

    assert "another process's lock" in error["message"]


@pytest.mark.parametrize(
    ("command", "number"), [(RUN, signal.SIGTERM), (["contenox", "agent", "list"], signal.SIGINT)]
)
def test_a_signal_ends_the_wait_for_the_database(command, number, locked_database, shell):
    with shell.popen(command) as host:
        opened = psutil.Process(host.pid).open_files
        wait_until(lambda: locked_database in [file.path for file in opened()])
        host.send_signal(number)
        # Only a guard: it is well short of the 30 s after which the wait would end by itself.
        # In the first half second, the signal may still have its default action.
        assert host.wait(20) in (128 + number, -number)


@pytest.mark.parametrize("option", ["--policy", "--file", "--schema"])
def test_a_timeout_ends_the_wait_for_a_pipe(option, declare, shell):
    declare()
    os.mkfifo(shell.workspace / "pipe")
    shell.run([*RUN, option, "pipe", "--timeout", "3"], expect=124)


def test_a_policy_may_come_from_a_pipe(declare, shell):
    declare()
    line = "contenox run mock go --policy <(echo version=2; sleep 0.2; echo fly=1)"
    assert "fly" in shell.run(["bash", "-c", line], expect=2).stderr


@pytest.mark.parametrize("command", ["run", "chat"])
def test_stdin_that_is_not_utf_8_is_named(command, declare, shell):
    declare()

    done = shell.run(["sh", "-c", rf"printf 'caf\351\n' | contenox {command} mock"])

    assert "stdin is not UTF-8, first at byte 4" in done.stderr
