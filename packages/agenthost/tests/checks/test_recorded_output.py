"""Parses what Go, cargo, ctest and our hooks in Node print. No process is started."""

import json
import os
from pathlib import Path

import pytest

from agenthost.checks.runners import cargo, ctest, go, node
from agenthost.checks.runners.records import Record, in_turn, read_records
from agenthost.checks.runners.relays.go import Terse
from agenthost.checks.runs import Report

ROOT = Path("/project")
P, F, S = "passed", "failed", "skipped"


def parsed(runner, text, **facts):
    return runner.parse(Record(text.split("|"), ROOT, **facts))


def ran(name, result="PASS"):
    return f"=== RUN   {name}|--- {result}: {name} (0.00s)"


OK, FAIL = "PASS|ok  \tp\t0.1s", "FAIL|FAIL\tp\t0.1s"
GO = {
    "output with no newline": (
        "=== RUN   A|x--- PASS: A (0.00s)|xPASS|ok  \tp\t(cached)",
        Report({"p::A": P}, []),
    ),
    "-count=2": (f"{ran('A', 'FAIL')}|{ran('A')}|{FAIL}", Report({"p::A": F}, [])),
    "a panic": (f"{ran('A', 'FAIL')}|panic: 1|FAIL\tp\t0.1s", Report({"p::A": F}, [], "stopped")),
    "a timeout": (
        f"{ran('A')}|=== RUN   B|panic: test timed out|FAIL\tp\t600s",
        Report({"p::A": P}, ["p::"], "stopped"),
    ),
    "an exit in a test": (f"{ran('A')}|=== RUN   B|ok  \tp\t0.1s", Report({"p::A": P}, [], "cut")),
    "an exit before the tests": ("ok  \tp\t0.1s", Report({}, [])),
    "killed": (ran("A"), Report({}, [], "cut")),
    "no module": ("FAIL\t./... [setup failed]", Report({}, [""], "stopped")),
    "a folder with no module": (f"{ran('A')}|PASS|ok  \t_{ROOT}/a\t0.1s", Report({"a::A": P}, [])),
    "listed files": (
        f"{ran('A')}|PASS|ok  \tcommand-line-arguments\t0.1s",
        Report({".::A": P}, []),
    ),
    "a run inside a test": (
        f"=== RUN   A|{ran('A', 'FAIL')}|{ran('B')}|FAIL|FAIL\tq\t1s|--- PASS: A (1.00s)|{OK}",
        Report({"p::A": P}, []),
    ),
    "a run in a test's log": (
        f"=== RUN   A|        --- FAIL: A (0.00s)|--- PASS: A (1.00s)|{OK}",
        Report({"p::A": P}, []),
    ),
    "a mistyped option": ("flag provided but not defined: -x", None),
}


@pytest.mark.parametrize(("text", "report"), GO.values(), ids=GO)
def test_go(text, report):
    assert parsed(go, text) == report


def test_go_has_stopped_at_a_failure_with_failfast():
    assert parsed(go, f"{ran('A', 'FAIL')}|{FAIL}", bails=True).ending == "stopped"


def test_the_log_of_a_go_test_that_never_ends_is_shown():
    lines = [b"=== RUN   A\n", b"    a.go:1: waiting\n", b"panic: test timed out\n"]
    assert b"".join(map(Terse(lists_packages=True), lines)) == b"".join(lines[1:])


def result(passed, failed=0):
    return f"test result: ok. {passed} passed; {failed} failed; 0 ignored; 0 measured"


