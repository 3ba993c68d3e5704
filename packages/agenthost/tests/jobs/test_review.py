"""What can be done with a patch: commit it, apply a part, merge it, or start from it."""

import shutil

import pytest

from agenthost import BadRequest, PatchError, batch_sync, find_job

COPY = {"copy": True, "allow": "edit"}
LINES = "seq 20 > a; git commit -qam lines"
STATE = "git status --porcelain --ignored; git stash list; git rev-parse HEAD; git ls-files --stage"


@pytest.fixture
def job(agent, run):
    def job(work, prompt="Fix it", **options):
        agent.does(work)
        return find_job(run(prompt, **COPY | options).job_id)

    return job


@pytest.fixture
def log(sh):
    """Each commit of a branch that the current one lacks: its subject, and its files."""
    return lambda branch: sh(f"git log --reverse --format=%s: --name-only HEAD..{branch}").split()


def test_a_branch_has_the_patch_and_none_of_the_users_uncommitted_work(repo, sh, job):
    sh(f"{LINES}; sed -i 1s/1/mine/ a; git add a; echo mine > untracked")
    for hook in "pre-commit", "post-commit", "reference-transaction", "post-index-change":
        (repo / ".git/hooks" / hook).write_text(f"#!/bin/sh\ntouch {repo}/../hook-ran\n")
    before = sh(STATE)
    done = job("sed -i 20s/20/fix/ a; git mv app/b c; echo x > run; chmod +x run; ln -s a link")
    sh("chmod +x .git/hooks/*")
    branch = done.commit()
    assert not (repo.parent / "hook-ran").exists()
    assert (branch, done.changes.branch, sh(STATE)) == (f"contenox/{done.id}", branch, before)
    assert sh(f"git show {branch}:a").split()[::19] == ["1", "fix"]
    assert sh(f"git ls-tree -r --format='%(objectmode) %(path)' {branch}").splitlines() == [
        "100644 .gitignore",
        "100644 a",
        "100644 c",
        "120000 link",
        "100755 run",
    ]
    assert (
        sh(f"git log -1 --format='%an %P %B' {branch}")
        == f"A {sh('git rev-parse HEAD')[:-1]} Fix it\n\n"
    )
    assert done.commit() == branch


@pytest.mark.parametrize(
    "set_up",
    [
        "echo '* text eol=crlf' > .gitattributes",
        "git config core.autocrlf true",
        "printf 'old\\r\\n' > a; git commit -qam crlf; git config core.autocrlf true",
        "echo 'a filter=rot' > .gitattributes; git config filter.rot.clean 'tr a-z n-za-m'; "
        "git config filter.rot.smudge 'tr a-z n-za-m'",
    ],
)
def test_a_branch_has_what_git_commit_would_store(set_up, repo, sh, job):
    sh(f"{set_up}; git add -A; git commit -q --allow-empty -m set-up; rm a; git checkout -q a")
    done = job("printf 'new\\r\\n' >> a; printf 'x\\r\\n' > c")
    branch = done.commit()
    done.apply()
    assert sh("git add -A; git write-tree") == sh(f"git rev-parse {branch}^{{tree}}")


def test_the_patchs_own_attributes_run_no_filter(repo, sh, job):
    sh(f"git config filter.evil.clean 'touch {repo}/ran; cat'")
    job("echo '* filter=evil' > .gitattributes; echo new > a").commit()
    assert not (repo / "ran").exists()


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
def test_a_commit_is_signed_if_the_user_signs(repo, sh, job):
    sh("ssh-keygen -q -t ed25519 -N '' -f ../key; git config gpg.format ssh")
    sh(f"git config user.signingKey {repo.parent}/key; git config commit.gpgSign yes")
    assert "BEGIN SSH SIGNATURE" in sh(f"git cat-file commit {job('echo new > a').commit()}")


ONE, TWO = "echo 1 > x; git add x; git commit -qm One", "echo 2 > y; git add y; git commit -qm Two"


