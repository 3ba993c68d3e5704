"""The projects: where each comes from, how its developers work on it, and the bug that it gets."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Registry = Literal["PyPI", "npm", "crates.io", "Go", "Maven Central", "Debian"]


@dataclass(frozen=True)
class Source:
    """A published archive of source code, and the folder of the project that it unpacks to."""

    registry: Registry
    name: str
    version: str
    folder: str = "."


@dataclass(frozen=True)
class Bug:
    """In `file`, the text `right` is replaced by `wrong`. That makes `failing_test` fail."""

    file: str
    right: str
    wrong: str
    failing_test: str

    @property
    def fix(self) -> str:
        """A shell line that puts the right text back, when run at the top of the project."""
        pattern = "".join(f"\\{c}" if c in "\\/.*[^$" else c for c in self.wrong)
        replacement = "".join(f"\\{c}" if c in "\\/&" else c for c in self.right)
        return shlex.join(["sed", "-i", f"s/{pattern}/{replacement}/", self.file])


@dataclass(frozen=True, kw_only=True)
class Project:
    """A project and its shell lines, which all run at its top."""

    name: str
    """The kind of project, such as `cargo`."""
    sources: Sequence[Source]
    set_up: str
    """What a developer runs in a fresh clone. It suits `--setup`."""
    test: str
    """What a developer runs to test it. It suits `--verify`."""
    bug: Bug
    ignored: Sequence[str]
    """Added to `.gitignore`, which many archives leave out."""
    added_files: Mapping[str, str] = field(default_factory=dict)
    lock: str = ""
    """Writes the lock file or a setting that the archive lacks, once, before the first commit."""
    wheels: Sequence[str] = ()
    """Arguments that name all that pip installs, which is downloaded beforehand."""
    activated: bool = False
    """Whether the developer makes a `.venv` and activates it, before the set-up."""


_PYTHON_LITTER = ("__pycache__/", ".pytest_cache/")
_TABLE = (
    Project(
        name="uv",
        sources=[Source("PyPI", "itsdangerous", "2.2.0")],
        lock="uv add --dev --requirements requirements/tests.txt",
        set_up="uv sync",
        test="uv run pytest",
        ignored=[".venv/", *_PYTHON_LITTER],
        bug=Bug(
            "src/itsdangerous/encoding.py", '.lstrip(b"\\x00")', '.lstrip(b"?")', "test_int_bytes"
        ),
    ),
    Project(
        name="venv",
        sources=[Source("PyPI", "pluggy", "1.6.0")],
        activated=True,
        wheels=["pytest==8.4.2", "setuptools==80.9.0", "setuptools-scm==8.3.1"],
        set_up="pip install -e . pytest",
        test="pytest",
        ignored=[".venv/", *_PYTHON_LITTER],
        bug=Bug(
            "src/pluggy/_callers.py", "reversed(teardowns)", "list(teardowns)", "test_hookwrapper"
        ),
    ),
    Project(
        name="poetry",
        sources=[Source("PyPI", "aiohappyeyeballs", "2.6.1")],
        lock="poetry lock",
        set_up="poetry install --only main,dev",
        test="poetry run pytest",
        ignored=[".coverage", *_PYTHON_LITTER],
        bug=Bug(
            "src/aiohappyeyeballs/utils.py",
            "addr_len >= 4",
            "addr_len >= 5",
            "test_addr_to_addr_infos",
        ),
    ),
    Project(
        name="tox",
        sources=[Source("PyPI", "blinker", "1.9.0")],
        wheels=["--requirement=requirements/tests.txt", "flit-core==3.12.0"],
        set_up="tox -e py --notest",
        test="tox -e py",
        ignored=[".tox/", *_PYTHON_LITTER],
        bug=Bug("src/blinker/base.py", "is_muted = True", "is_muted = None", "test_mute_signal"),
    ),
    Project(
        name="npm",
        sources=[Source("Debian", "node-css-what", "6.1.0-5")],
        # Most of each build's time would go to checking the dependencies' own type declarations.
        lock="""sed -i 's/"resolveJsonModule": true/&, "skipLibCheck": true/' tsconfig.json""",
        set_up="npm ci --ignore-scripts",
        test="npm run build && npm run test:jest",
        ignored=["node_modules/", "lib/"],
        bug=Bug("src/stringify.ts", '" + "', '" +~ "', "Collected Selectors"),
    ),
    # No registry publishes a whole workspace, so this one joins a package and its dependency. The
    # bug is in the dependency, and the tests reach it through the workspace's link.
    Project(
        name="pnpm",
        sources=[
            Source("npm", "@fastify/proxy-addr", "5.1.0", "packages/proxy-addr"),
            Source("npm", "@fastify/forwarded", "3.0.1", "packages/forwarded"),
        ],
        added_files={
            "package.json": '{"name": "workspace", "private": true}\n',
            "pnpm-workspace.yaml": (
                "packages: [packages/*]\n"
                "linkWorkspacePackages: true\n"
                "preferWorkspacePackages: true\n"
            ),
        },
        lock="pnpm install --lockfile-only",
        set_up="pnpm install",
        test="pnpm -r test:unit",
        ignored=["node_modules/", "coverage/"],
        bug=Bug(
            "packages/forwarded/index.js",
            "i >= 0",
            "i > 0",
            "with x-forwarded-for header should include x-forwarded-for in correct order",
        ),
    ),
    Project(
        name="cargo",
        sources=[Source("crates.io", "walkdir", "2.5.0")],
        lock=(
            "sed -i /Cargo.lock/d .gitignore && cargo update same-file --precise 1.0.6"
            " && cargo update doc-comment --precise 0.3.4"
        ),
        set_up="cargo fetch",
        test="cargo test",
        ignored=["target/"],
        bug=Bug(
            "src/lib.rs",
            "self.depth < self.opts",
            "self.depth <= self.opts",
            "min_depth_1",
        ),
    ),
    Project(
        name="go",
        sources=[Source("Go", "github.com/hashicorp/go-multierror", "v1.1.1")],
        set_up="go mod download",
        test="go test ./...",
        ignored=[],
        bug=Bug("format.go", "len(es) == 1", "len(es) == 0", "TestListFormatFuncSingle"),
    ),
    Project(
        name="maven",
        sources=[Source("Maven Central", "org.codehaus.plexus:plexus-interpolation", "1.27")],
        set_up="mvn dependency:resolve",
        test="mvn test",
        ignored=["target/"],
        bug=Bug(
            "src/main/java/org/codehaus/plexus/interpolation/util/StringUtils.java",
            "toTitleCase",
            "toLowerCase",
            "testCapitalizeFirstLetter",
        ),
    ),
    Project(
        name="cmake",
        sources=[Source("Debian", "cjson", "1.7.15-1+deb12u4")],
        set_up="cmake -B build -DENABLE_CJSON_UTILS=ON",
        test="cmake --build build && ctest --test-dir build",
        ignored=["build/"],
        bug=Bug("cJSON_Utils.c", "destination[1] = '1'", "destination[1] = '2'", "old_utils_tests"),
    ),
)
PROJECTS = {project.name: project for project in _TABLE}
