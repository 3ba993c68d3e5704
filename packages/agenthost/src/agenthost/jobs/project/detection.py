"""Finds a project's set-up and test commands, from the files at its root. It starts no process."""

import json
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from agenthost.toml_text import parse_toml

_MOST_BYTES = 8 * 1024**2
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_PYTHON_TESTS = ("test_*.py", "test*/test_*.py", "test*/*/test_*.py", "*/tests/test_*.py")
# A name from a manifest becomes part of a shell line that `init` approves.
_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_CMAKE_TRUE = ("ON", "TRUE", "YES", "Y", "1")


@dataclass(frozen=True)
class Commands:
    """How one toolchain installs and tests a project."""

    toolchain: str
    setup: str | None
    verify: str


@dataclass(frozen=True)
class _Project:
    """The files at a project's root, and the user's variables. Any file may be malformed."""

    root: Path
    env: Mapping[str, str]

    def has(self, *patterns: str) -> bool:
        return any(any(self.root.glob(pattern)) for pattern in patterns)

    def text(self, *names: str) -> str:
        """The content of those of the files that can be read."""
        texts = []
        for path in (self.root / name for name in names):
            with suppress(OSError):
                if path.is_file():
                    with path.open(encoding="utf-8-sig", errors="replace") as file:
                        texts.append(file.read(_MOST_BYTES))
        return "\n".join(texts)

    def table(self, name: str, *keys: str) -> dict[str, Any]:
        """A table within a TOML or JSON file. It is empty if it is missing or malformed."""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            text = self.text(name)
            is_json = name.endswith(".json")
            found = json.loads(text) if is_json else parse_toml(text.encode(), _MOST_BYTES)
            for key in keys:
                found = found[key]
            return found if isinstance(found, dict) else {}
        return {}

    def with_pytest(self, *keys: str) -> list[str]:
        """The names of the extras or groups, in that table of pyproject.toml, that have pytest."""
        groups = self.table("pyproject.toml", *keys)
        names = [n for n in groups if _PLAIN_NAME.fullmatch(n) and "pytest" in str(groups[n])]
        return sorted(names, key=lambda name: "test" not in name)

    def wrapped(self, wrapper: str, program: str) -> str:
        return f"./{wrapper}" if self.has(wrapper) else program


def detect(root: Path, env: Mapping[str, str]) -> list[Commands]:
    """Return the commands of each language that the project has tests in, the likeliest first."""
    project = _Project(root, env)
    found: list[Commands] = []
    for toolchains in _LANGUAGES:
        fitting = filter(None, (commands_of(project) for commands_of in toolchains))
        found += islice(fitting, 1)
    return found


def _python_runner(project: _Project) -> str | None:
    settings = project.text(*_PYTHON_MANIFESTS, "tox.ini", *_requirements(project))
    if "pytest" in settings or project.has("pytest.ini", "conftest.py", "test*/conftest.py"):
        return "pytest"
    tests = [path for pattern in _PYTHON_TESTS for path in sorted(project.root.glob(pattern))]
    if not tests:
        return None
    if "unittest" not in project.text(str(tests[0])):
        return "pytest"
    # unittest looks only into packages, unless it is told where to start.
    folder = tests[0].parent.relative_to(project.root)
    is_found = folder == Path() or project.has(f"{folder.parts[0]}/__init__.py")
    return "python3 -m unittest" + ("" if is_found else f" discover -s {shlex.quote(str(folder))}")


def _requirements(project: _Project) -> list[str]:
    patterns = ("*requirements*.txt", "requirements/test*.txt")
    found = (str(p.relative_to(project.root)) for each in patterns for p in project.root.glob(each))
    return sorted(name for name in found if "doc" not in name)


def _uv(project: _Project) -> Commands | None:
    if not (project.has("uv.lock") and (runner := _python_runner(project))):
        return None
    groups = project.with_pytest("dependency-groups")
    extras = project.with_pytest("project", "optional-dependencies")
    wanted = [*(f" --group {name}" for name in groups), *(f" --extra {name}" for name in extras)]
    option = "" if "dev" in groups or not wanted else wanted[0]
    return Commands("uv", f"uv sync{option}", f"uv run{option} {runner}")