@pytest.mark.parametrize(
    ("work", "commits"),
    [
        (f"{ONE}; {TWO}", "One: x Two: y"),
        (f"{ONE}; echo 2 > y", "One: x Task: y"),
        (f"{ONE}; {TWO}; rm y", "Task: x"),
        ("echo 1 > x; git add -A; git commit -qm All", "Task: x"),
        (f"head -1 a > x; git add x; git commit -qm Leak; {ONE}", "Task: x"),
        (f"{ONE}; echo 2 >> x; git commit -qm More x", "One: x More: x"),
        ("sed -i 20d a; git commit -qam Both", "Task: a"),
        (
            f"git switch -qc side; {ONE}; git switch -q -; {TWO}; git merge -q --no-edit side",
            "Task: x y",
        ),
    ],
)
def test_the_agents_commits_are_kept_where_that_is_safe(work, commits, repo, sh, job, log):
    sh(f"{LINES}; sed -i 1s/1/mine/ a")
    assert log(branch := job(work, "Task").commit()) == commits.split()
    assert "mine" not in sh(f"git log -p {branch}")


@pytest.mark.parametrize(
    ("start", "work", "branch", "problem"),
    [
        ("echo mine > a", "echo new > a", None, "builds on uncommitted work in 'a'"),
        ("echo mine > c", "echo more >> c", None, "builds on uncommitted work in 'c'"),
        ("echo mine > c", "mv c d", None, "builds on uncommitted work in 'c'"),
        ("true", "true", None, "has changed nothing"),
        ("git branch taken", "touch c", "taken", "exists already"),
        ("true", "touch c", "-x", "takes no branch"),
        ("true", "touch c", "a..b", "takes no branch"),
    ],
)
def test_what_cannot_be_committed_is_refused(start, work, branch, problem, repo, sh, job):
    sh(start)
    refs = sh("git show-ref")
    with pytest.raises(PatchError, match=problem):
        job(work).commit(branch)
    assert sh("git show-ref") == refs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "fails"), [("test -e c", None), ("test -e mine", "apply_failed")]
)
def test_a_commit_must_pass_without_the_uncommitted_work(check, fails, repo, sh, job):
    sh("touch mine")
    done = job("touch c", verify=check, branch="fix", fails=fails)
    assert done.changes.branch == (None if fails else "fix")
    if fails:
        with pytest.raises(PatchError, match="without your uncommitted work"):
            done.commit("fix")
    assert done.commit("fix", force=True) == "fix"


def test_a_file_is_not_committed_without_the_filter_that_would_encrypt_it(repo, sh, job):
    sh("echo 's* filter=crypt' > .gitattributes; git add -A; git commit -qm crypt")
    job("rm .gitattributes; touch secret", copy=False, commit=True, fails="apply_failed")
    sh("git checkout -q .; rm secret")
    done = job("touch secret")
    sh("git switch -q --detach HEAD~")
    with pytest.raises(PatchError, match="no longer gives 'secret' its filter"):
        done.commit()


def test_a_sandboxed_agent_cannot_plant_a_filter_for_its_commit(repo, run):
    assert "only a copy's patch" in run(sandbox=True, commit=True, fails="usage").error.message


def test_an_agents_message_has_no_secret_and_no_escape(repo, sh, job, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "very-secret-value")
    branch = job('touch x; git add x; git commit -qm "$(printf "a\\033b $MY_TOKEN")"').commit()
    message = sh(f"git log -1 --format=%s {branch}")
    assert message.startswith("ab ") and "very-secret" not in message


def test_a_commit_of_what_passed_is_not_checked_again(repo, job, tmp_path):
    job("touch c", verify=f"echo run >> {tmp_path}/runs", verify_once=True, commit=True)
    assert (tmp_path / "runs").read_text() == "run\n"


def test_a_branch_that_is_taken_is_refused_before_the_agent_starts(repo, sh, agent, run):
    sh("git branch fix")
    run(**COPY, branch="fix", fails="usage")
    assert agent.launches == []


def test_a_sessions_commit_has_each_of_its_tasks(repo, sh, job):
    job("touch x", "First", session="s")
    branch = job("touch y", "Second", session="s").commit()
    assert sh(f"git log -1 --format=%B {branch}").split() == ["First", "Second"]
    branch = job("true", "Review", from_="last").commit()
    assert sh(f"git log -1 --format=%B {branch}").split() == ["First", "Second", "Review"]


