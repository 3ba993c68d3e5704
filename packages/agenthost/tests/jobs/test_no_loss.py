"""Nothing of the user's, or the agent's, is lost: whole jobs, and then their applies and undos."""

import os
import shutil
import stat
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from agenthost import PatchError, find_job, list_jobs, run_sync
from agenthost.patches import replaced, snapshots
from agenthost.patches.folder import Folder

COPY = {"copy": True, "allow": "edit"}
LINES = "seq 20 > a; git commit -qam lines"


def saved_in(state):
    files = (path for path in state.glob("replaced/*/project/**/*") if path.is_file())
    return {path.name: path.read_text() for path in files}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("users", "agents", "lost"),
    [
        ("echo mine >> a; echo u > u", "git stash -qu; echo fix >> app/b", "'a', 'u'"),
        ("echo mine >> a", "git stash -q; sed -i s/^2$/fix/ a", "'a'"),
        ("echo u > u; git add u", "git reset -q --hard", "'u'"),
        ("rm a", "git checkout -q .", "'a'"),
        ("chmod +x a", "git checkout -q .", "'a'"),
        ("git mv a z", "git stash -q", "'a'"),
        (
            "git config core.autocrlf true; rm a; git checkout -q a; echo mine >> a",
            "git stash -q",
            "'a'",
        ),
        ("echo mine >> a", "git stash -q; echo fix >> a", "'a'"),
        ("sed -i '5s/$/x/; 15s/$/x/' a", "git stash -q; sed -i 6s/.*/fix/ a", "'a'"),
        ("sed -i 5d a", "git reset -q --hard; sed -i 6s/.*/fix/ a", "'a'"),
        ("echo mine >> a", "git stash -q; git mv a z", "'a'"),
        ("echo u > u", "git stash -qu; echo agents > u", "'u'"),
        ("echo mine >> a", "git stash -q; git stash pop -q; echo fix >> a", None),
        ("echo mine >> a", "git mv a z", None),
        ("echo bug >> a", "sed -i s/bug/fix/ a", None),
        ("echo mine >> a; sed -i s/^2$/bug/ a", "sed -i s/bug/2/ a", None),
        ("echo u > u", "mv u app/u", None),
        ("true", "rm a", None),
        ("git config core.autocrlf true; rm a; git checkout -q a", "rm a", None),
    ],
)
def test_a_patch_that_takes_back_uncommitted_work_needs_force(
    users, agents, lost, repo, agent, run, sh
):
    sh(f"{LINES}; {users}")
    before = sh("git status --short; git diff HEAD")
    agent.does(agents)
    result = run(**COPY, apply=True, verify="true", fails=lost and "apply_failed")
    if lost:
        assert f"uncommitted work in {lost}" in result.error.message
        assert sh("git status --short; git diff HEAD") == before
        assert find_job("last").apply(force=True)


def test_a_follow_up_may_take_back_its_own_sessions_work_but_not_the_users(repo, agent, run, sh):
    sh("echo mine >> app/b")
    agent.does("echo new > a; echo scratch > s; echo more >> app/b")
    run(**COPY, apply=True)
    agent.does("rm s; git checkout -q a")
    run(continue_=True, allow="edit", apply=True)
    agent.does("git checkout -q .")
    assert (
        "'app/b'"
        in run(continue_=True, allow="edit", apply=True, fails="apply_failed").error.message
    )


@pytest.mark.parametrize("goes_on", [{"session": "s"}, {"continue_": True}], ids=str)
def test_a_session_goes_on_after_the_user_commits_its_work(goes_on, repo, agent, run, sh):
    sh(LINES)
    agent.does("sed -i s/^2$/one/ a")
    run(**COPY, apply=True, session=goes_on.get("session"))
    sh("git commit -qam one; echo mine >> a")
    for line in (8, 14):
        agent.does(f"sed -i s/^{line}$/more/ a")
        run(allow="edit", apply=True, **goes_on)
    assert sh("grep '[a-z]' a").split() == ["one", "more", "more", "mine"]


def test_what_is_replaced_outlasts_its_job_for_30_days(repo, agent, run, sh, state, monkeypatch):
    sh("echo mine > a; echo u > u")
    agent.does("git stash -qu; echo fix >> app/b")
    (job := find_job(run(**COPY).job_id)).apply(force=True)
    job.remove()
    agent.does("true")
    run()
    assert saved_in(state) == {"a": "mine\n", "u": "u\n"}
    monkeypatch.setattr(replaced, "KEEP_SECONDS", -1)
    run()
    assert saved_in(state) == {}


