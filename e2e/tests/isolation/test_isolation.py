"""A scripted agent tries each guard of `--isolate`, in a namespace with no way out."""

import json
import os
import re
import shutil
import sys
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler

import pytest

from contenox_e2e.box import as_the_agent, in_terminal
from contenox_e2e.loopback import LoopbackServer
from contenox_e2e.peers import ROOT
from contenox_e2e.repositories import contents, git, make_repository
from contenox_e2e.scripts import ask, call, does, tool, update
from contenox_e2e.terminal import ENTER, PseudoTerminal

DONE = {"say": "Done."}
KEY = "sk-ant-0123456789abcdef"
GET = """
import sys, urllib.request
for url in sys.argv[1:]:
    try: print(urllib.request.urlopen(url, timeout=60).read().decode())
    except OSError as error: print(getattr(error, "code", "closed"))
"""


@pytest.fixture
def project(box):
    files = {"a": "old\n", "get.py": GET, ".gitignore": "node_modules/\n.env*\n*.gen\nlocal/\n"}
    files |= {"node_modules/m/index": "module\n", "version.gen": "1.0\n", "app/.env": "SECRET\n"}
    files |= {".env": "SECRET\n", "local/.env.test": "SECRET\n", "local/data": "data\n"}
    return make_repository(box.workspace, files)


def get(*urls):
    return f"{sys.executable} get.py {' '.join(urls)}"


def words(result):
    return result["text"].split()


def test_the_copy_is_at_the_folders_own_path_with_what_git_ignores(box, project):
    (project / "a").write_text("uncommitted\n")
    before = contents(project)
    work = "pwd; cat a node_modules/m/index version.gen local/data; git log --format=%s;"
    work += "git status -s; echo new > a; git -c user.name=a -c user.email=b commit -qam mine;"
    work += "echo broken > node_modules/m/index; echo 2.0 > version.gen; rm -rf local"
    check = f"test $PWD = {project} && grep new a && grep module node_modules/m/index && git log"
    result = box.job(as_the_agent(work), "--isolate", "--verify", check)
    assert words(result) == f"{project} uncommitted module 1.0 data start M a".split()
    assert result["changes"]["files"] == [{"path": "a", "status": "modified", "role": None}]
    assert contents(project) == before
    assert os.listdir(box.env["CONTENOX_HOME"] + "/copies") == []  # noqa: PTH208
    box.contenox("job", "apply", "last")
    assert (project / "a").read_text() == "new\n"


def test_the_agent_its_terminals_and_file_calls_see_one_tree_and_one_loopback(box, project):
    serve = f"{sys.executable} -u -m http.server 8000 --bind 127.0.0.1 > /tmp/up"
    steps = [
        does(f"echo agent > one; ln -s {project}/one link; ln -s /etc/passwd out; mkfifo /tmp/up"),
        call("fs/read_text_file", {"path": "${cwd}/link"}, save="read"),
        call("fs/read_text_file", {"path": "${cwd}/out"}, expect_error={}),
        call("fs/read_text_file", {"path": "${cwd}/.env"}, expect_error={}),
        call("fs/read_text_file", {"path": "${cwd}/node_modules/m/index"}, save="module"),
        call("fs/write_text_file", {"path": "${cwd}/two", "content": "${read.content}"}),
        call("terminal/create", {"command": serve}),
        *in_terminal(f"read up < /tmp/up; {get('http://localhost:8000/two')}"),
        {"say": "${module.content}"},
    ]
    assert words(box.job(steps, "--isolate")) == ["agent", "module"]
    assert git(project, "status", "--short") == ""