def test_a_batch_commits_one_patch_for_each_task(repo, sh, agent, log):
    agent.does("touch c")
    cells = batch_sync("fake", "Task", attempts=2, allow="edit", branch="fix").cells
    assert ([cell.branch for cell in cells], log("fix")) == (["fix", None], ["Task:", "c"])


def test_a_part_is_applied_and_undone_and_the_rest_can_follow(repo, sh, job):
    done = job("echo new > a; git mv app/b app/c; touch d")
    assert done.apply("app") and not done.changes.applied
    assert sh("git status --porcelain").split() == ["D", "app/b", "??", "app/c"]
    assert done.undo() and sh("git status --porcelain") == ""
    assert done.apply("a") and done.apply() and done.changes.applied
    assert done.undo() and sh("git status --porcelain") == ""
    with pytest.raises(BadRequest, match="no change in 'ap'"):
        done.apply("ap")


def test_a_conflict_can_be_merged_with_markers_and_undone(repo, sh, job):
    done = job("echo theirs > a; rm app/b; touch c")
    sh("echo mine > a; echo mine > app/b")
    with pytest.raises(PatchError, match="does not fit"):
        done.apply()
    with pytest.raises(PatchError, match="conflicts are left in 'a', 'app/b'"):
        done.apply(merge=True)
    marked = "<<<<<<< your folder\nmine\n=======\ntheirs\n>>>>>>> the patch\n"
    assert (sh("cat a"), sh("cat app/b c")) == (marked, marked.replace("theirs\n", ""))
    assert done.undo() and (sh("cat a"), (repo / "c").exists()) == ("mine\n", False)


def test_a_part_that_was_merged_can_be_undone_or_resolved(repo, sh, job):
    done = job("echo theirs > a; mkdir new; touch new/c new/d")
    sh("echo mine > a")
    for resolves in False, True:
        with pytest.raises(PatchError, match="conflicts are left"):
            done.apply("a", "new/c", merge=True)
        if resolves:
            sh("echo both > a")
            assert done.apply() and sh("cat a new/d") == "both\n"
        else:
            assert done.undo() and (sh("cat a"), (repo / "new").exists()) == ("mine\n", False)


def test_a_conflict_in_a_binary_file_is_refused_even_with_markers(repo, sh, job):
    done = job("printf 'x\\0' > a; touch c")
    sh("printf 'y\\0' > a")
    with pytest.raises(PatchError, match="'a', which is not text"):
        done.apply(merge=True)
    assert not (repo / "c").exists()


def test_a_job_from_another_has_both_patches_and_its_checks(repo, agent, run, job):
    job("echo fixed > a", verify="grep -q fixed a")
    agent.does("grep -q fixed a; touch c")
    result = run(from_="last", allow="edit", apply=True)
    assert ([file.path for file in result.changes.files], result.verdict) == (
        ["a", "c"],
        "verified",
    )


@pytest.mark.parametrize(("work", "fails"), [("echo both > a", None), ("true", "apply_failed")])
def test_a_job_from_another_gets_a_conflict_to_resolve(work, fails, repo, sh, agent, run, job):
    first = job("echo theirs > a")
    sh("echo mine > a; git commit -qam mine")
    agent.does(f"grep -q '^<<<<<<<' a; {work}")
    run(from_=first.id, allow="edit", apply=True, fails=fails)
    assert "conflict markers.\n- a" in agent.prompts[-1]
    assert sh("cat a") == ("mine\n" if fails else "both\n")


@pytest.mark.parametrize(("work", "fails"), [("echo both > a", None), ("true", "apply_failed")])
@pytest.mark.parametrize("check", [{}, {"verify": "true", "verify_once": True}])
def test_conflict_markers_that_are_left_cause_a_retry(
    check, work, fails, repo, sh, agent, run, job
):
    job("echo theirs > a")
    sh("echo mine > a")
    agent.does("true", work)
    run(from_="last", allow="edit", retries=1, fails=fails, **check)
    assert len(agent.prompts) == 3 and agent.prompts[-1].endswith("conflict markers.\n- a")


def test_conflict_markers_do_not_land_by_way_of_a_further_job(repo, sh, agent, run, job):
    job("echo theirs > a")
    sh("echo mine > a")
    agent.does("true")
    for _ in range(2):
        run(from_="last", allow="edit", apply=True, fails="apply_failed")
    assert sh("cat a") == "mine\n"
