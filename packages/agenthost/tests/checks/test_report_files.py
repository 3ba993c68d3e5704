"""Reading JUnit XML and journals, which come from code that we do not trust."""

import os

import pytest

from agenthost.checks import runners
from agenthost.checks.runners import journals, junit, report_files
from agenthost.checks.runners.probe import Probe

PASSES = '<testsuite><testcase classname="c" name="t"/></testsuite>'


@pytest.fixture
def probe(tmp_path):
    (scratch := tmp_path.resolve() / "scratch").mkdir()
    root = scratch.with_name("root")
    return runners.listen(Probe("", {}, scratch, root, root / "app", root, False))


@pytest.mark.parametrize(
    ("cases", "tests"),
    [
        ('<testcase classname="c" name="t"><failure/></testcase>', {"c.t": "failed"}),
        ('<testcase name="t"><skipped/><error/></testcase>', {"t": "failed"}),
        ('<testcase name="t"><skipped/></testcase>', {"t": "skipped"}),
        ('<testcase name="t"><skipped type="pytest.xfail"/></testcase>', {"t": "xfailed"}),
        ('<testcase classname="t" name="t" status="disabled"/>', {"t": "skipped"}),
        ('<testcase name="t"><flakyFailure/></testcase>', {"t": "passed"}),
        ('<testcase name="t"><error/></testcase><testcase name="t"/>', {"t": "failed"}),
        (
            '<testsuite><testsuite name="s"><testcase name="t"/></testsuite></testsuite>',
            {"s.t": "passed"},
        ),
    ],
)
def test_the_status_of_a_case(tmp_path, cases, tests):
    (tmp_path / "a.xml").write_text(f"<testsuites>{cases}</testsuites>")
    assert junit.read_files([tmp_path / "a.xml"]).tests == tests


@pytest.mark.anyio
async def test_a_check_may_write_xml_and_the_newest_counts(project):
    project.write({"a.xml": PASSES, "b.xml": PASSES.replace("/>", "><error/></testcase>")})
    project.write({"coverage.xml": "<coverage/>"})
    report = (
        await project.check('cp *.xml "$CONTENOX_REPORTS"; touch -t 200001010000 "$_"/b.xml')
    ).report
    assert (report.tests, report.ending) == ({"c.t": "passed"}, "complete")


@pytest.mark.anyio
async def test_deeply_nested_folders_are_removed(project):
    run = await project.check(f"cd $CONTENOX_REPORTS && mkdir -p {'a/' * 1500} && pwd")
    assert run.passed and not os.path.lexists(run.output.strip())


def too_large(path, other):
    path.write_text(other.read_text() + " " * 1000)


@pytest.mark.parametrize(
    "make",
    [
        lambda path, other: path.write_text(PASSES[:-3]),
        lambda path, other: path.write_text('<?xml version="1.0" encoding="none"?>' + PASSES),
        lambda path, other: path.write_text('<!DOCTYPE a [<!ENTITY e "x">]>' + PASSES, "utf-16"),
        lambda path, other: os.mkfifo(path),
        lambda path, other: path.symlink_to(other),
        too_large,
    ],
    ids=["malformed", "encoding", "entities", "fifo", "symlink", "large"],
)
def test_an_unreadable_file_gives_no_tests(probe, tmp_path, monkeypatch, make):
    monkeypatch.setattr(report_files, "FILE_BYTES", 1000)
    (tmp_path / "other").write_text(PASSES)
    make(probe.scratch / "reports/bad.xml", tmp_path / "other")
    assert runners.read(probe) is None
    (probe.scratch / "reports/good.xml").write_text(PASSES.replace('"t"', '"good"'))
    report = runners.read(probe)
    assert (report.tests, report.ending) == ({"c.good": "passed"}, "cut")


def test_a_linked_folder_is_not_entered(probe, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "a.xml").write_text(PASSES)
    (probe.scratch / "reports/link").symlink_to(outside)
    journals.folder_of(probe, "pytest").rmdir()
    journals.folder_of(probe, "pytest").symlink_to(outside)
    assert runners.read(probe) is None


def test_many_files_share_one_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(report_files, "TOTAL_BYTES", 5)
    (tmp_path / "a").write_text("abc")
    assert list(report_files.contents_of([tmp_path / "a"] * 2)) == [b"abc", None]


def test_a_damaged_journal_gives_what_is_whole(probe):
    root = bytes(probe.root)
    lines = [b"passed %s/t.py::a[%s/x]" % (root, root), b"failed \\x", b"\xff", b"end soon"]
    lines += [b"skipped \\ud800", b"failed half a li"]
    (journals.folder_of(probe, "pytest") / "1").write_bytes(b"\n".join(lines))
    report = runners.read(probe)
    assert report.tests == {"../t.py::a[x]": "passed", "\\ud800": "skipped"}
    assert report.ending == "cut"
