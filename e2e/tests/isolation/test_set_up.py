"""`--setup`, new dependencies and fetched agents, with real pip, uv and npm and a local index."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from contenox_e2e import peers
from contenox_e2e.box import as_the_agent, in_terminal
from contenox_e2e.marks import exhaustive, mainly
from contenox_e2e.package_index import PackageIndex
from contenox_e2e.repositories import contents, git, make_repository
from contenox_e2e.scripts import does

DONE = {"say": "Done."}
once = pytest.mark.parametrize("box", ["old bwrap, user"], indirect=True)
KINDS = {"isolated": ["--isolate"], "copy": ["--copy", "--allow=all"]}
PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "calc"
version = "1"
dependencies = []
"""
BUILD = "mkdir -p dist && cp src/* dist/"


@pytest.fixture
def index(box, use_peer):
    """The user's registry, as their settings name it."""
    use_peer(peers.TYPESCRIPT_AGENT)
    with PackageIndex(box.listen()) as index:
        [setuptools] = Path(os.environ["ACP_WHEELS"]).glob("setuptools-*.whl")
        index.add_wheel(setuptools)
        index.add_python("tiny", "ONE = 1\n")
        index.add_npm("tiny", "exports.one = 1\n")
        index.host = index.url.removeprefix("http://")
        pip = f"[global]\nindex-url = {index.url}/simple\ntrusted-host = 127.0.0.1\n"
        # npm would try a blocked registry again for over a minute.
        npm = f"registry={index.url}\naudit=false\nfetch-retries=0\n"
        box.plant({".config/pip/pip.conf": pip, ".npmrc": npm})
        box.env |= {"UV_DEFAULT_INDEX": f"{index.url}/simple", "UV_PYTHON_DOWNLOADS": "never"}
        yield index


@pytest.fixture
def python_project(box):
    files = {"pyproject.toml": PYPROJECT, "src/calc/__init__.py": "from calc.sums import *\n"}
    files |= {"src/calc/sums.py": "TWO = 3\n", ".gitignore": ".venv/\nbuild/\n*.egg-info/\n"}
    return make_repository(box.workspace, files | {"check.py": "import calc; assert calc.TWO == 2"})


@pytest.fixture
def node_project(box, index):
    manifest = {"name": "calc", "scripts": {"build": BUILD}, "dependencies": {"tiny": "1.0.0"}}
    files = {"package.json": json.dumps(manifest), ".gitignore": "node_modules/\ndist/\n"}
    files |= {
        "src/index.js": "module.exports = require('./sums')",
        "src/sums.js": "exports.two = 3",
    }
    files["check.js"] = "require('assert').equal(require('./dist').two, require('tiny').one * 2)"
    make_repository(box.workspace, files)
    box.run(["sh", "-ec", "npm install --package-lock-only; git add .; rm -r ~/.npm"])
    git(box.workspace, "commit", "--quiet", "--message=lock")
    return box.workspace


def changed(result):
    return [file["path"] for file in result["changes"]["files"]]


@once
@pytest.mark.parametrize("kind", mainly(KINDS, ["isolated"]))
def test_pip_install_builds_the_patched_code_from_what_was_downloaded(
    kind, box, index, python_project
):
    set_up = f"test -d .venv || {sys.executable} -m venv .venv; .venv/bin/pip install -q ."
    options = [*KINDS[kind], "--setup", set_up, "--verify", ".venv/bin/python check.py"]
    options.append("--verify-once")  # Each further run would make an environment, which is slow.
    before = contents(python_project)
    work = ".venv/bin/python -c 'import calc'; echo TWO = 2 > src/calc/sums.py; git add -A"
    assert changed(box.job([does(work), DONE], *options)) == ["src/calc/sums.py"]
    # The first build has the module that this patch deletes. With it, the check would pass.
    stale = "rm src/calc/sums.py; echo TWO = 2 >> src/calc/__init__.py"
    assert "calc.sums" in box.job([does(stale), DONE], *options, expect=7)["verify"]["output"]
    assert len(index.downloads) == 1 and contents(python_project) == before


@pytest.mark.parametrize("box", ["new bwrap, root"], indirect=True)
@pytest.mark.parametrize("kind", mainly(KINDS, ["copy"]))
def test_npm_ci_and_a_build_do_too(kind, box, index, node_project):
    options = [*KINDS[kind], "--setup", "npm ci && npm run build", "--verify", "node check.js"]
    box.run(["sh", "-c", BUILD])  # The user has a build too.
    work = "test -f dist/sums.js -a -d node_modules/tiny; echo exports.two = 2 > src/sums.js"
    result = box.job([does(work), DONE], *options)
    assert (changed(result), result["blocked_hosts"]) == (["src/sums.js"], [])
    assert "git ignores" not in result["stderr"]
    stale = "rm src/sums.js; echo '; module.exports.two = 2' >> src/index.js"
    assert "./sums" in box.job([does(stale), DONE], *options, expect=7)["verify"]["output"]
    assert index.downloads == ["tiny-1.0.0.tgz"] and not (node_project / "node_modules").exists()


