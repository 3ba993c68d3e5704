"""Downloads the projects, for `.ci/install-projects`: `python -m ... CUTOFF [NAME...]`.

Each gets a home folder, which holds its repository and the caches that its tools filled while it
was set up and tested once. Dependencies that a project does not pin are resolved as of CUTOFF.
"""

import json
import os
import shutil
import sys
import tempfile
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

from agentregistry.toolkit import remove_tree

from ..repositories import git, make_repository
from ..shell import Shell
from .checkout import DEADLINE_SECONDS, Checkout, downloads
from .table import PROJECTS, Project, Registry, Source

# What a tool needs to reach its registry from behind a company's proxy.
NETWORK_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "PIP_CERT"),
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
)
# Debian keeps the system's certificates here for Java. conda-forge's JDK knows only its own.
JAVA_CERTIFICATES = Path("/etc/ssl/certs/java/cacerts")
# Java takes the home folder from the password file, not from the variable. Its optimizing compiler
# costs a short build more time than it saves.
MAVENRC = 'MAVEN_OPTS="-Duser.home=$HOME -XX:TieredStopAtLevel=1 $MAVEN_OPTS"\n'
# Each script fetches $name at $version, and leaves its files in the only folder below `out`.
FETCH: dict[Registry, str] = {
    "PyPI": """
        pip download --no-deps --no-binary "$name" "$name==$version"
        tar -xf *.tar.gz -C out""",
    "npm": 'tar -xf "$(npm pack --silent "$name@$version")" -C out',
    "crates.io": """
        cargo info "$name@$version"
        tar -xf ~/.cargo/registry/cache/*/"$name-$version.crate" -C out""",
    "Go": """
        go mod download -modcacherw "$name@$version"
        cp -r --no-preserve=mode "$(go env GOMODCACHE)/$name@$version" out""",
    "Maven Central": """
        mvn -Dmaven.repo.local=repository -DoutputDirectory=. \\
            -Dartifact="$name:$version:zip:source-release" \\
            org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy
        unzip -q *.zip -d out""",
    # Few machines list Debian's source packages, so ask the configured mirror for them here.
    "Debian": """
        apt-get indextargets --format 'deb-src $(REPO_URI) $(CODENAME) main' \\
            'Origin: Debian' 'Codename: bookworm' | sort -u > sources.list
        mkdir -p lists/partial
        set -- -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=- \\
            -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD"
        apt-get "$@" update
        apt-get "$@" source --download-only "$name=$version"
        tar -xf *.orig.tar.?z -C out""",
}


def online(folder: Path, env: dict[str, str]) -> Shell:
    """A shell that can reach the registries."""
    env = env | {name: os.environ[name] for name in NETWORK_VARIABLES if name in os.environ}
    if JAVA_CERTIFICATES.exists():
        env["MAVEN_OPTS"] = f"-Djavax.net.ssl.trustStore={JAVA_CERTIFICATES}"
    return Shell(folder, env, deadline_seconds=DEADLINE_SECONDS)


def fetch(source: Source, checkout: Checkout) -> None:
    """Unpack a source into the project. This leaves nothing in the developer's caches."""
    with tempfile.TemporaryDirectory() as scratch:
        (out := Path(scratch, "out")).mkdir()
        env = checkout.env | {"HOME": scratch, "name": source.name, "version": source.version}
        online(Path(scratch), env).run(["sh", "-ec", FETCH[source.registry]])
        [unpacked] = out.iterdir()
        shutil.copytree(unpacked, checkout.workspace / source.folder, dirs_exist_ok=True)


def as_of(cutoff: str) -> dict[str, str]:
    """The variables that keep resolvers from the releases after `cutoff`."""
    age = datetime.now(UTC) - datetime.fromisoformat(cutoff)
    return {
        "npm_config_before": cutoff,
        "npm_config_minimum_release_age": str(int(age.total_seconds() // 60)),  # For pnpm.
        "POETRY_SOLVER_MIN_RELEASE_AGE": str(age.days),
    }


def download_wheels(checkout: Checkout, shell: Shell, cutoff: str) -> None:
    """Download what pip will install into `~/wheels`, and thereby into pip's own cache."""
    wanted = "\n".join(checkout.project.wheels)
    resolve = ["uv", "pip", "compile", "--no-cache", "--exclude-newer", cutoff, "-"]
    pinned = shell.run(resolve, input=wanted).stdout
    download = ["pip", "download", "--no-deps", "--dest", str(checkout.home / "wheels")]
    shell.run([*download, "--requirement=/dev/stdin"], input=pinned)


def commit_with_bug(project: Project, workspace: Path) -> None:
    make_repository(workspace, {})
    git(workspace, "tag", project.sources[0].version)  # setuptools-scm reads the version from it.
    bug = project.bug
    text = (workspace / bug.file).read_bytes().decode()
    assert text.count(bug.right) == 1 and bug.wrong not in text, f"{bug} is ambiguous"
    (workspace / bug.file).write_bytes(text.replace(bug.right, bug.wrong).encode())
    git(workspace, "commit", "--quiet", "--all", "--message=Add a bug")


def prepare(checkout: Checkout, cutoff: str) -> None:
    project, workspace = checkout.project, checkout.workspace
    for source in project.sources:
        fetch(source, checkout)
    for name, text in project.added_files.items():
        (workspace / name).write_text(text)
    with (workspace / ".gitignore").open("a") as file:
        file.writelines(f"\n{pattern}" for pattern in project.ignored)
    (checkout.home / ".mavenrc").write_text(MAVENRC)
    (checkout.home / ".config/uv").mkdir(parents=True)
    (checkout.home / ".config/uv/uv.toml").write_text(f"exclude-newer = {json.dumps(cutoff)}\n")

    shell = online(workspace, checkout.env | as_of(cutoff) | {"GOFLAGS": "-modcacherw"})
    shell.run(["sh", "-c", project.lock])
    commit_with_bug(project, workspace)
    if project.wheels:
        download_wheels(checkout, shell, cutoff)
        shell.env = checkout.env | checkout.pip_offline
    checkout.install_and_test(shell)
    assert (changed := git(workspace, "status", "--short")) == "", changed
    git(workspace, "clean", "-dfxq")
    remove_tree(checkout.home / ".cache/pypoetry/virtualenvs")


def download(project: Project, cutoff: str) -> None:
    home = downloads() / "homes" / project.name
    stamp = home.with_suffix(".installed")
    recipe = sha256(f"{project} {cutoff} {Path(__file__).read_text()}".encode()).hexdigest()
    if stamp.exists() and stamp.read_text() == recipe:
        return
    print(f"Downloading the {project.name} project", flush=True)
    stamp.unlink(missing_ok=True)
    remove_tree(home)
    # Inside this repository, tools would find its pyproject.toml in the folders above the project.
    with tempfile.TemporaryDirectory() as scratch:
        checkout = Checkout(project, Path(scratch, "home"))
        prepare(checkout, cutoff)
        home.parent.mkdir(exist_ok=True)
        shutil.move(checkout.home, home)
    stamp.write_text(recipe)


if __name__ == "__main__":
    for name in sys.argv[2:] or PROJECTS:
        download(PROJECTS[name], sys.argv[1])
