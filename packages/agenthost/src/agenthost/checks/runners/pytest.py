"""pytest, whose hook is `in_python/for_pytest.py`."""

from collections.abc import Mapping

from agenthost.checks.runners import journals, python
from agenthost.checks.runners.probe import Probe
from agenthost.checks.runs import Report


def listen(probe: Probe) -> Mapping[str, str]:
    journals.folder_of(probe, "pytest").mkdir(parents=True)
    return python.listen(probe)


def read(probe: Probe) -> Report | None:
    return journals.read(probe, "pytest")


def xml_files(probe: Probe) -> set[str]:
    """Return where `--junitxml` has pointed. Those files repeat tests under other names."""
    runs = journals.runs_of(probe, "pytest")
    return {text for entries in runs for word, text in entries if word == "xml"}
