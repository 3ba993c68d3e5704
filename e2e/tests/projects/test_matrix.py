"""Each real project's own tests verify a fix: isolated on both bubblewraps, and in a copy."""

import json
import os

import pytest

from contenox_e2e import samples
from contenox_e2e.projects import DEADLINE_SECONDS, PROJECTS, set_up
from contenox_e2e.projects.checkout import downloads
from contenox_e2e.repositories import contents, git, make_repository
from contenox_e2e.scripts import does

pytestmark = [pytest.mark.projects, pytest.mark.timeout(2 * DEADLINE_SECONDS)]
DONE = {"say": "Done."}
SLOWEST = ("npm", "maven")
IDENTITY = {".gitconfig": "[user]\nname = Ada\nemail = ada@example.com\n"}


def in_boxes(*names):
    return pytest.mark.parametrize("box", names, indirect=True)


def on_each_project(not_in_ci=()):
    # A project is set up once for all its tests, so they must run in the same worker. The slowest
    # start first, or one worker would end long after the others.
    cases = [
        pytest.param(
            name,
            marks=[pytest.mark.xdist_group(name), *[pytest.mark.exhaustive] * (name in not_in_ci)],
        )
        for name in sorted(PROJECTS, key=lambda name: name not in SLOWEST)
    ]
    return pytest.mark.parametrize("checkout", cases, indirect=True, scope="module")


@pytest.fixture(scope="module")
def checkout(request, tmp_path_factory):
    return set_up(PROJECTS[request.param], tmp_path_factory.mktemp(request.param))


def assert_passes_with_the_fix(checkout, box, *options):
    """One run is enough here. The test of `do` has the run without the fix, and the verdict."""
    project, workspace = checkout.project, checkout.workspace
    before, fix = contents(workspace, with_git=False), [does(project.bug.fix), DONE]
    result = box.job(fix, *options, "--verify", project.test, "--verify-once")
    [check] = result["checks"]
    assert (result["verdict"], check["evidence"]) == ("passed", "tests")
    assert check["counts"]["passed"] > 0
    assert [file["path"] for file in result["changes"]["files"]] == [project.bug.file]
    assert contents(workspace, with_git=False) == before
    assert git(workspace, "status", "--short") == ""


@in_boxes("old bwrap, user")
@on_each_project(not_in_ci=SLOWEST)
def test_a_fix_passes_in_isolation_with_no_further_option(checkout, box):
    assert_passes_with_the_fix(checkout, checkout.enter(box), "--isolate")


@in_boxes("new bwrap, root")
@on_each_project()
def test_init_and_do_go_from_the_bug_to_a_verified_branch(checkout, box, request):
    box, bug, file = checkout.enter(box), checkout.project.bug, checkout.workspace / "contenox.toml"
    before = contents(checkout.workspace, with_git=False)
    request.addfinalizer(lambda: file.unlink(missing_ok=True))
    box.declare([does(bug.fix), DONE])
    box.plant(IDENTITY)
    assert "fails: " in box.contenox("init").stdout
    result = json.loads(box.contenox("do", "fix it", "--json").stdout)
    assert result["verdict"] == "verified"
    assert any(bug.failing_test in test for test in result["tests"]["fixed"])
    assert [changed["path"] for changed in result["changes"]["files"]] == [bug.file]
    assert "run again" not in box.contenox("job", "commit", "last").stderr
    branch = f"contenox/{result['job_id']}"
    assert git(checkout.workspace, "diff", "--name-only", "HEAD", branch).split() == [bug.file]
    assert bug.right in git(checkout.workspace, "show", f"{branch}:{bug.file}")
    assert contents(checkout.workspace, with_git=False) == before | {file.name: file.read_bytes()}


@in_boxes("new bwrap, user")
@on_each_project(not_in_ci=[*SLOWEST, "tox", "cmake"])
def test_a_fix_passes_in_a_copy_with_the_set_up_line(checkout, box):
    box = checkout.enter(box)
    options = ["--copy", "--allow=all", "--setup", checkout.project.set_up]
    with checkout.registries(box.listen()) as stand_ins:
        box.env |= stand_ins
        assert_passes_with_the_fix(checkout, box, *options)


@in_boxes("new bwrap, user")
def test_a_batch_over_three_toolchains_ends_in_three_branches(box):
    """The projects are tiny, since the tests above have the real ones."""
    test = (
        "import unittest, add\nclass T(unittest.TestCase):\n def test(_): assert add.add(2, 3) == 5"
    )
    projects = {
        "add.py": {"add.py": "def add(a, b): return a - b\n", "test_add.py": test},
        "add.js": samples.NODE.files,
        "add.sh": samples.CTEST.files,
    }
    box.env["PATH"] += f"{os.pathsep}{downloads() / 'bin'}"
    box.plant(IDENTITY)
    box.declare([does("sed -i 's/a - b/a + b/' add.??"), DONE])
    for source, files in projects.items():
        make_repository(box.workspace / source, {**files, ".gitignore": "build\n__pycache__\n"})
        box.contenox("init", "--cwd", source)
    options = ["--agent=mock", "--each=*", "--isolate", "--project", "--commit", "--json"]
    jobs = json.loads(box.contenox("batch", *options, "fix it").stdout)["jobs"]
    assert len({job["verify"]["command"] for job in jobs}) == 3
    for source, job in zip(sorted(projects), jobs, strict=True):
        assert job["verdict"] == "verified"
        assert "a + b" in git(box.workspace / source, "show", f"contenox/{job['job_id']}:{source}")
