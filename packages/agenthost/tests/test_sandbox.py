import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pexpect
import pytest

from agenthost.errors import SandboxError
from agenthost.sandbox import mounts as sandbox
from agenthost.sandbox.mounts import Mounts
from agenthost.sandbox.site import plan_site
from agenthost.sandbox.terminals import Finished, run_line
from agenthost.sandbox.view import View

FILES = (
    "app/src/a",
    "app/.git/config",
    "app/.git/hooks/pre-commit",
    "app/.git/index",
    "app/.git/modules/lib/HEAD",
    "app/.git/modules/lib/config",
    "app/nested/.git/config",
    "app/worktree/.git",
    "app/conf/deep/policy.toml",
    "app/var/state/db",
    "app/var/state/agents/tool",
    "app/var/state/chains/log",
    "other/a",
)


@pytest.fixture(params=["/tmp", "/var/tmp"])
def root(request, monkeypatch):
    if not shutil.which("bwrap"):
        pytest.skip("put bubblewrap's bwrap on PATH to test the sandbox")
    # Other tests' leftovers would only slow each start.
    monkeypatch.setattr(sandbox, "MAX_TMP_ENTRIES", 20)
    with tempfile.TemporaryDirectory(dir=request.param) as folder:
        for name in FILES:
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text("old")
        yield Path(folder).resolve()


def mounts_of(root, **view):
    return Mounts(View(**view), root / "scratch")


def make_mounts(root):
    state = root / "app/var/state"
    return mounts_of(
        root,
        writable=[root / "app", state / "chains", root / "missing"],
        readable=[state / "agents", root / "app/src", root / "missing"],
        protected=[root / "app/conf/deep/policy.toml"],
        hidden=[state],
    )


@pytest.fixture
def mounts(root):
    return make_mounts(root)


def run(mounts, root, script, *arguments):
    argv = mounts.wrap(["sh", "-c", f"echo started; {script}", "sh", *map(str, arguments)], root)
    done = subprocess.run(argv, env=os.environ | mounts.env, capture_output=True, text=True)
    assert done.stdout.startswith("started\n"), done.stderr
    return done.stdout.split()[1:]


def test_processes_and_callbacks_have_the_same_limits(mounts, root):
    writable = {"app/src/a", "app/.git/index", "app/.git/modules/lib/HEAD"}
    writable.add("app/var/state/chains/log")
    readable = set(FILES) - {"app/var/state/db"}
    assert set(run(mounts, root, "for f; do cat $f >&2 && echo $f; done", *FILES)) == readable
    assert {name for name in FILES if mounts.may_read(root / name)} == readable
    assert set(run(mounts, root, "for f; do echo new > $f && echo $f; done", *FILES)) == writable
    assert {name for name in FILES if (root / name).read_text() != "old"} == writable
    assert {name for name in FILES if mounts.may_write(root / name)} == writable


def test_callbacks_follow_symlinks_and_do_not_show_the_host_process(mounts, root):
    (root / "app/link").symlink_to("var/state/db")
    assert not mounts.may_read(root / "app/link")
    assert not mounts.may_write(root / "app/link")
    assert not mounts.may_read(Path("/proc/self/environ"))


def test_guarded_paths_cannot_be_moved_removed_or_linked(mounts, root):
    names = ["app/.git", "app/.git/hooks", "app/.git/config", "app/conf", "app/conf/deep"]
    names += ["app/conf/deep/policy.toml", "app/var", "app/var/state", "app/nested", "app/src"]
    assert run(mounts, root, "for f; do mv $f $f.old && echo $f; done", *names) == ["app/src"]
    assert run(mounts, root, "ln app/.git/config app/alias || echo refused") == ["refused"]
    run(mounts, root, "rm -rf app")
    for name in ("app/.git/hooks/pre-commit", "app/conf/deep/policy.toml", "app/var/state/db"):
        assert (root / name).read_text() == "old"


def test_missing_hooks_cannot_be_made(mounts, root):
    run(mounts, root, "mkdir -p app/nested/.git/hooks; touch app/nested/.git/hooks/a")
    assert not (root / "app/nested/.git/hooks/a").exists()


def test_symlinked_hooks_stay_read_only(root):
    (root / "app/nested/.git/hooks").symlink_to("../../src")
    run(make_mounts(root), root, "rm app/nested/.git/hooks; touch app/src/hook")
    assert (root / "app/nested/.git/hooks").is_symlink()
    assert not (root / "app/src/hook").exists()


def test_a_policy_file_behind_a_replaceable_symlink_is_refused(root):
    (root / "app/link").symlink_to(root / "other")
    with pytest.raises(SandboxError, match="could replace the symlink"):
        mounts_of(root, writable=[root / "app"], protected=[root / "app/link/a"])


