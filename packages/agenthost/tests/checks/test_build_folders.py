"""Which of the files that Maven and Gradle leave count for a run."""

import os

import pytest

from agenthost.checks.runners import gradle, maven
from agenthost.checks.runners.probe import Probe
from agenthost.checks.runs import Report

XML = '<testsuite><testcase classname="T" name="a">{}</testcase></testsuite>'
PASSES, FAILS = XML.format(""), XML.format("<failure/>")
REPORT = "target/surefire-reports/TEST-T.xml"
LISTS = "target/maven-status/maven-compiler-plugin/compile/default-compile"


@pytest.fixture
def probe(project, tmp_path):
    """A run that began long ago. Every file is from that run, unless a test makes it older."""
    probe = Probe("", {}, tmp_path.resolve(), project.root, project.root, project.root, True)
    maven.listen(probe)
    os.utime(tmp_path / "start", (1000, 1000))
    return probe


def test_modules_have_ids_of_their_own_and_fixtures_have_none(project, probe):
    folders = ("", "libs/a/", "src/it/sample/", "target/its/sample/")
    project.write({f + name: PASSES for f in folders for name in ("pom.xml", REPORT)})
    project.write({"target/failsafe-reports/TEST-T.xml": FAILS})
    tests = {"T.a": "passed", "failsafe:T.a": "failed", "libs/a/T.a": "passed"}
    assert maven.read(probe) == Report(tests, [])


def test_a_module_with_only_old_xml_was_not_reached_after_a_failure(project, probe):
    project.write({f"a/{REPORT}": FAILS, f"b/{REPORT}": PASSES, "b/src/test/T.java": ""})
    os.utime(project.root / "b" / REPORT, (999, 999))
    assert maven.read(probe) == Report({"a/T.a": "failed"}, [], "stopped")


def test_a_module_that_needs_no_classes_has_compiled(project, probe):
    project.write({f"{LISTS}/createdFiles.lst": "", f"{LISTS}/inputFiles.lst": "package-info.java"})
    assert maven.read(probe) is None


def test_xml_behind_a_symlink_is_not_read(project, probe, tmp_path):
    (tmp_path / "test-results/test").mkdir(parents=True)
    (tmp_path / "test-results/test/TEST-T.xml").write_text(PASSES)
    project.write({"build.gradle": "", "app/build/test-results/it/TEST-T.xml": PASSES})
    (project.root / "build").symlink_to(tmp_path)
    assert gradle.read(probe) == Report({"app/it:T.a": "passed"}, [])
