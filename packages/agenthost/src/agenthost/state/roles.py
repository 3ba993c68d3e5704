"""What a file is for, going by the usual names of each ecosystem."""

import re
from collections.abc import Iterable
from typing import Literal

from agenthost.policy.globs import Glob

Role = Literal["test", "harness", "dependencies", "automation"]
"""`harness` decides which tests run, and how. `automation` is run or obeyed by other programs."""

_SCRIPT = r"[cm]?[jt]sx?"
_AUTOMATION = (
    r"(?s)\.(github/(workflows|actions|instructions)|circleci|buildkite|ci|husky|githooks"
    r"|devcontainer|claude|codex|gemini|cursor|opencode|vscode)/.*"
    r"|(.*/)?((AGENTS|CLAUDE|GEMINI|QWEN|copilot-instructions)\.md|contenox\.toml|Jenkinsfile"
    r"|\.(gitlab-ci|travis|pre-commit-config)\.ya?ml|(azure-pipelines|lefthook)\.ya?ml"
    r"|\.(cursorrules|envrc|mcp\.json)|opencode\.jsonc?)"
)
_MANIFEST = (
    r"package\.json|pnpm-workspace\.yaml|pyproject\.toml|setup\.(py|cfg)|requirements.*\.(txt|in)"
    r"|Pipfile|Cargo\.toml|go\.(mod|sum|work)|pom\.xml|(build|settings)\.gradle(\.kts)?|Gemfile"
    r"|composer\.json|.*\.lockb?|.*-lock\.(json|yaml)"
)
_HARNESS = (
    r"conftest\.py|\.?pytest\.(ini|toml)|tox\.(ini|toml)|noxfile\.py|\.coveragerc|nextest\.toml"
    r"|(jest|vitest|karma|playwright|ava)\.(config|conf|setup|workspace)\..+|setupTests\.\w+"
    r"|\.mocharc.*|CTest(Config|Custom)\.cmake|junit-platform\.properties|testng\.xml"
    r"|phpunit\.xml.*|\.rspec|run[-_]?tests?(\.\w+)?"
)
_TEST = (
    rf"tests?\.(py|rs|sh|c|cc|cpp|{_SCRIPT})|test_.+\.(py|rb|sh|c|cc|cpp|lua)"
    rf"|.+_tests?\.(py|go|rs|rb|sh|c|cc|cpp|exs|dart)|.+_(unittest\.cc|spec\.rb)"
    rf"|.+\.(test|spec|test-d|bench)\.{_SCRIPT}|.+\.(snap|bats)"
)
_TEST_FOLDERS = {"test", "tests", "Tests", "testdata", "__tests__", "__snapshots__", "__mocks__"}


class Roles:
    """Tells the role of a path in a repository. `tests` are globs for more files that are tests.

    A glob matches at any depth, so that it can be written from the root or from a subfolder. This
    raises `ValueError` if one is malformed.
    """

    def __init__(self, tests: Iterable[str] = ()) -> None:
        self._globs = [Glob(f"**/{text.removeprefix('./').strip('/')}") for text in tests]

    def of(self, path: str) -> Role | None:
        *folders, name = path.split("/")
        depth = _depth_in_tests(folders, name)
        if any(glob.matches(f"{path}/", path) for glob in self._globs):
            return "test"
        # Deeper down among the tests, a manifest or a workflow belongs to a sample project.
        if depth is None and re.fullmatch(_AUTOMATION, path):
            return "automation"
        if not depth and re.fullmatch(_MANIFEST, name):
            return "dependencies"
        if re.fullmatch(_HARNESS, name):
            return "harness"
        return "test" if depth is not None or re.fullmatch(_TEST, name) else None

    def is_test_or_harness(self, path: str) -> bool:
        return self.of(path) in ("test", "harness")


def _depth_in_tests(folders: list[str], name: str) -> int | None:
    """How many folders lie between a file and the folder of tests that it is in, if any."""
    for place, folder in enumerate(folders):
        if folders[place : place + 2] == ["src", "main"]:
            return None
        # `django/test/client.py` is a part of a product, which helps its users to test.
        is_library = folder == "test" and place > 0 and name.endswith((".py", ".go"))
        if folder in _TEST_FOLDERS and not is_library:
            return len(folders) - place - 1
    return None