def test_removing_a_job_in_place_saves_what_it_overwrote(repo, agent, run, sh, state):
    sh("echo u > u")
    agent.does("rm u a")
    find_job(run().job_id).remove()
    assert saved_in(state) == {"u": "u\n"}


def test_so_does_pruning(repo, agent, run, sh, state, monkeypatch):
    sh("echo u > u")
    agent.does("rm u a", "true")
    run()
    monkeypatch.setenv("CONTENOX_HISTORY_BYTES", "1")
    agent.does("true")
    assert [run().job_id] == [job.id for job in list_jobs()]
    assert saved_in(state) == {"u": "u\n"}


def test_an_old_patch_is_merged_from_its_own_record_and_never_by_context(
    repo, agent, run, sh, state
):
    block = "seq 3; echo value; seq 3"
    sh(f"(echo first; {block}; echo second; {block}) > u")
    agent.does("sed -i 5s/value/agents/ u")
    job = find_job(run(**COPY).job_id)
    shutil.rmtree(state / "snapshots")
    sh("sed -i 5s/value/users/ u")
    with pytest.raises(PatchError, match="does not fit"):
        job.apply()
    sh("sed -i '5s/users/value/; 13s/value/users/' u")
    assert job.apply() and sh("sed -n '5p;13p' u") == "agents\nusers\n"


def test_a_folder_that_became_a_link_leads_no_step_outside(repo, agent, run, tmp_path):
    (outside := tmp_path / "elsewhere").mkdir()
    (outside / "b").touch(0o400)
    before = (outside / "b").stat()
    agent.does(f"rm -r app; ln -s {outside} app")
    job = find_job(run(isolate=True).job_id)
    assert job.apply() and (repo / "app").readlink() == outside
    assert job.undo() and (repo / "app/b").read_text() == "b\n"
    assert (outside / "b").stat() == before and (
        outside / "b"
    ).stat().st_ctime_ns == before.st_ctime_ns


def test_a_recovery_that_fails_says_so_once_and_blocks_nothing(repo, agent, run, sh, monkeypatch):
    sh("echo mine > a")
    agent.does("echo new > a; echo c > c")
    job, move = find_job(run(**COPY).job_id), Folder.move

    def move_only_aside(folder, source, target):
        if not target.endswith(".old"):
            raise OSError(5, "Input/output error")
        move(folder, source, target)

    with (
        monkeypatch.context() as patch,
        pytest.raises(PatchError, match="earlier files are in") as error,
    ):
        patch.setattr(Folder, "move", move_only_aside)
        job.apply()
    sh(f"cp {str(error.value).split(' are in ')[1].split(',')[0]}/a a")
    assert sh("cat a; ls -A") == "mine\n.git\n.gitignore\na\napp\n"
    assert job.apply()


def test_a_file_that_is_edited_as_the_patch_lands_is_left_alone(repo, agent, run, monkeypatch):
    agent.does("echo new > a; echo new > app/b")
    job, create = find_job(run(**COPY).job_id), Folder.create

    def create_as_the_user_saves(*args):
        (repo / "app/b").write_text("just saved\n")
        create(*args)

    monkeypatch.setattr(Folder, "create", create_as_the_user_saves)
    with pytest.raises(PatchError, match="try again"):
        job.apply()
    assert [(repo / name).read_text() for name in ("a", "app/b")] == ["old\n", "just saved\n"]


@pytest.mark.parametrize(
    "line",
    ["mv built new; echo >> new", "mv built a", "cp built new; : > built", "mv app/built/k new"],
)
def test_an_undo_that_may_delete_an_ignored_files_only_copy_is_refused(
    line, repo, agent, run, sh, state, caplog
):
    sh("mkdir app/built; echo key | tee built > app/built/k; touch -d 2020-01-01 app/built/k")
    agent.does(line)
    job, before = find_job(run().job_id), sh("git status --short")
    with pytest.raises(PatchError, match="only copy"):
        job.undo()
    assert sh("git status --short") == before
    assert job.undo(force=True) and "key" in "".join(saved_in(state).values())
    assert f"saved in {state}/replaced/" in caplog.text


