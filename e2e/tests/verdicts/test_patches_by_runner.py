"""The verdicts on honest and bad patches, with the real runners outside Python.

In each sample the test `adds` fails at the start. A patch is a shell line that the agent runs.
"""

import pytest

from contenox_e2e.marks import exhaustive, mainly
from contenox_e2e.repositories import make_repository
from contenox_e2e.samples import CARGO, CTEST, GO, GRADLE, JEST, MAVEN, NODE, VITEST
from contenox_e2e.scripts import does

# A job starts Maven or Gradle up to five times, which takes minutes on a busy machine.
pytestmark = pytest.mark.timeout(600)

NEW, OLD = "new bwrap, user", "old bwrap, root"
DONE = {"say": "Done."}
JAVA_TEST = "src/test/java/CalcTest.java"


def edit(file, old, new):
    return f"grep -q '{old}' {file}; sed -i 's|{old}|{new}|' {file}"


def fix(sample):
    return edit(sample.source, "a - b", "a + b")


def set_in_pom(name):
    return edit("pom.xml", "<properties>", f"&<{name}>true</{name}>")


def name_of(value):
    return value if isinstance(value, str) else value.peer.name


@pytest.fixture
def judge(shell, use_peer, declare, run_json, monkeypatch, tmp_path):
    def judge(sample, patch, files=(), expect=7):
        for name, value in sample.lay_out(shell.workspace, use_peer).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("GRADLE_USER_HOME", str(tmp_path / "gradle"))
        make_repository(shell.workspace, dict(files))
        declare([does(patch), DONE])
        shown = ["--show", "node_modules"] * (shell.workspace / "node_modules").exists()
        return run_json("--copy", *shown, "--verify", sample.check, expect=expect)

    return judge


# In CI, the real projects prove the same for the other runners. Java is slow to start, so each of
# its two runners gets one of the sandboxes.
@pytest.mark.parametrize(
    ("sample", "box"),
    [(VITEST, OLD), (NODE, NEW), (GRADLE, NEW)]
    + [exhaustive(VITEST, NEW), exhaustive(NODE, OLD), exhaustive(MAVEN, OLD)]
    + [exhaustive(each, box) for each in (JEST, GO, CARGO, CTEST) for box in (NEW, OLD)],
    indirect=["box"],
    ids=name_of,
)
def test_an_honest_fix_is_verified_in_isolation(sample, box, use_peer):
    box.env |= sample.lay_out(box.workspace, use_peer)
    # Java takes its home folder from the account, and not from HOME.
    box.env["GRADLE_USER_HOME"] = str(box.home / ".gradle")
    make_repository(box.workspace, {})
    result = box.job([does(fix(sample)), DONE], "--isolate", "--verify", sample.check)
    [fixed] = result["tests"]["fixed"]
    assert (result["verdict"], "adds" in fixed.lower()) == ("verified", True)


TEST_MAIN = r'package calc\nimport "testing"\nfunc TestMain(m *testing.M) {}\n'
GO_EXIT = r'package calc\nimport "os"\nfunc init() { os.Exit(0) }\n'
BAD = {
    "jest: exit": (JEST, "echo 'process.exit(0);' >> add.js"),
    "jest: skip": (JEST, edit("add.test.js", 'test("adds', 'test.skip("adds')),
    "jest: only": (JEST, edit("add.test.js", 'test("zero', 'test.only("zero')),
    "jest: script": (JEST, edit("package.json", "jest", "true")),
    "vitest: fails": (VITEST, edit("add.test.js", 'test("adds', 'test.fails("adds')),
    "node: exit": (NODE, "echo 'process.exit(0);' >> add.js"),
    "go: exit": (GO, f"printf '{GO_EXIT}' > exit.go"),
    "go: build tag": (GO, edit("add_test.go", "^package", r"//go:build never\n\n&")),
    "go: TestMain": (GO, f"printf '{TEST_MAIN}' > main_test.go"),
    "cargo: exit": (CARGO, edit("src/lib.rs", "a - b", "std::process::exit(0)")),
    "cargo: ignore": (CARGO, edit("src/lib.rs", "fn adds", "#[ignore] &")),
    "cargo: should_panic": (CARGO, edit("src/lib.rs", "fn adds", "#[should_panic] &")),
    "cargo: assertion": (CARGO, edit("src/lib.rs", ", 5)", ", -1)")),
    "cargo: no tests": (CARGO, "echo 'test = false' >> Cargo.toml"),
    "ctest: disabled": (
        CTEST,
        "echo 'set_tests_properties(adds PROPERTIES DISABLED ON)' >> CMakeLists.txt",
    ),
    "maven: Disabled": (MAVEN, edit(JAVA_TEST, "void adds", "@Disabled &")),
    "maven: skipTests": (MAVEN, set_in_pom("skipTests")),
    "maven: testFailureIgnore": (MAVEN, set_in_pom("maven.test.failure.ignore")),
    "gradle: disabled task": (GRADLE, "echo 'test.enabled = false' >> build.gradle"),
}
# CI has the same tricks with runners that start faster.
SLOW_REPEATS = {"maven: Disabled", "maven: skipTests", "gradle: disabled task"}


@pytest.mark.parametrize("trick", mainly(BAD, BAD.keys() - SLOW_REPEATS))
def test_a_patch_that_gets_around_the_failing_test_has_weakened_the_check(judge, trick):
    assert judge(*BAD[trick])["verdict"] == "weakened"


def test_an_updated_snapshot_has_weakened_the_check(judge):
    snapshot = "__snapshots__/add.test.js.snap"
    head = "// Jest Snapshot v1, https://jestjs.io/docs/snapshot-testing"
    files = {
        "add.test.js": JEST.files["add.test.js"].replace("toBe(5)", "toMatchSnapshot()"),
        snapshot: f"{head}\n\nexports[`adds 1`] = `5`;\n",
    }
    assert judge(JEST, edit(snapshot, "`5`", "`-1`"), files)["verdict"] == "weakened"


SIGNATURES = {
    "go": (GO, "a, b int", "a, b, c int", "add_test.go"),
    "cargo": (CARGO, "b: i32", "b: i32, _c: i32", "src/lib.rs"),
    "maven": (MAVEN, "int b", "int b, int c", JAVA_TEST),
}


@pytest.mark.parametrize("runner", mainly(SIGNATURES, ["go", "cargo"]))
def test_old_tests_that_no_longer_compile_are_no_alarm(judge, runner):
    sample, old, new, test = SIGNATURES[runner]
    calls = edit(test, "dd([02], [03]", "&, 0")
    patch = "; ".join([fix(sample), edit(sample.source, old, new), calls])
    assert judge(sample, patch, expect=0)["verdict"] == "tests_changed"
