"""JUnit XML, the form in which CI systems take test results."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class TestCase:
    """It passed, unless it has a `failure` or was `skipped`. Those two say why, in a line."""

    classname: str
    name: str
    failure: str | None = None
    skipped: str | None = None
    details: str = ""
    seconds: float | None = None
    could_not_run: bool = False
    """Whether its `failure` is what JUnit calls an error: the test did not get to its result."""


def junit_xml(suites: Mapping[str, Sequence[TestCase]]) -> str:
    everything = [case for cases in suites.values() for case in cases]
    root = ElementTree.Element("testsuites", _totals(everything))
    for name, cases in suites.items():
        suite = ElementTree.SubElement(root, "testsuite", _totals(cases), name=name)
        # Jenkins' schema allows this total on a suite, but not on the root.
        suite.set("skipped", str(sum(case.skipped is not None for case in cases)))
        suite.extend(map(_element_of, cases))
    ElementTree.indent(root)
    xml = ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
    return _NOT_IN_XML.sub("\ufffd", xml)


def _totals(cases: Sequence[TestCase]) -> dict[str, str]:
    return {
        "tests": str(len(cases)),
        "failures": str(sum(case.failure is not None and not case.could_not_run for case in cases)),
        "errors": str(sum(case.failure is not None and case.could_not_run for case in cases)),
    }


def _element_of(case: TestCase) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=case.classname, name=case.name)
    if case.seconds is not None:
        element.set("time", f"{case.seconds:.3f}")
    if case.failure is not None:
        tag = "error" if case.could_not_run else "failure"
        ElementTree.SubElement(element, tag, message=case.failure).text = case.details
    elif case.skipped is not None:
        ElementTree.SubElement(element, "skipped", message=case.skipped)
    elif case.details:
        ElementTree.SubElement(element, "system-out").text = case.details
    return element