def test_git_can_commit(root):
    if not shutil.which("git"):
        pytest.skip("needs git")
    subprocess.run(["git", "init", "-q", root / "other"], check=True)
    mounts = mounts_of(root, writable=[root / "other"])
    commit = "git -c user.name=a -c user.email=a@b -c commit.gpgsign=false commit -qm first"
    assert run(mounts, root, f"cd other && git add a && {commit} && git log --format=%s") == [
        "first"
    ]


def test_the_temporary_folder_is_private_and_shared_between_runs(mounts, root):
    name = f"{root.name}-note"
    run(mounts, root, 'echo one > /tmp/$1; echo two > "$TMPDIR/b"', name)
    assert run(mounts, root, 'cat "$TMPDIR/$1" /tmp/b', name) == ["one", "two"]
    assert not Path("/tmp", name).exists()
    assert mounts.may_write(root / "scratch/tmp/b")
    assert not mounts.may_write(Path("/tmp", name))


def test_an_old_readable_folder_under_tmp_stays_visible(root, monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_TMP_ENTRIES", 1)
    with tempfile.TemporaryDirectory(dir="/tmp") as old:
        Path(old, "a").write_text("seen")
        os.utime(old, (0, 0))
        mounts = mounts_of(root, readable=[Path(old)])
        assert run(mounts, root, "echo lost > $1/a; cat $1/a", old) == ["seen"]


def test_run_is_empty(mounts, root):
    needed = {Path(os.path.realpath(path)).parts[2] for path in sandbox._SYSTEM_NEEDS}
    assert set(run(mounts, root, "touch /run/a; ls -A /run/ && ls -A /var/run/")) <= needed


def test_sockets_are_hidden_but_the_resolver_file_beside_them_is_not(root, monkeypatch):
    (root / "resolv.conf").symlink_to("other/a")
    monkeypatch.setattr(sandbox, "_SOCKET_FOLDERS", (root / "other",))
    monkeypatch.setattr(sandbox, "_SYSTEM_NEEDS", (root / "resolv.conf",))
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(root / "other/bus"))
        assert run(make_mounts(root), root, "ls other; cat resolv.conf") == ["a", "old"]


def test_the_network_is_open_and_names_resolve(mounts, root):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = ("localhost", server.getsockname()[1])
        program = f"import socket; print(socket.create_connection({address}).getpeername()[1])"
        assert run(mounts, root, '"$1" -c "$2"', sys.executable, program) == [str(address[1])]


def test_no_capability_is_left_to_remount_with(mounts, root):
    script = 'mount -o remount,bind,rw "$1"; umount app/var/state; echo new > "$1";'
    script += "cat app/var/state/db; grep -e CapEff -e NoNewPrivs /proc/self/status"
    status = run(mounts, root, script, root / "app/.git/config")
    assert status == ["CapEff:", "0" * 16, "NoNewPrivs:", "1"]
    assert (root / "app/.git/config").read_text() == "old"


def test_nothing_can_be_typed_into_the_terminal(mounts, root):
    program = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b'x')"
    script = '(: < /dev/tty) || echo detached; "$0" -c "$1" || echo refused'
    command, *arguments = mounts.wrap(["sh", "-c", script, sys.executable, program], root)
    with pexpect.spawn(command, arguments, encoding="utf-8") as terminal:
        assert {"detached", "refused"} <= set(terminal.read().split())


def test_everything_dies_with_a_killed_host(mounts, root):
    argv = mounts.wrap(["sh", "-c", "setsid sh -c 'echo up; exec sleep 90' & wait"], root)
    program = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", program, *argv], stdout=subprocess.PIPE) as host:
        assert host.stdout.readline() == b"up\n"
        host.kill()
        # The pipe ends only once every process that holds it has gone.
        assert host.communicate(timeout=60)[0] == b""


def test_without_a_working_bubblewrap_it_refuses(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="apt install bubblewrap"):
        mounts_of(tmp_path)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(SandboxError, match="cannot run here: no namespaces"):
        mounts_of(tmp_path)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("allow_host", [[], ["example.test"]], ids=["open", "closed"])
async def test_a_command_runs_in_it_with_no_agent_declared(allow_host, root, monkeypatch):
    monkeypatch.setenv("CONTENOX_HOME", str(root / "state"))
    env = {"PATH": os.defpath, "HOME": str(root / "other")}
    site = plan_site([root / "app"], env, hide=[root / "app/conf"], allow_host=allow_host)
    line = (
        "cat src/a conf/deep/* 2>&-; echo new > src/a; touch ../other/b 2>&-; exit ${http_proxy:+3}"
    )
    assert await run_line(site, line, print) == Finished(3 if allow_host else 1, "old")
    assert ((root / "app/src/a").read_text(), (root / "other/b").exists()) == ("new\n", False)
    assert list((root / "state").iterdir()) == []
