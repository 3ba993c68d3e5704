"""Which files, and which parts of a Rust file, are tests."""

import pytest

from agenthost.checks.rust_tests import with_tests_of
from agenthost.state.roles import Roles

ROLES = {
    "test": "tests/helper.py test.py pkg/test_a.py a/b_test.go src/a.test.ts test/a.js "
    "src/tests.rs src/test/java/ATest.java crates/a/tests/it.rs a/testdata/go.mod.txt "
    "tests/sample/package.json src/__snapshots__/a.snap tests/CMakeLists.txt tests/a/CLAUDE.md",
    "harness": "conftest.py tests/conftest.py pytest.ini tox.ini jest.config.js vitest.config.mts",
    "dependencies": "pyproject.toml uv.lock a/package.json package-lock.json go.mod Cargo.toml "
    "pom.xml tests/requirements.txt",
    "automation": ".github/workflows/ci.yml AGENTS.md app/CLAUDE.md contenox.toml .husky/pre-push",
    None: "app.py src/click/testing.py django/test/client.py src/main/java/a/test/B.java Makefile "
    "latest.py contest/a.py README.md",
}


@pytest.mark.parametrize("role", ROLES)
def test_a_role_goes_by_the_usual_names(role):
    assert {path: Roles().of(path) for path in ROLES[role].split()} == dict.fromkeys(
        ROLES[role].split(), role
    )


@pytest.mark.parametrize(
    ("glob", "matches"),
    [
        ("qa", True),
        ("./app/qa/", True),
        ("qa/*.sh", True),
        ("*.sh", True),
        ("a", False),
        ("*.py", False),
    ],
)
def test_a_glob_adds_tests_at_any_depth(glob, matches):
    assert Roles([glob]).is_test_or_harness("app/qa/smoke.sh") == matches


CODE = """#![deny(missing_docs)]
/* a /* nested */ } comment */
fn f<'a>(x: &'a str) -> [char; 2] { let _ = (r#"}"#, "\\"}"); ['}', '\\''] }
#[cfg(not(test))]
const N: A = A { n: BODY };"""
TESTS = "\n/// Tests.\n#[allow(x)]\n#[cfg(test)]\nmod tests { #[test] fn t() { BODY } }"
BARE = "\n#[ignore]\n#[tokio::test]\nasync fn u() { BODY }"


@pytest.mark.parametrize(
    ("old", "new"),
    [(TESTS, TESTS), (TESTS, ""), ("", TESTS), (TESTS + BARE, TESTS), (BARE, TESTS + BARE)],
)
def test_a_rust_file_gets_its_old_tests_and_keeps_its_new_code(old, new):
    def file(code, tests, of):
        return f"{CODE.replace('BODY', code)}{tests.replace('BODY', of)}\n".encode()

    assert with_tests_of(file("old", old, "old"), file("new", new, "new")) == file(
        "new", old, "old"
    )