def _poetry(project: _Project) -> Commands | None:
    is_poetry = project.has("poetry.lock") or project.table("pyproject.toml", "tool", "poetry")
    if not (is_poetry and (runner := _python_runner(project))):
        return None
    groups = project.with_pytest("tool", "poetry", "group")
    option = f" --only main,{','.join(groups)}" if groups else ""
    return Commands("Poetry", f"poetry install{option}", f"poetry run {runner}")


def _has_active_environment(project: _Project) -> bool:
    """Whether a virtual environment is active, and not merely so that Contenox is on PATH.

    The one that we run from is the project's only if it lies in the project, or has it installed.
    """
    if not (name := project.env.get("VIRTUAL_ENV")):
        return False
    active, root = Path(name).resolve(), project.root.resolve()
    if active != Path(sys.prefix).resolve() or active.is_relative_to(root):
        return True
    origins = active.glob("lib/*/site-packages/*.dist-info/direct_url.json")
    return any(project.table(str(file)).get("url") == root.as_uri() for file in origins)


def _venv(project: _Project) -> Commands | None:
    if not (_has_active_environment(project) and (runner := _python_runner(project))):
        return None
    extras = project.with_pytest("project", "optional-dependencies")
    words = [word for name in _requirements(project) for word in ("-r", name)]
    if project.has("setup.py") or project.table("pyproject.toml", "project"):
        words = ["-e", f".[{extras[0]}]" if extras else ".", *words]
    words += ["pytest"] * (runner == "pytest" and not extras)
    setup = shlex.join(["pip", "install", *words]) if words else None
    return Commands("an activated virtual environment", setup, runner)


def _tox(project: _Project) -> Commands | None:
    has_table = project.table("pyproject.toml", "tool", "tox")
    if has_table or project.has("tox.toml") or "[testenv" in project.text("tox.ini"):
        return Commands("tox", "tox -e py --notest", "tox -e py")
    return None


def _plain_python(project: _Project) -> Commands | None:
    if not (runner := _python_runner(project)):
        return None
    name = "pytest" if runner == "pytest" else "unittest"
    if project.has(".venv/pyvenv.cfg"):
        runner = f".venv/bin/python -m {runner.removeprefix('python3 -m ')}"
    return Commands(name, None, runner)


def _cargo(project: _Project) -> Commands | None:
    if not project.has("Cargo.toml"):
        return None
    has_members = project.table("Cargo.toml", "workspace").get("members")
    return Commands("Cargo", "cargo fetch", "cargo test" + " --workspace" * bool(has_members))


def _go(project: _Project) -> Commands | None:
    return Commands("Go", "go mod download", "go test ./...") if project.has("go.mod") else None


def _maven(project: _Project) -> Commands | None:
    if not project.has("pom.xml"):
        return None
    maven = project.wrapped("mvnw", "mvn")
    return Commands("Maven", f"{maven} dependency:resolve", f"{maven} test")


def _gradle(project: _Project) -> Commands | None:
    if not project.has("build.gradle*", "settings.gradle*"):
        return None
    gradle = project.wrapped("gradlew", "gradle")
    return Commands("Gradle", f"{gradle} testClasses", f"{gradle} test")


def _script_of_members(project: _Project) -> str:
    """Prefer `test:unit` if each package with tests has it. `test` then adds linters to it."""
    manifests = (p for p in project.root.glob("*/*/package.json") if p.parts[-3] != "node_modules")
    members = [project.table(str(manifest), "scripts") for manifest in manifests]
    tested = [scripts for scripts in members if scripts.keys() & {"test", "test:unit"}]
    return "test:unit" if tested and all("test:unit" in scripts for scripts in tested) else "test"


def _needs_no_scripts(project: _Project) -> bool:
    """Whether npm's lock file says that no required package runs a script to install itself."""
    locked = project.table("package-lock.json", "packages").values()
    return bool(locked) and not any(
        isinstance(each, dict) and each.get("hasInstallScript") and not each.get("optional")
        for each in locked
    )


