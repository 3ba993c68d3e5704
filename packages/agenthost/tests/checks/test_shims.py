"""A program behind one of our shims behaves as it would without. Scripts stand in for `go`."""

import os
import sys

import pytest

pytestmark = pytest.mark.anyio
ONE_TEST = r"printf '=== RUN   A\n--- PASS: A (0.00s)\nPASS\nok  \tp\t1s\n'"


@pytest.fixture
def check(project):
    """Runs a line with a `go` for each script, on PATH in that order."""

    async def check(line, *scripts, **env):
        folders = [project.root / f"bin {number}" for number in range(len(scripts))]
        for folder, script in zip(folders, scripts, strict=True):
            project.write({f"{folder.name}/go": f"#!/usr/bin/env bash\n{script}\n"})
            (folder / "go").chmod(0o755)
        return await project.check(line, PATH=":".join([*map(str, folders), os.defpath]), **env)

    return check


@pytest.mark.parametrize("subcommand", ["test", "vet", "run test"])
async def test_streams_variables_and_death_by_a_signal_pass_through(check, subcommand):
    script = "cat; printenv a-b LC_CTYPE; printf error >&2; kill -TERM $$"
    line = f"echo input | env a-b=c go {subcommand} 2> log; echo $?; cat log"
    run = await check(f"{{ {line}; }} 2> /dev/null", script)
    assert run.output == "input\nc\n143\nerror"


async def test_a_version_manager_that_finds_our_shim_does_not_loop(check):
    manager = 'exec "$(PATH=${PATH/"${0%/go}:"} command -v go)" "$@"'
    assert (await check("go version", manager, "echo real")).output == "real\n"


async def test_a_process_that_a_test_leaves_does_not_hold_up_the_check(check):
    run = await check("go test", f"tail -f /dev/null & {ONE_TEST}")
    assert run.report.tests == {"p::A": "passed"}


async def test_a_check_reports_although_we_run_in_a_test_ourselves(check):
    assert (await check("go test", ONE_TEST, CONTENOX_IN_RUNNER="1")).report


async def test_only_the_outermost_runner_counts_whatever_its_language(project, check):
    starts_go = "import os\ndef test_a(): assert not os.system('go test')"
    project.write({"test_a.py": starts_go, "test_b.py": "def test_b(): pass"})
    pytest = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest"
    assert list((await check(f"{pytest} test_a.py", ONE_TEST)).report.tests) == [
        "test_a.py::test_a"
    ]
    assert list((await check("go test", f"{pytest} test_b.py; {ONE_TEST}")).report.tests) == [
        "p::A"
    ]