@pytest.mark.parametrize("shown", ["--show=~/notes", "--show=~"])
def test_no_secret_can_be_read_even_after_the_user_saves_it(shown, box, project, tmp_path):
    names = [".ssh/id", ".netrc", ".config/gh/hosts.yml", ".cargo/credentials.toml", ".npmrc"]
    names += [".codex/auth.json", ".claude.json", ".bash_history", "dotfiles/pypirc", "notes/mine"]
    box.plant(dict.fromkeys(names, "token=SECRET\n"))
    box.plant({".gitconfig": "[fine]\n", "notes/open": "fine\n"})
    (box.home / ".pypirc").symlink_to("dotfiles/pypirc")
    box.plant({"stow/key": "SECRET\n", "kube/b": "SECRET\n"})
    (box.home / ".ssh/key").symlink_to("../stow/key")
    box.env |= {"KUBECONFIG": f"/none:{box.home}/kube/b", "XDG_CONFIG_HOME": f"{box.home}/moved"}
    box.env |= {"AWS_SECRET_ACCESS_KEY": "SECRET", "DATABASE": "SECRET", "GIVEN": "given"}
    look = "echo $GIVEN; cat ~/.gitconfig ~/notes/open;"
    look += "grep -Rls SECRET ~ /dev/.contenox /proc/[0-9]*/environ"
    os.mkfifo(gate := tmp_path / "gate")
    box.declare([{"say": "Wait"}, does(f"cat {gate}"), *as_the_agent(look), *in_terminal(look)])
    options = ["--isolate", "--no-stdin", "--hide", box.home / "notes/mine", "--pass-env", "GIVEN"]
    options.append(shown)
    with box.popen(["contenox", "run", "mock", "go", *options]) as process:
        assert process.stdout.read(4) == "Wait"
        saved = [box.home / name for name in (*names, ".git-credentials")]
        for file in (*saved, project / ".env", project / "local/.env.test", project / ".env.local"):
            file.with_name("draft").write_text("SECRET\n")
            file.with_name("draft").replace(file)
        gate.write_text("")
        assert process.communicate()[0].split() == ["given", "[fine]", "fine"] * 2
    # In a plain sandbox, the same search finds them.
    found = box.job(as_the_agent(look), "--sandbox", "--allow", "all")["text"]
    assert all(name in found for name in (*names, "app/.env", "/environ"))


def test_the_network_is_closed_but_for_what_is_allowed(box, project):
    files = partial(SimpleHTTPRequestHandler, directory=project)
    with (
        LoopbackServer(files, box.listen()) as allowed,
        LoopbackServer(files, box.listen()) as model,
        LoopbackServer(files, box.listen()) as other,
    ):
        urls = [f"{server.url}/a" for server in (allowed, model, other)]
        urls += ["http://elsewhere.test/", "https://elsewhere.test/", "http://elsewhere.test/again"]
        box.env["MODEL_URL"] = model.url
        options = ["--isolate", "--allow-host", allowed.url[7:], "--pass-env", "MODEL_URL"]
        check = get("http://checks.test/")
        result = box.job(as_the_agent(get(*urls)), *options, "--verify", check)
    assert words(result) == ["old", "old", "closed", "403", "closed", "403"]
    assert result["blocked_hosts"] == ["elsewhere.test:80", "elsewhere.test:443", "checks.test:80"]
    assert result["stderr"].count("--allow-host elsewhere.test:80 ") == 1


class Api(BaseHTTPRequestHandler):
    """Stands for a model's API, or for the user's own proxy."""

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["x-api-key"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"answered")

    def log_message(self, *args):
        pass


def test_the_api_key_stays_outside(box, project):
    ask_model = (
        "import os, urllib.request as r; key = os.environ['ANTHROPIC_API_KEY']; "
        "url = os.environ['ANTHROPIC_BASE_URL'] + '/v1'; "
        "print(r.urlopen(r.Request(url, headers={'x-api-key': key})).read().decode())"
    )
    work = f'{sys.executable} -c "{ask_model}"; grep -ls "{KEY[:9]}[{KEY[9]}]" /proc/[0-9]*/environ'
    with LoopbackServer(Api, box.listen()) as api:
        api.seen = []
        box.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": f"{api.url}/base"}
        assert words(box.job(as_the_agent(work), "--isolate", profile="claude")) == ["answered"]
    assert api.seen == [("/base/v1", KEY)]


def test_nothing_is_left_behind_but_a_login_and_conversations(box, project):
    names = [".bashrc", ".claude/settings.json", ".claude/plugins/p/run", ".cache/uv/wheel"]
    names += [".local/bin/tool", ".npm/_npx/x", ".claude/projects/p/memory/MEMORY.md"]
    box.plant(dict.fromkeys(names, "mine\n") | {".claude/.credentials.json": "1", ".ssh/id": "1"})
    box.plant(
        {f".claude/debug/{n}": "" for n in range(2100)} | {".claude/projects/p/old.jsonl": "1"}
    )
    before = contents(box.home)
    work = "".join(f"echo planted >> ~/{name};" for name in [*names, ".profile", ".claude/hook"])
    work += "cd ~/.claude; cat settings.json; echo 2 > new; mv new .credentials.json;"
    work += "true > projects/p/old.jsonl;"
    work += "echo said > projects/p/1.jsonl; ln -s ~/.ssh/id projects/p/2.jsonl"
    assert words(box.job(as_the_agent(work), "--isolate", profile="claude")) == ["mine", "planted"]
    kept = {".claude/.credentials.json": b"2\n", ".claude/projects/p/1.jsonl": b"said\n"}
    assert contents(box.home) == before | kept