LIB = "\0Running /project/lib.rs"
CARGO = {
    "should_panic": (
        f"{LIB}|running 1 test|test a - should panic ... ok|{result(1)}",
        Report({"lib.rs::a": P}, []),
    ),
    "--nocapture": (
        f"{LIB}|running 2 tests|test a ... x|ok|test b ... y|FAILED|failures:|    b|{result(1, 1)}",
        Report({"lib.rs::a": P, "lib.rs::b": F}, []),
    ),
    "an exit in a test": (
        f"{LIB}|running 2 tests|test a ... ok|test b ... |\0Running /project/t.rs|running 1 test"
        f"|test c ... ok|{result(1)}",
        Report({"lib.rs::a": P, "t.rs::c": P}, [], "cut"),
    ),
    "a run inside a test": (
        f"{LIB}|running 1 test|running 1 test|test b ... FAILED|{result(0, 1)}|test a ... ok"
        f"|{result(1)}|\0Running t.rs|running 1 test|test c ... ok|{result(1)}",
        Report({"lib.rs::a": P, "t.rs::c": P}, []),
    ),
    "stderr comes late": (
        f"running 1 test|test a ... ok|{result(1)}|running 1 test|{LIB}|\0Running t.rs"
        f"|test c ... ok|{result(1)}",
        Report({"lib.rs::a": P, "t.rs::c": P}, []),
    ),
    "doctests": (
        "running 3 tests|test a.rs - f (line 10) ... ok|test a.rs - f (line 9) ... FAILED"
        f"|test a.rs - (line 1) - compile ... ok|{result(2, 1)}",
        Report({"a.rs::doctest - compile": P, "a.rs::doctest f": F, "a.rs::doctest f #2": P}, []),
    ),
    "a compile error": ("error: could not compile `a` (lib test)", Report({}, [""], "stopped")),
    "--format terse": (f"{LIB}|running 1 test|.|{result(1)}", None),
}


@pytest.mark.parametrize(("text", "report"), CARGO.values(), ids=CARGO)
def test_cargo(text, report):
    assert parsed(cargo, text) == report


A_PASSES, END = "1/1 Test #1: a b ....   Passed    0.01 sec", "100% tests passed, 0 tests failed"
CTEST = {
    "outside the project": (f"Test project /tmp/x|{A_PASSES}|{END}", Report({"a b": P}, [])),
    "twins, in parallel": (
        "Test project /x|1/2 Test  #2: a ...   Passed    0.01 sec"
        f"|2/2 Test  #1: a ...***Exception: SegFault  0.01 sec|{END}",
        Report({"a": F, "a #2": P}, []),
    ),
    "--repeat until-pass": (
        "Test project /x|1/1 Test #1: a ...***Timeout   1.00 sec"
        f"|    Test #1: a ...   Passed    0.01 sec|{END}",
        Report({"a": P}, []),
    ),
    "a run inside a test": (
        f"Test project /x|1/1 Test #1: c ...***Failed  0.01 sec"
        f"|Test project /y|{A_PASSES}|{END}|{END}",
        Report({"c": F}, []),
    ),
    "killed": (f"Test project /x|{A_PASSES}", Report({"a b": P}, [], "cut")),
    "no tests": ("Test project /x|No tests were found!!!", Report({}, [])),
}


@pytest.mark.parametrize(("text", "report"), CTEST.values(), ids=CTEST)
def test_ctest(text, report):
    assert parsed(ctest, text) == report


def test_a_run_whose_tests_all_ran_again_no_longer_counts():
    first, again = Report({"a": F}, ["b"], "stopped"), Report({"a": P, "b": P}, [])
    assert in_turn([first, again]) == again
    assert in_turn([first, Report({"c": P})]) == Report({"a": F, "c": P}, ["b"], "stopped")


def test_odd_events_from_node_are_passed_over(tmp_path):
    name = "\ud800 /project/data"
    events = [{}, {"file": "a", "name": name, "status": P}, {"file": 1}, {"ending": []}]
    lines = [*map(json.dumps, events), '{"a":' * 10_000, "[]", '{"file": "\\u0000", "status": {}}']
    (tmp_path / "1").write_text("\n".join(lines))
    report = read_records(tmp_path, ROOT, node.parse)
    assert (report.tests, report.ending) == ({"a::\\ud800 data": P}, "cut")


def test_a_record_that_is_a_fifo_or_a_symlink_is_not_read(tmp_path):
    (tmp_path / "records").mkdir()
    (tmp_path / "other").write_text("{}\nFAIL\tp [build failed]\n")
    (tmp_path / "records/1").symlink_to(tmp_path / "other")
    os.mkfifo(tmp_path / "records/2")
    assert read_records(tmp_path / "records", ROOT, go.parse) is None


MANY = 100_000
LARGE = {
    "go": (go, lambda: "|".join([*(ran(f"T{n}") for n in range(MANY)), OK])),
    "cargo": (cargo, lambda: "|".join(["running 1 test|test a ... ok"] * MANY)),
    "node": (node, lambda: "|".join(['{"file": "a", "name": "twin", "status": "passed"}'] * MANY)),
}


@pytest.mark.parametrize(("runner", "text"), LARGE.values(), ids=LARGE)
def test_a_hundred_thousand_tests_all_get_an_id(runner, text):
    assert len(parsed(runner, text()).tests) == MANY