def _package_manager(project: _Project) -> tuple[str, str, str | None]:
    """Return the tool, its set-up line, and in a workspace the line that tests each package."""
    package = project.table("package.json")
    declared = str(package.get("packageManager", "")).partition("@")[0]
    if declared == "pnpm" or project.has("pnpm-lock.yaml", "pnpm-workspace.yaml"):
        is_workspace = "packages" in project.text("pnpm-workspace.yaml")
        in_each = f"pnpm -r {_script_of_members(project)}"
        return "pnpm", "pnpm install", in_each if is_workspace else None
    is_workspace = "workspaces" in package
    if declared == "yarn" or project.has("yarn.lock"):
        is_modern = project.has(".yarnrc.yml")
        in_each = (
            "yarn workspaces foreach --all run test" if is_modern else "yarn workspaces run test"
        )
        return "yarn", "yarn install", in_each if is_workspace else None
    # `npm ci` would start afresh on every tree that is checked.
    in_each = "npm test --workspaces --if-present"
    return "npm", "npm install --no-audit", in_each if is_workspace else None


def _node(project: _Project) -> Commands | None:
    if not (package := project.table("package.json")):
        return None
    tool, setup, in_each = _package_manager(project)
    scripts = project.table("package.json", "scripts")
    test = str(scripts.get("test", ""))
    if not test or "no test specified" in test:  # What `npm init` writes.
        return Commands(tool, setup, in_each) if in_each else None
    # A linter's old complaint would fail every job, so leave one out that is only tacked on.
    unlinted = re.fullmatch(r"\w+ run (test:[\w-]+) && \w+ run lint", test, re.ASCII)
    line = f"{tool} run {unlinted[1]}" if unlinted else f"{tool} test"
    # Tests that import the package by its name get what was built, which a patch makes stale.
    entries = str([package.get(key) for key in ("main", "module", "exports", "bin")])
    is_built = "build" in scripts and re.search(r"\b(dist|lib|build|out)/", entries)
    if is_built and "build" not in f"{test} {scripts.get('pretest', '')}":
        line = f"{tool} run build && {line}"
        if tool == "npm" and "prepare" in scripts and _needs_no_scripts(project):
            setup += " --ignore-scripts"  # Or each tree would be built twice.
    return Commands(tool, setup, line)


def _cmake(project: _Project) -> Commands | None:
    lists = project.text("CMakeLists.txt")
    if not re.search(r"(?i)enable_testing|include\s*\(\s*CTest", lists):
        return None
    built = sorted(cache.parent.name for cache in project.root.glob("*/CMakeCache.txt"))
    folder = next(filter(_PLAIN_NAME.fullmatch, built), "build")
    # An option that the developer has switched on may be what builds some of the tests.
    chosen = dict(re.findall(r"(?m)^(\w+):BOOL=(\w+)", project.text(f"{folder}/CMakeCache.txt")))
    configure = f"cmake -B {folder}"
    for name, default in re.findall(r'(?i)\boption\s*\(\s*(\w+)\s+"[^"]*"\s*(\w*)\s*\)', lists):
        is_on = chosen.get(name, default).upper() in _CMAKE_TRUE
        if is_on != (default.upper() in _CMAKE_TRUE):
            configure += f" -D{name}={'ON' if is_on else 'OFF'}"
    test = f"cmake --build {folder} && ctest --test-dir {folder}"
    if "FetchContent" in lists:
        return Commands("CMake", configure, test)
    # What a set-up has written is built afresh for each check, so do without one where possible.
    return Commands("CMake", None, f"{configure} && {test}")


def _make(project: _Project) -> Commands | None:
    target = re.search(r"(?m)^(test|check) *:(?!=)", project.text("Makefile"))
    return Commands("make", None, f"make {target[1]}") if target else None


# Within a language, the first toolchain that fits wins. Many projects keep a package.json or a
# makefile for their tooling alone, so those come late.
_LANGUAGES: tuple[tuple[Callable[[_Project], Commands | None], ...], ...] = (
    (_cargo,),
    (_go,),
    (_maven, _gradle),
    (_uv, _poetry, _venv, _tox, _plain_python),
    (_node,),
    (_cmake, _make),
)
