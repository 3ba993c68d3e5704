"""Which commands `init` finds for a project's files, and which agents on a PATH."""

import json

import pytest

from agenthost.jobs.project.detection import detect
from agenthost.profiles.installed import InstalledAgent, installed_agents

PYTEST = {"pyproject.toml": "[project]\nname = 'a'\n[tool.pytest.ini_options]"}
TOX = {"tox.ini": "[testenv]\ncommands = pytest"}
EXTRA = {"pyproject.toml": '[project.optional-dependencies]\ndocs = ["a"]\ntest = ["pytest"]'}
POETRY = "[tool.poetry.group.dev.dependencies]\npytest = '8'\n[tool.poetry.group.docs]"
CMAKE = 'enable_testing()\noption(A "a" OFF)\noption(B "b" On)\noption(C "c")'
CTEST = "cmake --build {0} && ctest --test-dir {0}"
NPM = "npm install --no-audit"
WORKSPACE = {"package.json": '{"private": true}', "pnpm-workspace.yaml": "packages: [p/*]"}
WORKSPACE["p/a/package.json"] = '{"scripts": {"test": "a", "test:unit": "b"}}'
SCRIPTS = {"test": "jest", "build": "tsc", "prepare": "npm run build"}
PREPARED = {"package.json": json.dumps({"main": "dist/a.js", "scripts": SCRIPTS})}
ACTIVATED = {"$VIRTUAL_ENV": ""}


def package(test="jest", build=None, **keys):
    scripts = {name: line for name, line in {"test": test, "build": build}.items() if line}
    return {"package.json": json.dumps({"scripts": scripts, **keys})}


def lock(**keys):
    return {"package-lock.json": json.dumps({"packages": {"node_modules/a": keys}})}


