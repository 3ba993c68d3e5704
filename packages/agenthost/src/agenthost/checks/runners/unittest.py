"""unittest, whose hook is `in_python/for_unittest.py`."""

from collections.abc import Mapping

from agenthost.checks.runners import journals, python
from agenthost.checks.runners.probe import Probe
from agenthost.checks.runs import Report


def listen(probe: Probe) -> Mapping[str, str]:
    journals.folder_of(probe, "unittest").mkdir(parents=True)
    return python.listen(probe)


def read(probe: Probe) -> Report | None:
    return journals.read(probe, "unittest")