@pytest.mark.parametrize("box", ["old bwrap, user, cannot mount"], indirect=True)
def test_it_works_without_overlays(box, index, node_project):
    options = ["--isolate", "--setup", "npm ci && npm run build", "--verify", "node check.js"]
    box.job([does("ls node_modules/tiny >&2; echo exports.two = 2 > src/sums.js"), DONE], *options)


@pytest.mark.parametrize("box", [exhaustive("old bwrap, user"), "new bwrap, root"], indirect=True)
def test_a_patch_that_adds_a_dependency_is_verified_and_an_impossible_one_is_not(
    box, index, python_project
):
    box.run(["sh", "-ec", "uv sync -q; git add uv.lock"])
    options = ["--isolate", "--verify", "uv run --locked check.py"]
    fix = "echo 'import tiny; TWO = tiny.ONE * 2' > src/calc/sums.py"
    result = box.job([does(f"uv add -q tiny; {fix}"), DONE], *options, "--allow-host", index.host)
    assert changed(result) == ["pyproject.toml", "src/calc/sums.py", "uv.lock"]
    box.job([does("echo TWO = 2 > src/calc/sums.py"), DONE], *options)
    wrong = "echo TWO = 2 > src/calc/sums.py; sed -i 's/= \\[\\]/= [\"missing\"]/' pyproject.toml"
    assert "--allow-host" in box.job([does(wrong), DONE], *options, expect=7)["stderr"]


@once
def test_a_check_that_lacks_what_the_agent_installed_names_setup(box, index, node_project):
    index.add_npm("extra", "exports.two = 2\n")
    work = [does("npm install extra >&2"), DONE]
    options = ["--isolate", "--allow-host", index.host, "--verify", "node -e 'require(\"extra\")'"]
    assert "--setup" in box.job(work, *options, expect=7)["stderr"]
    assert changed(box.job(work, *options, "--setup", "npm ci")) == [
        "package-lock.json",
        "package.json",
    ]


@once
def test_only_the_first_run_reaches_public_hosts_and_it_has_no_secrets(box, index):
    make_repository(box.workspace, {".gitignore": ".env\n", ".env": "SECRET\n"})
    box.env |= {"http_proxy": index.url, "ANTHROPIC_API_KEY": "SECRET", "NPM_TOKEN": "SECRET"}
    get = "curl -so /dev/null -w '%{http_code} ' http://"
    set_up = f"({get}public.test/tiny; {get}10.1.1.1/tiny; cat .env; env | grep SECRET) > log; true"
    options = ["--isolate", "--show=.env", "--pass-env=ANTHROPIC_*", "--setup", set_up]
    result = box.job(
        as_the_agent(f"cat log; {get}public.test/tiny"), *options, "--verify", "cat log"
    )
    assert result["text"].split() == ["200", "403", "403"]
    assert result["verify"]["output"].split()[:2] == ["403", "403"]


@once
@pytest.mark.parametrize("kind", KINDS)
def test_what_it_writes_is_no_part_of_the_patch_and_a_follow_up_keeps_it(kind, box):
    project = make_repository(box.workspace, {"a": "old\n", "lock": "1\n"})
    set_up = "echo 2 > lock; mkdir -p gen vendor; echo ran >> gen/log; echo $GIVEN > vendor/x"
    work = "cat lock gen/log vendor/x; echo mine > gen/source; git add -A"
    box.env["GIVEN"] = "given"
    options = [*KINDS[kind], "--setup", set_up, "--pass-env", "GIVEN"]
    first = box.job(in_terminal(work), *options, "--session=s")
    assert (first["text"].split(), changed(first)) == (["1", "ran", "given"], ["gen/source"])
    check = ["--allow=all", "--verify", "grep given vendor/x"]
    assert box.job(in_terminal(work), "--session=s", *check)["text"] == first["text"]
    box.job(in_terminal(work), *options)
    assert box.job(in_terminal(work), "--continue", *check)["text"] == first["text"]
    assert git(project, "status", "--short") == ""
    edited = box.job([does("echo mine >> gen/log; touch vendor/mine"), DONE], *options)
    assert changed(edited) == ["vendor/mine"] and "git ignores 'gen/log'" in edited["stderr"]


@once
@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_set_up_stops_the_job_or_fails_its_check(kind, box):
    make_repository(box.workspace, {"a": "old\n"})
    refused = box.job([DONE], *KINDS[kind], "--setup", "echo no luck; exit 3", expect=2)
    assert (
        "status 3" in refused["stderr"] and "no luck" in refused["stderr"] and not refused["text"]
    )
    options = [*KINDS[kind], "--setup", "grep old a", "--verify", "true"]
    result = box.job([does("echo new > a"), DONE], *options, expect=7)
    assert (result["verify"]["command"], changed(result)) == ("grep old a", ["a"])