def found_in(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return detect(folder, {"VIRTUAL_ENV": "/venv"} if ACTIVATED.keys() <= files.keys() else {})


@pytest.mark.parametrize(
    ("files", "setup", "verify"),
    [
        (PYTEST | TOX | ACTIVATED | {"uv.lock": ""}, "uv sync", "uv run pytest"),
        (EXTRA | {"uv.lock": ""}, "uv sync --extra test", "uv run --extra test pytest"),
        (
            {"uv.lock": "", "pyproject.toml": '[dependency-groups]\nqa = ["pytest"]'},
            "uv sync --group qa",
            "uv run --group qa pytest",
        ),
        (
            {"uv.lock": "", "pyproject.toml": '[dependency-groups]\n"a; id" = ["pytest"]'},
            "uv sync",
            "uv run pytest",
        ),
        ({"pyproject.toml": POETRY}, "poetry install --only main,dev", "poetry run pytest"),
        (PYTEST | {"poetry.lock": ""}, "poetry install", "poetry run pytest"),
        (PYTEST | TOX | ACTIVATED, "pip install -e . pytest", "pytest"),
        (EXTRA | ACTIVATED, "pip install -e '.[test]'", "pytest"),
        (
            ACTIVATED | {"requirements $(id).txt": "pytest"},
            "pip install -r 'requirements $(id).txt' pytest",
            "pytest",
        ),
        (PYTEST | TOX, "tox -e py --notest", "tox -e py"),
        (PYTEST | {"tox.ini": "[flake8]"}, None, "pytest"),
        ({"tests/test_a.py": "def test(): ..."}, None, "pytest"),
        (PYTEST | {".venv/pyvenv.cfg": ""}, None, ".venv/bin/python -m pytest"),
        ({"test_a.py": "import unittest"}, None, "python3 -m unittest"),
        ({"tests/test_a.py": "import unittest"}, None, "python3 -m unittest discover -s tests"),
        (package(), NPM, "npm test"),
        (package(build="tsc", main="lib/index.js"), NPM, "npm run build && npm test"),
        (package("npm run build && jest", "tsc", main="lib/index.js"), NPM, "npm test"),
        (PREPARED | lock(), f"{NPM} --ignore-scripts", "npm run build && npm test"),
        (PREPARED | lock(hasInstallScript=True), NPM, "npm run build && npm test"),
        (package("npm run test:jest && npm run lint"), NPM, "npm run test:jest"),
        (package(build="next build"), NPM, "npm test"),
        (package(None, workspaces=["*"]), NPM, "npm test --workspaces --if-present"),
        (package(None) | {"pnpm-workspace.yaml": "packages: [a]"}, "pnpm install", "pnpm -r test"),
        (WORKSPACE, "pnpm install", "pnpm -r test:unit"),
        (
            WORKSPACE | {"p/b/package.json": package()["package.json"]},
            "pnpm install",
            "pnpm -r test",
        ),
        (package(packageManager="pnpm@10"), "pnpm install", "pnpm test"),
        (package() | {"yarn.lock": ""}, "yarn install", "yarn test"),
        ({"Cargo.toml": "[package]"}, "cargo fetch", "cargo test"),
        ({"Cargo.toml": '[workspace]\nmembers = ["a"]'}, "cargo fetch", "cargo test --workspace"),
        ({"go.mod": "", "Makefile": "test:"}, "go mod download", "go test ./..."),
        ({"pom.xml": ""}, "mvn dependency:resolve", "mvn test"),
        ({"pom.xml": "", "mvnw": ""}, "./mvnw dependency:resolve", "./mvnw test"),
        ({"build.gradle.kts": "", "gradlew": ""}, "./gradlew testClasses", "./gradlew test"),
        ({"CMakeLists.txt": CMAKE}, None, f"cmake -B build && {CTEST.format('build')}"),
        (
            {"CMakeLists.txt": CMAKE, "out/CMakeCache.txt": "A:BOOL=ON\nB:BOOL=ON\nC:BOOL=OFF"},
            None,
            f"cmake -B out -DA=ON && {CTEST.format('out')}",
        ),
        (
            {"CMakeLists.txt": "include(CTest)\ninclude(FetchContent)"},
            "cmake -B build",
            CTEST.format("build"),
        ),
        ({"Makefile": "all:\ncheck: all"}, None, "make check"),
    ],
)
def test_the_commands_of_a_project(tmp_path, files, setup, verify):
    first = found_in(tmp_path, files)[0]
    assert (first.setup, first.verify) == (setup, verify)


@pytest.mark.parametrize(
    "files",
    [
        ACTIVATED,
        {"uv.lock": "", "pyproject.toml": "not TOML"},
        package('echo "Error: no test specified" && exit 1'),
        {"package.json": "[1"},
        {"package.json": '{"scripts": 3}'},
        {"CMakeLists.txt": "project(a)", "Makefile": "test := 1"},
        {"package.json/a": ""},
    ],
)
def test_a_project_with_no_tests_has_no_commands(tmp_path, files):
    assert found_in(tmp_path, files) == []


def test_each_language_is_found_once(tmp_path):
    found = found_in(tmp_path, package() | PYTEST | TOX | {"uv.lock": ""})
    assert [each.toolchain for each in found] == ["uv", "npm"]


def test_an_installed_agent_is_found_with_its_command_or_its_adapter(tmp_path):
    for name in ("claude", "opencode"):
        (tmp_path / name).touch(0o755)
    assert list(installed_agents(str(tmp_path))) == [
        InstalledAgent("claude", catalog_id="claude-acp"),
        InstalledAgent("opencode", ["opencode", "acp"]),
    ]


@pytest.mark.parametrize(
    ("active", "ours", "installed", "is_the_projects"),
    [
        ("elsewhere", "clone/.venv", "clone", True),
        ("clone/.venv", "clone/.venv", "clone", False),
        ("shared", "shared", "project", True),
        ("project/env", "project/env", "clone", True),
    ],
)
def test_contenoxs_own_environment_is_not_taken_for_the_projects(
    tmp_path, monkeypatch, active, ours, installed, is_the_projects
):
    origin = f"{active}/lib/python3/site-packages/a.dist-info/direct_url.json"
    url = json.dumps({"url": (tmp_path / installed).as_uri()})
    found_in(tmp_path, {"project/pytest.ini": "", origin: url})
    monkeypatch.setattr("sys.prefix", str(tmp_path / ours))
    [found] = detect(tmp_path / "project", {"VIRTUAL_ENV": str(tmp_path / active)})
    assert found.setup == ("pip install pytest" if is_the_projects else None)