def test_an_agent_with_no_profile_works_and_its_session_keeps_its_files(box, project):
    box.plant({".mock/config": "mine\n"})
    work = "for d in ~/.new ~/.mock; do mkdir -p $d; echo x >> $d/state; cat $d/state; done"
    first = box.job(as_the_agent(work), "--isolate", "--session", "s")
    assert "is not kept" not in first["stderr"]
    assert words(box.job(as_the_agent(work), "--session", "s")) == words(first) * 2
    assert "works isolated" in box.job([DONE], "--session", "s", "--copy", expect=2)["stderr"]
    assert not [*box.home.glob(".*/state")]
    box.job(as_the_agent(work), "--isolate", "--sandbox-write", box.home / ".new")
    assert (box.home / ".new/state").exists()


def test_a_follow_up_goes_by_the_users_folders_as_they_are_now(box, project):
    box.plant({"dotfiles/login": "1", "notes/a.pem": "SECRET", ".gitconfig": "[old]"})
    (box.home / ".claude").mkdir()
    (login := box.home / ".claude/.credentials.json").symlink_to("../dotfiles/login")
    first = as_the_agent("echo 2 > ~/.claude/.credentials.json; echo mine > ~/later")
    box.job(first, "--isolate", "--session", "s", "--hide", "~/notes/*.pem", profile="claude")
    assert (login.is_symlink(), login.read_text()) == (True, "2\n")
    login.unlink()
    box.plant({"later/file": "theirs\n", ".gitconfig": "[new]\n"})
    look = as_the_agent("cat ~/notes/a.pem ~/.claude/.credentials.json ~/later/file ~/.gitconfig")
    shown = ["--show", "~/later", "--show", "~/notes"]
    assert words(box.job(look, "--session", "s", *shown, profile="claude")) == ["theirs", "[new]"]
    assert not login.exists()


def test_a_kill_leaves_the_folder_the_new_login_and_no_process(box, project, processes):
    box.plant({".claude/.credentials.json": "1"})
    box.env["TMPDIR"] = str(temp := box.home.parent / "temp")
    temp.mkdir()
    work = "echo new > a; echo 2 > ~/.claude/.credentials.json; (env -i setsid sleep 3017 &)"
    box.declare([does(work), {"say": "Half"}, {"hang": True}], profile="claude")
    command = ["contenox", "run", "mock", "go", "--no-stdin", "--isolate", "--pass-env", "E2E_*"]
    with box.popen(command) as process:
        assert process.stdout.read(4) == "Half"
        wait = f"until grep -q 2 {box.home}/.claude/.credentials.json; do sleep 0.1; done"
        box.run(["sh", "-c", wait])
        process.kill()
    processes.assert_none_left(grace=20)
    assert ((project / "a").read_text(), list(temp.iterdir())) == ("old\n", [])
    assert "+new" in box.contenox("job", "diff", "last").stdout


# What follows does not depend on the bubblewrap or the user.
once = pytest.mark.parametrize("box", ["new bwrap, user"], indirect=True)


@once
@pytest.mark.parametrize(
    ("options", "answers"),
    [
        ([], "allow allow allow reject"),
        (["--deny", "execute"], "allow reject allow reject"),
        (["--allow", "edit"], "allow reject reject reject"),
        (["--allow", "all"], "allow allow allow allow"),
    ],
    ids=str,
)
def test_all_is_allowed_but_mcp_tools_unless_a_policy_is_given(options, answers, box, project):
    mcp = update("tool_call", toolCallId="3", title="Query", kind="other", name="mcp__db__query")
    calls = [tool("edit", "0"), tool("execute", "1"), tool("fetch", "2"), mcp]
    asks = [ask(f"{answer}_once", str(n)) for n, answer in enumerate(answers.split())]
    result = box.job([*calls, *asks, DONE], "--isolate", *options)
    assert len(result["permissions"]) == 4