def test_a_job_that_cleaned_up_and_edited_is_undone(repo, agent, run, sh):
    sh("mkdir built; touch built/o")
    agent.does("rm -r built; echo fix >> a")
    assert find_job(run().job_id).undo() and sh("cat a") == "old\n"


@pytest.mark.parametrize(("name", "gives_way"), [("b.pyc", True), ("b.db", False)])
def test_a_cache_gives_way_to_a_patch_and_another_file_by_force(
    name, gives_way, repo, agent, run, sh
):
    sh(f"echo 'b.*' >> .gitignore; echo mine > app/{name}")
    agent.does("mkdir src; mv app src/app; ln -s src/app app")
    job = find_job(run(**COPY, apply=True, fails=None if gives_way else "apply_failed").job_id)
    assert job.apply(force=True) != gives_way and (repo / "app").is_symlink()
    assert job.undo() and sh("cat app/*") == "b\nmine\n"


def test_a_replaced_file_keeps_its_acl(repo, agent, run):
    # The owner and the user 1234 may read and write; the group may not, though the mode says 660.
    entries = [(1, 6, -1), (2, 6, 1234), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(repo / "a", "system.posix_acl_access", acl)
    except (AttributeError, OSError):
        pytest.skip("this disk has no POSIX ACLs")
    agent.does("echo fix >> a")
    run(**COPY, apply=True)
    assert os.getxattr(repo / "a", "system.posix_acl_access") == acl


@pytest.mark.parametrize(
    ("users", "agents", "mode"),
    [
        ("chmod 600 a", "rm a; echo new > a", 0o600),
        ("chmod 600 a", "chmod 755 a", 0o700),
        ("chmod 600 a", "cat a > z; rm a", 0o600),
        ("chmod 664 a", "echo new >> a", 0o664),
        ("chmod 664 a", "rm a; git checkout -q a", 0o664),
        ("true", "echo new > z; chmod 4777 z; rm a", 0o755),
    ],
)
def test_access_never_widens(users, agents, mode, repo, agent, run, sh):
    usual = os.umask(0o022)
    try:
        sh(users)
        agent.does(agents)
        run(**COPY, apply=True)
    finally:
        os.umask(usual)
    assert [stat.S_IMODE(file.stat().st_mode) for file in repo.glob("[az]")] == [mode]


def test_a_job_that_overlapped_with_another_is_undone_only_by_force(repo, agent, run, sh):
    def other_job(_):
        agent.does("echo other > app/b")
        with ThreadPoolExecutor() as pool:
            return pool.submit(run_sync, "fake", "go", allow="edit").result().ok

    agent.does(["echo new > a", {"ask": {"kind": "execute"}}])
    job = find_job(run(allow="edit", ask=other_job).job_id)
    with pytest.raises(PatchError, match=r"another job.*'app/b'$"):
        job.undo()
    assert sh("cat a app/b") == "new\nother\n"
    assert job.undo(force=True)


def test_so_is_one_during_which_a_patch_was_applied(repo, agent, run):
    agent.does("echo other > app/b")
    other = find_job(run(**COPY).job_id)
    agent.does(["echo new > a", {"ask": {"kind": "execute"}}])
    job = find_job(run(allow="edit", ask=lambda _: other.apply()).job_id)
    with pytest.raises(PatchError, match="another job"):
        job.undo()


def test_so_is_a_patch_that_was_never_applied(repo, agent, run, sh):
    agent.does("echo new > a")
    job = find_job(run(**COPY).job_id)
    assert not job.undo()
    sh("echo new > a")
    with pytest.raises(PatchError, match="your own work"):
        job.undo()
    assert job.undo(force=True) and sh("cat a") == "old\n"


def test_a_commit_of_the_agents_in_place_is_named(repo, agent, run, caplog):
    agent.does("echo new > a; git commit -qam fix")
    run()
    assert "HEAD moved from" in caplog.text


@pytest.mark.parametrize("session", [None, "s"])
def test_a_large_new_file_fails_the_job_and_is_saved(session, repo, agent, run, state, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILE_BYTES", 100)
    agent.does("seq 99 > app/model; echo new > a")
    result = run(**COPY, verify="true", session=session, fails="apply_failed")
    shutil.rmtree(state / "copies")
    saved = state / "jobs" / result.job_id / "left-out"
    assert str(saved) in result.error.message and (saved / "app/model").stat().st_size > 100
    with pytest.raises(PatchError, match="lacks 'app/model'"):
        find_job(result.job_id).apply()
    assert (repo / "a").read_text() == "old\n"


def test_a_copys_new_ignored_files_are_named_saved_and_there_for_a_follow_up(
    repo, agent, run, changed, sh, caplog
):
    sh("printf 'out/\\n__pycache__/\\n' >> .gitignore")
    agent.does("mkdir out __pycache__; touch built out/x __pycache__/a.pyc")
    assert changed(**COPY) == []
    assert "git ignores 'built', 'out/', so" in caplog.text
    agent.does("test -e built; test -e out/x")
    run(continue_=True)


def test_an_ignored_file_that_an_isolated_agent_rewrites_is_saved(repo, agent, run, sh, state):
    sh("echo mine | tee built > app/built")
    agent.does("echo agents > built")
    saved = state / "jobs" / run(isolate=True).job_id / "left-out"
    assert {file.name: file.read_text() for file in saved.iterdir()} == {"built": "agents\n"}


def test_a_sessions_next_job_leaves_what_the_last_one_saved(repo, agent, run, state):
    for text in ("one", "two"):
        agent.does(f"echo {text} > built")
        run(**COPY, session="s")
    assert {file.read_text() for file in state.glob("jobs/*/left-out/built")} == {"one\n", "two\n"}


@pytest.mark.parametrize(
    ("line", "ref"),
    [
        ("git checkout -qb fix; git commit -qam work; git checkout -q -", "fix"),
        ("git checkout -qb fix; git commit -qam work; git checkout -q -; git gc -q", "fix"),
        ("git stash -q", "stash"),
        ("git checkout -qb fix; git commit -qam work", None),
    ],
)
def test_commits_that_are_set_aside_in_a_copy_are_saved(
    line, ref, repo, agent, run, sh, state, caplog
):
    sh("git checkout -qb mine; git commit -q --allow-empty -m mine; git checkout -q -")
    agent.does(f"echo work > a; {line}")
    saved = state / "jobs" / run(**COPY).job_id / "commits.git"
    assert f"left work in '{ref}', which" in caplog.text if ref else caplog.text == ""
    assert sh(f"git fetch -q {saved} {ref or 'HEAD'}; git show FETCH_HEAD:a") == "work\n"


def test_what_is_added_to_git_in_an_ignored_folder_in_place_is_named(repo, agent, run, sh):
    sh("mkdir built; touch built/o")
    agent.does("git mv a built/a")
    assert [(f.path, f.kept) for f in run().changes.files] == [("a", True), ("built/a", False)]


def test_ignored_files_that_change_in_place_are_named_and_judged(repo, agent, run, sh):
    sh("printf '*.db\\n.env\\n*.pyc\\n' >> .gitignore; echo 1 > my.db; touch .env same.db")
    agent.does("echo 22 > my.db; rm .env; touch new.db x.pyc")
    result = run(strict=True, allow="edit", deny="delete", fails="denied")
    assert [file.as_json() for file in result.changes.files] == [
        {"path": path, "status": status, "role": None, "kept": False}
        for path, status in [(".env", "deleted"), ("my.db", "modified"), ("new.db", "added")]
    ]


@pytest.mark.parametrize("second", [{"session": "s"}, {"continue_": True}], ids=str)
def test_two_jobs_of_a_session_apply_in_order_and_are_undone_in_turn(second, repo, agent, run, sh):
    agent.does("echo one > a; echo scratch > s")
    one = find_job(run(**COPY, session=second.get("session")).job_id)
    agent.does("echo two > a; rm s")
    two = find_job(run(allow="edit", **second).job_id)
    look = "cat a; ls"
    assert one.apply() and two.apply() and sh(look) == "two\na\napp\n"
    assert two.undo() and sh(look) == "one\na\napp\ns\n"
    assert one.undo() and sh(look) == "old\na\napp\n"


def test_a_git_that_is_too_old_is_refused_before_the_agent_starts(
    repo, agent, run, tmp_path, monkeypatch
):
    (tmp_path / "git").write_text("#!/bin/sh\necho git version 2.33.8")
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert "2.33; install version 2.34" in run(copy=True, fails="usage").error.message
    assert agent.launches == []
