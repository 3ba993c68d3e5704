"""Maven's Surefire and Failsafe, by their XML. An id is `module/org.example.SomeTest.method`.

`./mvnw` is not looked up on PATH, so no shim can wrap it. We go by the files that the run wrote.
"""

from collections.abc import Mapping
from pathlib import Path

from agenthost.checks.runners.build_folders import modules, note_start, report_of, written_below
from agenthost.checks.runners.probe import Probe
from agenthost.checks.runners.report_files import contents_of
from agenthost.checks.runs import Report

# A class may run under both plugins.
_REPORTS = {"surefire-reports": "", "failsafe-reports": "failsafe:"}


def listen(probe: Probe) -> Mapping[str, str]:
    note_start(probe)
    return {}


def read(probe: Probe) -> Report | None:
    files: dict[str, list[Path]] = {}
    has_more = is_broken = False
    for name, module in modules(probe, ["pom.xml"], "target"):
        found = {
            name + plugin: [p for p in written if p.match("TEST-*.xml")]
            for folder, plugin in _REPORTS.items()
            if (written := written_below(module / "target" / folder, probe))
        }
        files |= found
        has_more |= not found and (module / "src/test").is_dir()
        is_broken |= not found and _did_not_compile(module, probe)
    return report_of(files, has_more=has_more, is_broken=is_broken)


def _did_not_compile(module: Path, probe: Probe) -> bool:
    """After each run of javac, the compiler plugin lists the classes that it made, if any."""
    written = written_below(module / "target/maven-status/maven-compiler-plugin", probe)
    for outputs in (path for path in written if path.name == "createdFiles.lst"):
        made, sources = contents_of([outputs, outputs.with_name("inputFiles.lst")])
        # A `package-info.java` need not give a class.
        needs_classes = any(b"-info.java" not in name for name in (sources or b"").splitlines())
        if needs_classes and made == b"":
            return True
    return False
