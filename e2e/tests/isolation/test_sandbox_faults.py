"""Plain `--sandbox`: what must work in it, and what `--hide` and `--allow-host` add."""

import shutil
import sys

import pytest

from contenox_e2e.box import as_the_agent, in_terminal
from contenox_e2e.repositories import contents, git, make_repository
from contenox_e2e.scripts import call
from contenox_e2e.serving import on_stdio

pytestmark = pytest.mark.parametrize("box", ["new bwrap, root", "old bwrap, user"], indirect=True)
SANDBOX = ["--sandbox", "--allow", "all"]
FETCH = f"{sys.executable} -c 'import urllib.request as r; r.urlopen(\"http://far.test\")' 2>&1"


def tries_to_write(*paths):
    return as_the_agent("".join(f"echo x >> {path} && echo {path};" for path in paths))


@pytest.mark.parametrize("place", ["app", "../tree"])
def test_git_works_with_its_hooks_and_config_guarded(place, box):
    project = make_repository(box.workspace, {"app/a": "a\n"})
    git(project, "worktree", "add", "--quiet", "../tree")
    work = as_the_agent("echo b > b; git add b && echo added")
    work += tries_to_write(f"{project}/.git/config", f"{project}/.git/hooks/pre-commit")
    work += tries_to_write(f"{project}/.git/worktrees/tree/commondir", f"{project}/../tree/.git")
    assert box.job(work, *SANDBOX, "--cwd", place)["text"].split() == ["added"]
    assert git(project / place, "status", "--short") == "A  b\n"


def test_every_place_that_git_runs_from_is_guarded(box):
    project, other = (
        make_repository(at, {"a": "a\n"}) for at in (box.workspace, box.home / "other")
    )
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", other, "vendor/lib")
    git(project, "config", "core.hooksPath", "tools/hooks")
    git(project, "config", "extensions.worktreeConfig", "true")
    paths = ["tools/hooks/pre-commit", ".git/config.worktree", ".git/modules/vendor/lib/config"]
    paths += [".git/modules/vendor/lib/hooks/x", "vendor/lib/.git", "~/other/.git/config"]
    paths += ["~/other/.git/hooks/x", "~/other/.git/description", "a"]
    result = box.job(tries_to_write(*paths), *SANDBOX, "--sandbox-write", other / ".git")
    assert result["text"].split() == [f"{other}/.git/description", "a"]


@pytest.mark.parametrize("death", [{"exit": 1}, {"error": {"code": -32603, "message": "Internal"}}])
def test_the_failure_of_an_agent_with_no_profile_names_the_sandbox(death, box):
    failed = box.job([death], "--sandbox", expect=None)["error"]["message"]
    assert "in the sandbox" in failed and "--sandbox-write" in failed


def test_a_writable_folder_need_not_exist_yet(box):
    box.job(
        tries_to_write("~/.agent/state/x"), *SANDBOX, "--sandbox-write", box.home / ".agent/state"
    )
    assert (box.home / ".agent/state/x").exists()


def test_tools_have_a_private_cache(box):
    box.plant({".cache/uv/CACHEDIR.TAG": "", ".cache/browsers/b": "browser\n"})
    before, uv = contents(box.home), shutil.which("uv")
    work = f"{uv} run --no-project --python {sys.executable} python -c 'print(1)';"
    work += "mkdir ~/.cache/tool && echo made; cat ~/.cache/browsers/b"
    assert box.job(in_terminal(work), *SANDBOX)["text"].split() == ["1", "made", "browser"]
    assert contents(box.home) == before


def test_a_program_is_found_through_a_link_in_run(box):
    box.plant({"node/bin/agent": "#!/bin/sh\nexec mockpeer\n"})
    (box.home / "node/bin/agent").chmod(0o755)
    # In a mount namespace of the test's own, so that the machine's /run is not touched.
    link = f'mount -t tmpfs none /run; mkdir /run/fnm; ln -s {box.home}/node /run/fnm/1; exec "$@"'
    enter = box.prefix.index("--") + 1
    box.prefix[enter:enter] = ["unshare", "--mount", "sh", "-ec", link, "sh"]
    box.env["PATH"] += ":/run/fnm/1/bin"
    assert box.job([{"say": "Up."}], "--sandbox", command=["agent"])["text"] == "Up."


@pytest.mark.parametrize(
    ("profile", "variable", "file"),
    [("gemini", "GEMINI_CLI_HOME", ".gemini/x"), ("qwen", "QWEN_HOME", "x")],
)
def test_a_state_folder_that_a_variable_moves_is_writable(profile, variable, file, box):
    box.env[variable] = str(box.home / "moved")
    box.job(tries_to_write(f"~/moved/{file}"), *SANDBOX, profile=profile)
    assert (box.home / "moved" / file).exists()


def test_a_folder_of_too_many_repositories_is_refused_by_name(box):
    for number in range(300):
        (box.workspace / f"r{number}/.git").mkdir(parents=True)
    refused = box.job([{"say": "Up."}], *SANDBOX, expect=2)
    assert "limit of 700 mounts" in refused["error"]["message"]


def test_hide_and_allow_host_each_imply_the_sandbox(box):
    box.plant(
        {"folder/a": "SECRET", "file": "SECRET", "code/project/.env": "SECRET", "open": "fine"}
    )
    hiding = [f"--hide={box.home / name}" for name in ("folder", "file", "code/project/.env")]
    read = call("fs/read_text_file", {"path": "${cwd}/.env"}, expect_error={})
    work = [read, *as_the_agent("cat ~/folder/a ~/file .env ~/open; touch made ~/x")]
    assert box.job(work, "--allow", "all", *hiding)["text"].split() == ["fine"]
    assert ((box.workspace / "made").exists(), (box.home / "x").exists()) == (True, False)
    result = box.job(in_terminal(FETCH), "--allow", "all", "--allow-host", "*.example.test")
    assert "403" in result["text"] and result["blocked_hosts"] == ["far.test:80"]


def test_a_served_agent_takes_both(box):
    box.plant({"file": "SECRET"})
    box.declare(as_the_agent(f"cat ~/file; {FETCH} | tail -1"))
    options = ["--allow", "all", "--hide", box.home / "file", "--allow-host", "near.test"]
    with on_stdio(box, "mock", *options) as (client, _):
        client.open(box.workspace)
        client.prompt("go")
    assert "403" in client.text and "SECRET" not in client.text
