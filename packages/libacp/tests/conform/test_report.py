"""The rules that hold for both roles, and the forms of a report."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from libacp.acpexec import spawn
from libacp.masking import hidden_from_logs
from libacp.report import Report
from libacp.report.checks import Broken, Check, Skip
from libacp.report.scorecard import result_of
from libacp.report.toolkit import FRAME_AUDITS, RPC_PROBES, Examiner, Frame, Scorecard, Traffic

pytestmark = pytest.mark.anyio

HERE = Path(__file__).parent

# Each fault of raw_peer.py is named after the check that must catch it.
FAULTS = {
    "frames.utf8": "fail",
    "frames.json": "fail",
    "frames.jsonrpc": "fail",
    "ids.type": "fail",
    "ids.plain": "warn",
    "ids.distinct": "warn",
    "ids.answers": "fail",
    "ids.string": "fail",
    "ids.zero": "fail",
    "errors.shape": "fail",
    "errors.not-found": "warn",
    "schema.methods": "fail",
    "schema.params": "fail",
    "schema.results": "fail",
    "schema.null-result": "warn",
    "extensions.fields": "fail",
    "extensions.prefix": "warn",
    "extensions.trace": "warn",
    "extensions.answered": "fail",
    "extensions.ignored": "warn",
    "cancel.unknown-id": "warn",
}
# An answer under a changed id is also an answer to no request.
ALSO = {"ids.string": {"ids.answers": "fail"}, "ids.zero": {"ids.answers": "fail"}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def grade(fault):
    card = Scorecard("agent", RPC_PROBES, FRAME_AUDITS)
    command = [sys.executable, "-I", "-S", str(HERE / "raw_peer.py"), fault]
    patience = 0.5 if fault == "extensions.answered" else 60
    async with spawn(command) as stream, Examiner(stream, "agent", patience) as exam:
        await exam.ask("initialize", {"protocolVersion": 1}, 60)
        await exam.ask("logout", {}, 60)
        await card.probe(RPC_PROBES, exam)
    return card.report("raw", [exam.wire], "")


def test_no_check_lacks_a_fault():
    assert sorted(check.id for check in (*FRAME_AUDITS, *RPC_PROBES)) == sorted(FAULTS)


async def test_a_good_peer_passes_every_check(caplog):
    assert (await grade("none")).counts == {"pass": len(FAULTS), "fail": 0, "warn": 0, "skip": 0}
    assert caplog.records == []


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_check_catches_its_fault(fault):
    broken = [r for r in (await grade(fault)).results if r.status in ("fail", "warn")]
    assert {r.id: r.status for r in broken} == {fault: FAULTS[fault]} | ALSO.get(fault, {})
    assert all(result.frame for result in broken)


async def test_leaving_at_a_request_warns_and_skips_the_rest():
    statuses = {result.id: result.status for result in (await grade("leaves")).results}
    assert [statuses[check.id] for check in RPC_PROBES] == ["warn", *["skip"] * 5]


async def test_a_flood_ends_the_connection(monkeypatch):
    monkeypatch.setattr("libacp.report.traffic._MAX_FRAMES", 1000)
    command = [sys.executable, str(HERE / "raw_peer.py"), "flood"]
    async with spawn(command) as stream, Examiner(stream, "agent", 120) as exam:
        with pytest.raises(Skip):
            await exam.ask("initialize", {"protocolVersion": 1})
    assert "limit of 1000 frames" in exam.wire.lost
    assert exam.wire.past_limit


def audited(request, answer):
    wire = Traffic("agent")
    wire.record("sent", json.dumps({"jsonrpc": "2.0", "id": 1, "method": request}).encode())
    wire.record("received", json.dumps({"jsonrpc": "2.0", "id": 1} | answer).encode())
    report = Scorecard("agent", (), FRAME_AUDITS).report("", [wire], "")
    return {result.id: result for result in report.results}


@pytest.mark.parametrize(
    ("extra", "status", "named"),
    [
        ({"usage": {}}, "warn", "PromptResponse.usage"),
        ({"usage": {}, "mood": 1}, "fail", "PromptResponse.mood"),
        ({"models": {}}, "fail", "PromptResponse.models"),
    ],
)
def test_a_custom_field_fails_and_a_field_of_a_draft_warns(extra, status, named):
    results = audited("session/prompt", {"result": {"stopReason": "end_turn"} | extra})
    result = results["extensions.fields"]
    assert (result.status, result.detail.rpartition(": ")[2]) == (status, named)


def test_an_id_may_come_back_in_another_spelling_of_its_number():
    assert audited("logout", {"id": 1.0, "result": {}})["ids.answers"].status == "pass"


def test_a_secret_is_masked_even_where_a_frame_is_cut():
    secret = "opaque-" + "z" * 40
    with hidden_from_logs([secret]):
        shown = Frame(0, b"x" * 580 + secret.encode() + b" and so on" * 9).shown()
    assert shown == "x" * 580 + "*** and so on and so…"


def test_the_name_of_a_peer_stays_inert():
    report = Scorecard("agent", (), FRAME_AUDITS).report("a\x1b\x00<b>", [Traffic("agent")], "")
    assert ElementTree.fromstring(report.junit())[0].get("name") == report.peer == r"a\x1b\x00<b>"


async def test_what_a_peer_wrote_stays_inert_and_masked():
    report = await grade("frames.json")
    for form in (report.table(), report.junit(), json.dumps(report.as_json())):
        assert "x1b[1mListening" in form
        assert "\x1b" not in form
        assert "hunter2" not in form
    ElementTree.fromstring(report.junit())


@pytest.mark.parametrize(
    "line",
    [b"", b"null", b"42", b"[]", b'{"level":"info"}', b"[" * 100_000, b'\xef\xbb\xbf{"a":1}']
    + [
        b'{"jsonrpc":"2.0",%b}' % rest
        for rest in (b'"method":7', b'"id":1', b'"method":"_","x":NaN')
    ],
    ids=lambda line: repr(line[:40]),
)
def test_a_line_that_is_no_message_never_passes(line):
    wire = Traffic("agent")
    wire.record("received", line)
    results = Scorecard("agent", (), FRAME_AUDITS).report("", [wire], "").results
    assert {r.status for r in results if r.id.startswith("frames.")} & {"fail", "warn"}


def test_nothing_passes_when_nothing_arrived():
    report = Scorecard("agent", RPC_PROBES, FRAME_AUDITS).report("", [Traffic("agent")], "")
    assert report.counts["skip"] == len(FAULTS)


def test_a_shown_frame_has_no_env_value():
    line = json.dumps({"params": {"env": [{"name": "A", "value": "private"}]}}).encode()
    assert Frame(0, line).shown() == '{"params": {"env": [{"name": "A", "value": "***"}]}}'


@pytest.fixture
def sample():
    def result(name, level, outcome):
        return result_of(Check(f"topic.{name}", level, "overview", "A rule.", print), outcome)

    results = [
        result("kept", "must", None),
        result("broken", "must", Broken("it is <wrong>", Frame(0, b'{"id":1}'))),
        result("advice", "should", Broken("it is unwise")),
        result("untried", "stated", Skip("it is not advertised")),
    ]
    return Report("client", "editor 1.0", results)


def test_json_is_as_in_the_sample(sample):
    assert sample.as_json() == json.loads((HERE.parent / "samples/report-v1.json").read_text())


def test_the_table_shows_evidence_under_what_is_broken(sample):
    assert sample.table().splitlines() == [
        "pass  topic.kept     A rule.",
        "FAIL  topic.broken   it is <wrong>",
        "        rule:  A rule. (must)",
        "        spec:  https://agentclientprotocol.com/protocol/v1/overview",
        '        frame: {"id":1}',
        "WARN  topic.advice   it is unwise",
        "        rule:  A rule. (should)",
        "        spec:  https://agentclientprotocol.com/protocol/v1/overview",
        "skip  topic.untried  it is not advertised",
        "",
        "editor 1.0: 1 pass, 1 fail, 1 warn, 1 skip",
    ]


def test_junit_fails_only_what_failed(sample):
    [suite] = ElementTree.fromstring(sample.junit())
    assert [suite.get(total) for total in ("tests", "failures", "skipped")] == ["4", "1", "1"]
    marks = [[child.tag for child in case] for case in suite]
    assert marks == [[], ["failure"], ["system-out"], ["skipped"]]
    assert suite[1][0].get("message") == "it is <wrong>"


def test_junit_has_only_the_totals_that_jenkins_allows_on_its_root(sample):
    totals = ElementTree.fromstring(sample.junit()).attrib
    assert totals == {"tests": "4", "failures": "1", "errors": "0"}


@pytest.mark.parametrize(
    ("without", "terms", "outcome", "failures", "errors"),
    [
        ("fail", {}, "passed", "0", "0"),
        ("fail", {"strict": True}, "failed", "1", "0"),
        ("fail", {"ungraded": "no turn"}, "ungraded", "0", "1"),
        ("fail", {"ungraded": "no turn", "strict": True}, "ungraded", "1", "1"),
        ("warn", {"ungraded": "no turn"}, "failed", "1", "1"),
    ],
)
def test_junit_agrees_with_the_outcome(sample, without, terms, outcome, failures, errors):
    report = replace(sample, results=[r for r in sample.results if r.status != without], **terms)
    totals = ElementTree.fromstring(report.junit()).attrib
    assert (report.outcome, totals["failures"], totals["errors"]) == (outcome, failures, errors)
