"""Gradle, by the XML of its test tasks. An id is `module/task:org.example.SomeTest.method()`.

`./gradlew` takes no init script from outside, so we go by the files that the run wrote.
"""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from agenthost.checks.runners.build_folders import modules, note_start, report_of, written_below
from agenthost.checks.runners.probe import Probe
from agenthost.checks.runners.report_files import contents_of, files_below
from agenthost.checks.runs import Report

_BUILD_FILES = ["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"]
_NOT_COMPILED = re.compile(rb"^Execution failed for task '[^'\n]*:compile\w*'", re.MULTILINE)


def listen(probe: Probe) -> Mapping[str, str]:
    note_start(probe)
    properties = {
        # A task that is UP-TO-DATE writes nothing, and its tests would seem to be gone. Without
        # the project's history, each task either runs or has its XML restored from the build cache.
        "org.gradle.projectcachedir": probe.scratch / "gradle/history",
        # The check gets a daemon of its own, whose log says why a build failed.
        "org.gradle.daemon.registry.base": probe.scratch / "gradle/daemons",
    }
    ours = shlex.join(f"-D{name}={value}" for name, value in properties.items())
    return {"GRADLE_OPTS": f"{probe.env.get('GRADLE_OPTS', '')} {ours}".lstrip()}


def read(probe: Probe) -> Report | None:
    files: dict[str, list[Path]] = {}
    has_more = "--fail-fast" in probe.line
    for name, module in modules(probe, _BUILD_FILES, "build"):
        results = module / "build/test-results"
        written = [path for path in written_below(results, probe) if path.match("TEST-*.xml")]
        for path in written:
            files.setdefault(f"{name}{path.parent.relative_to(results)}:", []).append(path)
        has_more |= not written and (module / "src/test").is_dir()
    logs = [path for path in files_below(probe.scratch / "gradle/daemons") if path.suffix == ".log"]
    is_broken = any(_NOT_COMPILED.search(log or b"") for log in contents_of(logs))
    return report_of(files, has_more=has_more, is_broken=is_broken)