@once
@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", exhaustive("CONDA_PREFIX")])
def test_a_copy_never_installs_into_the_users_python(variable, box, index, python_project):
    box.run([sys.executable, "-m", "venv", env := box.home / "env"])
    box.env |= {variable: str(env), "PATH": f"{env}/bin:{box.env['PATH']}"}
    before = contents(env)
    options = [*KINDS["copy"], "--setup", "pip install -qe .", "--verify", "python check.py"]
    options.append("--verify-once")
    box.job([does("echo TWO = 2 > src/calc/sums.py"), DONE], *options)
    assert {name for name in contents(env).keys() - before if "__pycache__" not in name} == set()


@once
@pytest.mark.parametrize(
    "options", [["--isolate"], ["--allow=all", "--allow-host=a.test"]], ids=str
)
@pytest.mark.parametrize("fetcher", ["npx", "uvx"])
def test_an_agents_package_is_fetched_before_it_starts(fetcher, options, box, index):
    make_repository(box.workspace, {"a": "old\n"})
    mockpeer, public = shutil.which("mockpeer"), "http://registry.test"
    index.add_npm("agent", f"#!/bin/sh\nexec {mockpeer}\n", url=public)
    index.add_python("agent", f"import os\ndef main(): os.execl({mockpeer!r}, 'm')", script="agent")
    box.plant({".npmrc": f"registry={public}\n"})
    box.env |= {"http_proxy": index.url, "UV_DEFAULT_INDEX": f"{public}/simple"}
    command = ["npx", "-y", "agent@1.0.0"] if fetcher == "npx" else ["uvx", "agent@1.0"]
    look = as_the_agent(f"curl -so /dev/null -w '%{{http_code}}' {public}/agent")
    for _ in range(2):
        assert box.job(look, *options, command=command)["text"].split() == ["403"]
    assert len(set(index.downloads)) == 1 and len(index.downloads) <= 2
    assert not (
        options == ["--isolate"] and [*box.home.glob(".npm/*"), *box.home.glob(".cache/uv")]
    )


@once
@pytest.mark.parametrize(
    "options", [["--isolate", "--pass-env=ANTHROPIC_*"], ["--allow-host=a.test"]], ids=str
)
def test_the_download_has_neither_the_project_nor_a_key(options, box):
    project = make_repository(box.workspace, {"a": "SECRET\n"})
    box.env["ANTHROPIC_API_KEY"] = "SECRET"
    look = f"echo looked $ANTHROPIC_API_KEY $(cat {project}/a 2>&-); exit 1"
    (npx := box.home.parent / "bin/npx").write_text(
        f'#!/bin/sh\ncase "$*" in *--call*) {look}; esac; exec mockpeer'
    )
    npx.chmod(0o755)
    stderr = box.job([DONE], *options, command=["npx", "agent@1"])["stderr"]
    assert "looked\n" in stderr


@once
def test_a_project_files_set_up_has_no_network_until_it_is_approved(box, index, node_project):
    file = node_project / "contenox.toml"
    file.write_text('setup = "npm ci && npm run build"\nverify = "node check.js"')
    box.declare([does("echo exports.two = 2 > src/sums.js"), DONE])
    assert "then give --trust" in box.contenox("do", "go", expect=2).stderr
    assert index.downloads == []
    assert ": verified" in box.contenox("do", "go", "--trust").stderr
    assert index.downloads == ["tiny-1.0.0.tgz"]


@once
def test_a_strangers_lines_work_in_isolation_and_nowhere_else(box):
    file = 'setup = "cp a built"\nverify = "grep new built"\nretries = 1'
    make_repository(box.workspace, {"a": "old", "contenox.toml": file, ".gitignore": "built"})
    box.declare([does("test -f tried && echo new > a; touch tried"), DONE])
    result = json.loads(box.contenox("do", "go", "--json").stdout)
    assert (result["verdict"], result["verify"]["attempts"]) == ("verified", 2)
    assert "only in isolation" in box.contenox("verify", "last", "--copy", expect=2).stderr


@once
def test_init_writes_only_lines_that_work(box):
    make_repository(box.workspace, {"a": ""})
    for lines in (["--verify=missing-program"], ["--verify=true", "--setup=false"]):
        assert "nothing was written" in box.contenox("init", *lines, expect=1).stderr
    box.contenox("init", "--verify=false", "--setup=touch b", "--allow-host=localhost:5432")
    assert git(box.workspace, "status", "--short") == "?? contenox.toml\n"
    assert 'allow-host = ["localhost:5432"]' in (box.workspace / "contenox.toml").read_text()
