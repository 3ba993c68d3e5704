"""What the real runners of JavaScript, Go, Rust, Java and CMake report to a check."""

import os
from functools import partial

import anyio
import pytest

from agenthost.checks.running import run_check
from agenthost.checks.runs import Report
from agenthost.sandbox.site import Site
from agenthost.workplaces.tree import Tree
from contenox_e2e import peers, samples


@pytest.fixture
def start(shell, use_peer, tmp_path):
    """Lays out a sample with more files, and gives a function that runs a line in it."""
    root = shell.workspace.resolve()

    def check(env, line):
        env = {**os.environ, "HOME": str(tmp_path), "GRADLE_USER_HOME": str(tmp_path), **env}
        return anyio.run(run_check, line, Site((root,), env), Tree(root, root, root), print)[0]

    def start(sample, files=()):
        env = sample.lay_out(root, use_peer)
        samples.write(root, dict(files))
        return partial(check, env)

    return start


def below(prefix, **statuses):
    return {prefix + name: status for name, status in statuses.items()}


IN_JAVASCRIPT = below("add.test.js::", adds="failed", zero="passed")


def test_jest_reports_each_kind_of_test_beside_the_projects_own_reporter(start):
    kinds = """
        describe("s", () => { test.skip("skip", () => {}); test.todo("todo"); });
        test.failing("failing", () => { throw 1; });
        test("twin", () => { throw 1; });
        test("twin", () => {
          require("child_process").spawnSync(process.execPath, ["--test", "inner.js"]);
        });"""
    files = {
        "kinds.test.js": kinds,
        "inner.js": 'require("node:test")("inner", () => {});',
        "broken.test.js": "(",
        "own.js": 'module.exports = class { onRunComplete() { console.log("own reporter"); } };',
    }
    run = start(samples.JEST, files)("NODE_OPTIONS=--no-warnings npx jest --reporters ./own.js")
    kinds = {"s > skip": "skipped", "s > todo": "skipped", "twin #2": "passed"}
    tests = IN_JAVASCRIPT | below("kinds.test.js::", failing="xfailed", twin="failed", **kinds)
    assert run.report == Report(tests, ["broken.test.js::"], "stopped")
    assert (run.exit_code, run.output) == (1, "own reporter\n")


def test_jest_that_bails_has_stopped(start):
    check = start(samples.JEST, {"short.test.js": 'test("a", () => {});'})
    assert check("npm test -- --bail -i > log 2>&1").report == Report(IN_JAVASCRIPT, [], "stopped")


def test_packages_of_a_workspace_have_ids_of_their_own(start, use_peer):
    files = {f"{p}/{name}": text for p in "ab" for name, text in samples.NODE.files.items()}
    check = start(samples.NODE, files | {"pnpm-workspace.yaml": "packages: [a, b]"})
    run = check(f"{use_peer(peers.PNPM)[0]} -r --no-bail test | tail -1")
    assert run.report == Report(below("a/", **IN_JAVASCRIPT) | below("b/", **IN_JAVASCRIPT), [])


def test_vitest_reports_each_kind_of_test_beside_the_projects_own_reporter(start):
    head = 'import { beforeAll, describe, test } from "vitest";'
    files = {
        "kinds.test.js": f"""{head}
            describe.skip("s", () => {{ test("skip", () => {{}}); }});
            describe("hook", () => {{ beforeAll(() => {{ throw 1; }}); test("a", () => {{}}); }});
            test.todo("todo");
            test.fails("fails", () => {{ throw 1; }});""",
        "only.test.js": f'{head} test.only("only", () => {{}}); test("other", () => {{}});',
        "exits.test.js": f'{head} process.exit(0); test("a", () => {{}});',
        "vitest.config.mjs": 'export default { test: { reporters: "tap", allowOnly: true } };',
    }
    run = start(samples.VITEST, files)("npx vitest run")
    tests = IN_JAVASCRIPT | below("only.test.js::", only="passed", other="skipped")
    tests |= below("kinds.test.js::", todo="skipped", fails="xfailed", **{"s > skip": "skipped"})
    assert (run.report.tests, run.report.ending) == (tests, "stopped")
    assert sorted(run.report.errors) == ["exits.test.js::", "kinds.test.js::hook > "]
    assert (run.exit_code, run.output[:11]) == (1, "TAP version")


def test_vitest_that_bails_has_stopped_and_skipped_nothing(start):
    slow = 'test("next", () => new Promise(() => {}), 500);'
    text = samples.VITEST.files["add.test.js"].replace('test("zero"', f'{slow} test("zero"')
    report = start(samples.VITEST, {"add.test.js": text})("npm test -- --bail 1").report
    assert (report.ending, set(report.tests.values())) == ("stopped", {"failed"})


