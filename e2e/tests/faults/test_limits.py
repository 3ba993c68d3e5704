"""The limits under a cap on memory, the log of frames, and a short soak."""

import json
import resource
import sys
from functools import partial

import pytest

from contenox_e2e import peers

pytestmark = pytest.mark.slow

MIB = 1024 * 1024
LIMIT = "CONTENOX_MAX_MESSAGE_BYTES"
CHECK = ["contenox", "agent", "check", "mock"]
DECLARED, INHERITED = 'de"cläred-value', "inherited-value"


def cap(mib):
    """Options that cap the address space of a command, and of its agent."""
    limit = partial(resource.setrlimit, resource.RLIMIT_AS, (mib * MIB, mib * MIB))
    # glibc reserves 64 MiB of addresses for each thread that allocates, without using that memory.
    return {"preexec_fn": limit, "env": {"MALLOC_ARENA_MAX": "1"}}


@pytest.mark.parametrize(
    ("script", "mib", "printed"),
    [
        ("huge-message", 400, 40 * MIB + 1),
        ("repeated-tool-output", 128, 5),
        ({"turn": [{"say": "${9999*x}\n", "repeat": 12_000}]}, 128, 120_000_000),
        ({"turn": [{"say": "A"}, {"stderr": "${65536*e}", "repeat": 3000}]}, 128, 2),
    ],
    ids=["huge message", "repeated tool output", "flood", "stderr with no line end"],
)
def test_much_output_fits_in_little_memory(script, mib, printed, declare_mock, shell):
    declare_mock(script)

    result = shell.run(["bash", "-o", "pipefail", "-c", f"{' '.join(CHECK)} | wc -c"], **cap(mib))

    assert int(result.stdout) == printed


def test_an_endless_line_is_refused_in_little_memory(declare_mock, shell):
    declare_mock("endless-line")

    result = shell.run(CHECK, expect=3, **cap(200))

    assert f"limit of 64 MiB; raise it with {LIMIT}" in result.stderr


@pytest.mark.parametrize("command", [["agent", "check"], ["run"]], ids=" ".join)
def test_the_message_limit_is_settable(command, declare_mock, contenox):
    declare_mock({"turn": [{"say": "${3000*x}"}]})

    refused = contenox(*command, "mock", "Go", env={LIMIT: "2000"}, expect=3)
    allowed = contenox(*command, "mock", "Go", env={LIMIT: "4000"})
    unsent = contenox(*command, "mock", "x" * 5000, env={LIMIT: "4000"}, expect=2)

    assert f"limit of 2000 bytes; raise it with {LIMIT}" in refused.stderr
    assert allowed.stdout == "x" * 3000 + "\n"
    assert f"limit of 4000 bytes; raise it with {LIMIT}" in unsent.stderr


@pytest.mark.parametrize("command", [["acp"], ["agent", "serve", "mock"]], ids=" ".join)
def test_our_agents_hold_their_client_to_the_limit(command, declare_mock, contenox):
    declare_mock()

    result = contenox(*command, input="x" * 3000, env={LIMIT: "2000"}, expect=3)

    assert f"limit of 2000 bytes; raise it with {LIMIT}" in result.stderr


@pytest.mark.parametrize(
    ("command", "value"),
    [
        (["agent", "check", "mock"], "64MiB"),
        (["run", "mock", "Go"], "-1"),
        (["chat", "mock"], "1e6"),
        (["agent", "serve", "mock"], "64"),
        (["acp"], "9" * 5000),
    ],
    ids=["check", "run", "chat", "serve", "acp"],
)
def test_a_bad_limit_is_refused(command, value, declare_mock, contenox):
    declare_mock()

    result = contenox(*command, env={LIMIT: value}, expect=2)

    assert f"{LIMIT} takes a whole number of bytes" in result.stderr


def test_the_log_shows_frames_and_no_secret(declare_mock, contenox):
    both = f"{DECLARED} {INHERITED}"
    turn = [
        {"raw": f"{'.' * 150}{INHERITED} and {DECLARED}\n"},
        {"notify": "_echo", "params": {"said": both, "apiKey": "k3y", "text": 'token: "t0k"'}},
        {"say": "${5000*x}"},
        {"error": {"code": 1, "message": both, "data": {"cause": both}}},
    ]
    declare_mock({"turn": turn}, env={"PLAIN": DECLARED})

    result = contenox(*CHECK[1:], env={"CONTENOX_LOG": "debug", "MY_TOKEN": INHERITED}, expect=1)

    log = result.stderr
    assert 'debug: to the agent: {"jsonrpc":"2.0","id":' in log
    assert '"said":"*** ***"' in log
    assert "warning: skipped a line" in log
    assert "xxx… (5" in log
    assert not [part for part in ("cläred", "inherit", "k3y", "t0k", "x" * 2001) if part in log]


def test_the_agent_role_logs_its_frames_too_and_only_when_asked(shell):
    params = {"protocolVersion": 1, "_meta": {"env": {"KEY": "hidden"}}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params})

    quiet = shell.contenox("acp", input=request + "\n")
    logged = shell.contenox("acp", input=request + "\n", env={"CONTENOX_LOG": "debug"})

    assert (quiet.stderr, quiet.stdout) == ("", logged.stdout)
    received, sent = logged.stderr.splitlines()
    assert received.startswith("debug: from the client: ")
    assert '"KEY":"***"' in received
    assert sent == f"debug: to the client: {quiet.stdout.strip()}"


def test_a_short_soak_leaves_nothing(shell):
    soak = [sys.executable, peers.ROOT / "e2e" / "soak.py"]

    result = shell.run([*soak, "--cycles", "40", "--at-once", "10", "--kills", "10"])

    assert "nothing is left" in result.stdout