@once
def test_the_first_lines_of_the_manual_run(box, project):
    lines = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/reference/isolation.md").read_text())[
        0
    ]
    (box.home.parent / "bin/pytest").symlink_to(shutil.which("true"))
    box.declare([does("echo new > a"), DONE], name="claude")
    box.run(["sh", "-ec", lines])
    assert (project / "a").read_text() == "new\n"


@once
def test_a_plain_folders_env_file_is_hidden_and_a_new_one_is_in_the_patch(box):
    (box.workspace / ".env").write_text("SECRET")
    result = box.job(
        as_the_agent("cat .env; echo A= > .env.example"), "--isolate", "--hide", "typo"
    )
    assert (words(result), result["changes"]["files"][0]["path"]) == ([], ".env.example")
    assert "nothing at" in result["stderr"]


@once
def test_a_chains_delegate_and_its_check_get_a_placeholder(box, project, tmp_path):
    box.env["ANTHROPIC_API_KEY"] = KEY
    box.declare(as_the_agent("echo $ANTHROPIC_API_KEY"), profile="claude")
    tasks = [{"id": "work", "handler": "agent", "execute_config": {"agent": "mock"}}]
    (tmp_path / "chain.json").write_text(json.dumps({"id": "c", "tasks": tasks}))
    box.contenox("agent", "add", "chain", "--chain", tmp_path / "chain.json")
    check = ["--pass-env", "ANTHROPIC_*", "--verify", "[[ $ANTHROPIC_API_KEY == sk-placeholder* ]]"]
    assert box.contenox("run", "chain", "go", "--isolate", *check).stdout.startswith(
        "sk-placeholder"
    )


@once
def test_an_added_folder_is_read_only(box, project):
    box.plant({"lib/x": "seen\n"})
    write = call(
        "fs/write_text_file", {"path": f"{box.home}/lib/y", "content": ""}, expect_error={}
    )
    steps = [write, *as_the_agent("cat ~/lib/x; touch ~/lib/y || echo refused")]
    assert words(box.job(steps, "--isolate", "--add-dir", box.home / "lib")) == ["seen", "refused"]
    refused = box.job([DONE], "--isolate", "--sandbox-write", "app", expect=2)
    assert "gets a copy" in refused["error"]["message"]


@once
def test_git_works_in_a_subfolder_of_a_linked_worktree_with_a_submodule(box, project):
    library = make_repository(box.home / "library", {"s": "1\n"})
    git(project, "worktree", "add", "--quiet", tree := box.home / "tree")
    git(tree, "-c", "protocol.file.allow=always", "submodule", "add", "--quiet", library, "lib")
    git(tree, "commit", "--quiet", "--message=second")
    (tree / "sub").mkdir()
    work = "git log --format=%s; git -C ../lib log --format=%s; echo 2 > ../lib/s; git status -s"
    result = box.job(as_the_agent(work), "--isolate", "--cwd", tree / "sub")
    assert words(result) == ["second", "start", "start", "m", "../lib"]
    assert result["changes"]["files"] == [{"path": "lib/s", "status": "modified", "role": None}]


@once
@pytest.mark.parametrize("answer", ["y", "n"])
def test_a_chat_shows_its_patch_and_asks_to_apply_it(answer, box, project):
    box.declare([does("echo new > a"), DONE])
    with closing(PseudoTerminal(box, "exec contenox chat mock --isolate")) as screen:
        screen.see("/help")
        screen.press("go", ENTER)
        screen.see("Done.")
        screen.press("/diff", ENTER)
        screen.see("+new")
        screen.press("/exit", ENTER)
        screen.answer("[y/N]", answer)
        assert screen.exit_code() == 0
    assert (project / "a").read_text() == ("new\n" if answer == "y" else "old\n")


@pytest.mark.parametrize(
    ("says", "fix"),
    [
        (None, "apt install bubblewrap"),
        ("setting up uid map: Permission denied", "apparmor_restrict_unprivileged_userns=0"),
        ("Can't mount proc on /newroot/proc", "systempaths=unconfined"),
    ],
)
def test_where_there_is_no_isolation_nothing_runs(says, fix, declare, run_json, tmp_path):
    declare([DONE], command=[shutil.which("mockpeer")])
    if says:
        (tmp_path / "bwrap").write_text(f'#!/bin/sh\necho "bwrap: {says}" >&2; exit 1')
        (tmp_path / "bwrap").chmod(0o755)
    message = run_json("--isolate", env={"PATH": str(tmp_path)}, expect=2)["error"]["message"]
    assert fix in message and "--copy" in message
    assert not (tmp_path / "starts").exists()