def test_node_reports_each_kind_of_test_and_no_file_as_one(start):
    head = 'const { describe, test } = require("node:test");'
    files = {
        "kinds.test.js": f"""{head}
            describe("s", () => {{ test.skip("skip"); test.todo("todo", () => {{ throw 1; }}); }});
            test("outer", (t) => t.test("inner"));""",
        "exits.test.js": f'{head} process.exit(0); test("a");',
        "broken.test.js": "(",
    }
    run = start(samples.NODE, files)("node --test --test-reporter dot")
    kinds = {"s > skip": "skipped", "s > todo": "skipped", "outer > inner": "passed"}
    tests = IN_JAVASCRIPT | below("kinds.test.js::", outer="passed", **kinds)
    assert run.report == Report(tests, ["broken.test.js::"], "stopped")
    assert (run.exit_code, run.output[:2]) == (1, "X.")


def test_go_reports_through_make_and_from_its_cache_and_prints_as_usual(start):
    head = 'package p\nimport "testing"\n'
    files = {
        "Makefile": "test:\n\t@go test ./...\n",
        "broken/a_test.go": head + "func TestA(t *testing.T) { missing() }",
        "fine/a_test.go": head + 'func TestA(t *testing.T) { t.Run("b", (*testing.T).SkipNow) }',
    }
    check = start(samples.GO, files)
    tests = below("calc::", TestAdds="failed", TestZero="passed")
    tests |= {"calc/fine::TestA": "passed", "calc/fine::TestA/b": "skipped"}
    first, again = check("go test -json ./... > log"), check("make test > log; make test | tail")
    assert first.report == again.report == Report(tests, ["calc/broken::"], "stopped")
    assert first.exit_code == 1
    assert "s)\n    add_test.go:5: wrong sum\nFAIL\nFAIL\tcalc\t" in again.output
    assert "failed]\nok  \tcalc/fine\t(cached)\n" in again.output
    assert "chatter" not in again.output
    assert "=== RUN" not in again.output
    assert check("go list test || go test -list . . && go build .").report is None


def test_cargo_tells_the_binaries_of_a_workspace_apart(start):
    manifest = samples.CARGO.files["Cargo.toml"]
    files = {
        "Cargo.toml": manifest + '[workspace]\nmembers = ["other"]\n',
        "other/Cargo.toml": manifest.replace("calc", "other"),
        "other/src/lib.rs": """
            /// ```
            /// panic!();
            /// ```
            /// ```ignore
            /// ```
            pub fn f() {}
            mod tests { #[test] fn adds() {} #[test] #[ignore = "slow"] fn zero() {} }""",
    }
    check = start(samples.CARGO, files)
    first = below("src/lib.rs::tests::", adds="failed", zero="passed")
    other = below("other/src/lib.rs::tests::", adds="passed", zero="skipped")
    other |= below("other/src/lib.rs::doctest ", f="failed", **{"f #2": "skipped"})
    run = check("cd other && cargo test -q --workspace --no-fail-fast > log")
    assert (run.exit_code, run.report) == (101, Report(first | other, []))
    assert check("cargo test --workspace 2>&1 | tail").report == Report(first, [], "stopped")
    assert check("cargo test --no-run && cargo pkgid test").report is None


def test_ctest_reports_also_when_quiet_or_started_by_make(start, shell):
    more = """
        add_test(NAME off COMMAND false)
        add_test(NAME skips COMMAND false)
        add_test(NAME missing COMMAND no-such-program)
        set_tests_properties(off PROPERTIES DISABLED ON)
        set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 1)
        find_program(FOUND make)"""
    check = start(samples.CTEST, {"CMakeLists.txt": samples.CTEST.files["CMakeLists.txt"] + more})
    tests = below("build::", adds="failed", zero="passed", missing="failed")
    tests |= below("build::", off="skipped", skips="skipped")
    assert check("cmake -B build && ctest --test-dir build -N").report is None
    assert "shims/" not in (shell.workspace / "build/CMakeCache.txt").read_text()
    quiet = check("cd build && ctest -Q -j2")
    assert (quiet.exit_code, quiet.output, quiet.report) == (8, "", Report(tests, []))
    for line in ("make -C build test", "cmake --build build --target test | tail -1"):
        assert check(line).report == Report(tests, [])
    stopped = check("ctest --test-dir build --stop-on-failure -R 'adds|zero'")
    assert stopped.report == Report({"build::adds": "failed"}, [], "stopped")


def test_maven_reports_a_compile_error_and_not_its_old_xml(start):
    check = start(samples.MAVEN)
    assert check("./mvnw test").report.tests == below("CalcTest.", adds="failed", zero="passed")
    broken = check("echo '}' >> src/test/java/CalcTest.java; ./mvnw -q test > log")
    assert broken.report == Report({}, [""], "stopped")


def test_gradle_reports_tests_that_are_up_to_date_and_a_compile_error(start):
    check = start(samples.GRADLE)
    passing = "./gradlew --offline --build-cache test --tests '*zero'"
    # The first run leaves the project's own history, as a build by the user would.
    check(f"GRADLE_OPTS=${{GRADLE_OPTS%% -Dorg.gradle.*}} {passing}")
    broken = "echo '}' >> src/main/java/Calc.java; ./gradlew --offline -q test > log 2>&1"
    run = check(f"{passing}; {broken}")
    assert run.report == Report({"test:CalcTest.zero()": "passed"}, [""], "stopped")
