"""JUnit XML, which any check may write in the folder `$CONTENOX_REPORTS`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from agenthost.checks.runners import pytest
from agenthost.checks.runners.probe import Probe
from agenthost.checks.runners.report_files import contents_of, files_below
from agenthost.checks.runs import Report, Status


def listen(probe: Probe) -> Mapping[str, str]:
    (folder := probe.scratch / "reports").mkdir()
    return {"CONTENOX_REPORTS": str(folder)}


def read(probe: Probe) -> Report | None:
    paths = [path for path in files_below(probe.scratch / "reports") if path.suffix == ".xml"]
    repeats = pytest.xml_files(probe) if paths else set()
    report = read_files(sorted((path for path in paths if str(path) not in repeats), key=_age))
    if report is None:
        return None
    root = f"{probe.root}/"
    return replace(report, tests={id.replace(root, ""): s for id, s in report.tests.items()})


def read_files(paths: Iterable[Path]) -> Report | None:
    """Return the tests in these files, by `classname.name`. Of two files, the later one counts.

    XML of another kind is passed over. If a file cannot be read, the others' report is `cut`. A
    path that is a symlink is not read, but the caller must see to it that none lies behind one.
    """
    tests: dict[str, Status] = {}
    has_report = is_cut = False
    for content in contents_of(paths):
        try:
            found = _tests_in(content or b"")
        except (SyntaxError, ValueError, LookupError, RecursionError):
            is_cut = True
        else:
            has_report |= found is not None
            tests |= found or {}
    return Report(tests, (), "cut" if is_cut else "complete") if has_report else None


def _age(path: Path) -> int:
    try:
        return path.lstat().st_mtime_ns
    except OSError:
        return 0


def _tests_in(content: bytes) -> dict[str, Status] | None:
    from xml.etree.ElementTree import TreeBuilder, XMLParser, fromstring

    from junitparser import TestCase

    class Builder(TreeBuilder):
        def doctype(self, *_: object) -> None:
            raise ValueError("a DOCTYPE can define entities, which can expand without bounds")

    # junitparser would parse with lxml if that is installed, and old versions of it fetch entities.
    root = fromstring(content, XMLParser(target=Builder()))
    if root.tag not in ("testsuites", "testsuite"):
        return None
    tests: dict[str, Status] = {}
    for suite in (root, *root.iterfind(".//testsuite")):
        for element in suite.iterfind("testcase"):
            case = TestCase.fromelem(element)  # type: ignore[no-untyped-call]
            group, name = case.classname or suite.get("name"), case.name or ""
            name = f"{group}.{name}" if group and group != name else name
            # Within one file, tests that share a name are different tests, so a failure stands.
            if tests.get(name) != "failed":
                tests[name] = _status_of(case.result, element.get("status"))
            element.clear()
    return tests


def _status_of(results: list[Any], attribute: str | None) -> Status:
    from junitparser import Skipped

    if any(not isinstance(result, Skipped) for result in results):
        return "failed"
    if any(result.type == "pytest.xfail" for result in results):
        return "xfailed"
    # ctest and GoogleTest mark a disabled test by this attribute alone.
    return "skipped" if results or attribute in ("disabled", "notrun") else "passed"
