"""Verdicts with no agent, follow-ups' checks, and that what lands is what has passed."""

import pytest

from agenthost import Task, batch_sync, find_job, run_sync, verify_sync
from agenthost.checks import running
from agenthost.checks.runs import Run
from agenthost.jobs.control import Control
from agenthost.jobs.options import read_options
from agenthost.jobs.verify import Verifier
from agenthost.sandbox.obstacles import Obstacle
from agenthost.state.events import Notice, Verified
from agentregistry import AgentConfig, Registry

IS_FIXED = "grep -q fixed a"
NOT_BOTH = "! { test -e one && test -e two; }"
IN_A_COPY = {"copy": True, "allow": "edit"}


def verdict(*job, **options):
    result = verify_sync(*job, copy=True, **options)
    return result.verdict or result.error.message


def paths(result):
    return [file.path for file in result.changes.files]


def test_uncommitted_work_is_judged_and_left_alone(repo, sh):
    assert verdict(verify="true") == "unchanged"
    sh("echo fixed > a; git add a; rm app/b; touch new built")
    before = sh("git status --porcelain --ignored; cksum .git/index")
    result = verify_sync(copy=True, verify=f"touch litter; {IS_FIXED}")
    assert (result.verdict, paths(result)) == ("verified", ["a", "app/b", "new"])
    assert sh("git status --porcelain --ignored; cksum .git/index") == before


def test_a_branch_is_judged_from_where_it_left_its_base(repo, sh):
    sh("git branch base; echo fixed > a; git commit -qam fix; git switch -q base")
    sh("echo fixed > a; touch later; git add -A; git commit -qm later; git switch -q -")
    result = verify_sync(base="base", copy=True, verify=IS_FIXED)
    assert (result.verdict, paths(result)) == ("verified", ["a"])


def test_files_that_git_stores_in_another_form_are_no_changes(repo, sh):
    sh("echo '* text eol=crlf' > .gitattributes; git add -A; git commit -qm crlf")
    sh("rm a app/b; git checkout -q .; printf 'old\\r\\nfixed\\r\\n' > a")
    result = verify_sync(copy=True, verify=IS_FIXED)
    assert [(f.path, f.lines_added, f.lines_removed) for f in result.changes.files] == [("a", 1, 0)]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "there is no check to run"),
        ({"verify": "true", "base": "nowhere"}, "cannot find where this branch left 'nowhere'"),
        ({"verify": "true", "base": "--all"}, "cannot find where this branch left '--all'"),
        ({"verify": "true", "accept": "all"}, "`accept` must be"),
        ({"verify": "true", "tests": "[a"}, "`tests` must be a glob"),
        ({"verify": "true", "cwd": ".."}, "is no git repository"),
        ({"verify": "true", "job": "last", "base": "HEAD"}, "not both"),
    ],
)
def test_a_mistake_is_named(options, problem, repo):
    assert problem in verdict(**options)


@pytest.mark.slow
def test_a_job_is_judged_by_its_own_checks_over_the_folder_as_it_is(repo, sh, agent, run):
    agent.does("echo fixed > a; touch one")
    job = run(**IN_A_COPY, verify=[IS_FIXED, NOT_BOTH]).job_id
    assert verdict(job) == "verified"
    find_job(job).apply()
    assert verdict(job) == "verified"
    sh("git checkout -q .; rm one")
    assert verdict(job) == "verified"
    sh("touch two")
    assert (verdict(job), verdict(job, verify=IS_FIXED)) == ("failed", "verified")


@pytest.mark.parametrize(("users", "fails"), [("other", None), ("two", "apply_failed")])
def test_a_patch_lands_on_a_changed_folder_only_if_it_passes_there(users, fails, repo, agent, run):
    agent.does(f"touch one {repo}/{users}")
    result = run(**IN_A_COPY, apply=True, verify=NOT_BOTH, fails=fails)
    assert (repo / "one").exists() == result.changes.applied == (not fails)


def test_an_edit_during_the_second_run_of_the_checks_is_noticed_too(repo, agent, run):
    agent.does(f"touch one {repo}/other")
    check = f"test ! -e other || touch {repo}/two; {NOT_BOTH}"
    run(
        **IN_A_COPY,
        apply=True,
        verify=check.replace(str(repo), f"{repo}/../project"),
        fails="apply_failed",
    )


def test_a_pass_that_needs_a_rewrite_is_neither_verified_nor_landed(repo, sh, agent, run):
    mends = f"sed -i /BAD/d a; {IS_FIXED}"
    sh("printf 'fixed\\nBAD\\n' > a")
    assert verdict(verify=mends) == "passed"
    sh("git checkout -q a")
    agent.does(f"echo fixed > a; touch {repo}/other")
    rewrites = "test ! -e other || echo more >> a"
    assert (
        "rewrite 'a'"
        in run(**IN_A_COPY, apply=True, verify=rewrites, fails="apply_failed").error.message
    )


def test_a_line_with_a_secret_is_not_saved_and_is_asked_for_again(
    repo, agent, run, state, monkeypatch
):
    monkeypatch.setenv("MY_TOKEN", "very-secret-value")
    agent.does(f"touch one {repo}/other")
    run(**IN_A_COPY, session="s", apply=True, verify="test very-secret-value = $MY_TOKEN")
    assert not [f for f in state.rglob("*") if f.is_file() and b"very-secret" in f.read_bytes()]
    assert "secret in it" in run(session="s", fails="usage").error.message
    run(session="s", verify="true")


def test_a_patch_of_a_batch_may_not_fail_the_check_of_one_that_has_landed(repo, agent):
    agent.does('touch "$(basename "$(pwd -P)" | sed s/project/one/)"')
    tasks = [Task("first", verify="test ! -e app/app"), Task("second", cwd="app")]
    result = batch_sync("fake", "go", tasks=tasks, allow="edit", apply=True)
    assert [cell.applied for cell in result.cells] == [True, False]


def test_a_patch_is_not_checked_again_on_a_folder_that_is_as_it_was(repo, agent, run, tmp_path):
    agent.does("touch one")
    run(**IN_A_COPY, apply=True, verify=f"echo run >> {tmp_path}/runs", verify_once=True)
    assert (tmp_path / "runs").read_text() == "run\n"


def test_two_patches_of_a_batch_that_fail_together_do_not_both_land(repo, agent):
    agent.does('touch "$(basename "$(pwd -P)" | sed s/project/one/)"')
    (repo / "two").mkdir()
    (repo / "two/keep").touch()
    check = "cd $(git rev-parse --show-toplevel); ! { test -e one && test -e two/two; }"
    tasks = [Task("first"), Task("second", cwd="two")]
    result = batch_sync("fake", "go", tasks=tasks, allow="edit", verify=check, apply=True)
    assert [(cell.applied, cell.error and cell.error.kind) for cell in result.cells] == [
        (True, None),
        (False, "apply_failed"),
    ]


def test_a_named_batch_goes_by_what_the_folder_has_now(repo, sh, agent):
    def again():
        options = {"allow": "edit", "verify": [IS_FIXED, "test ! -e stop"], "apply": True}
        return batch_sync("fake", "go", name="it", **options).cells[0].applied

    agent.does("echo fixed > a")
    assert again()
    sh("git checkout -q .")
    assert again() and (repo / "a").read_text() == "fixed\n"
    sh("git checkout -q .; touch stop; git add stop; git commit -qm stop")
    assert not again()
    assert ((repo / "a").read_text(), len(agent.prompts)) == ("old\n", 1)


def test_a_race_prefers_the_better_verdict_and_runs_the_start_state_once(repo, agent, tmp_path):
    nth = f"echo >> {tmp_path}/turns; n=$(wc -l < {tmp_path}/turns)"
    agent.does(
        f"{nth}; case $n in 2) touch other;; 3) echo fixed > a; echo {IS_FIXED} > test.sh; esac"
    )
    check = f"git status --porcelain | wc -l >> {tmp_path}/runs; test ! -e test.sh || sh test.sh"
    options = {"allow": "edit", "verify": check, "attempts": 4, "parallel": 1}
    result = batch_sync("fake", "go", **options, first=True, apply=True)
    assert [(cell.verdict, cell.applied) for cell in result.cells] == [
        ("unchanged", False),
        ("passed", False),
        ("verified", True),
        (None, False),
    ]
    # One run on a clean tree is the first job's own, after its turn.
    assert (tmp_path / "runs").read_text().split().count("0") == 2


@pytest.mark.parametrize(
    ("verify", "could_not_run"), [("true", False), ("false", False), ("no-such-program", True)]
)
def test_a_batch_tells_a_job_that_could_not_run(verify, could_not_run, repo, agent):
    result = batch_sync("fake", "go", verify=verify)
    assert (result.ok, result.cells[0].could_not_run) == (False, could_not_run)


@pytest.mark.slow
@pytest.mark.parametrize("follow_up", [{"session": "s"}, {"continue_": True}])
def test_a_follow_up_in_a_copy_keeps_its_checks_and_denials(follow_up, repo, agent, run, tmp_path):
    (policy := tmp_path / "policy.toml").write_text(
        'allow = ["edit"]\n[[rules]]\ndecision = "deny"\npaths = ["app/b"]\n'
    )
    agent.does("echo fixed > a")
    first = {"session": follow_up.get("session"), "policy": policy}
    assert run(copy=True, verify=IS_FIXED, **first).verdict == "verified"
    agent.does("true")
    assert run(**follow_up).verdict is None
    agent.does("echo broken > a")
    assert run(**follow_up, allow="all", retries=1, fails="verify_failed").verify.attempts == 2
    agent.does("true")
    run(**follow_up, fails="verify_failed")
    assert run(**follow_up, verify="grep -q broken a").verdict == "verified"
    agent.does("echo new > app/b")
    run(**follow_up, allow="all", fails="denied")


def test_a_host_that_a_jobs_code_tries_is_named_once_without_its_agents_secret(
    repo, agent, run, monkeypatch
):
    async def run_check(line, site, tree, on_blocked):
        on_blocked("hunter2hunter2.example.com:443")
        return Run(0), ()

    with Registry.open() as registry:
        config = AgentConfig(command="fake", profile={}, env={"API_TOKEN": "hunter2hunter2"})
        registry.agents.create("keyed", config)
    agent.does("echo fixed > a")
    run_sync("keyed", "go", **IN_A_COPY)
    monkeypatch.setattr(running, "run_check", run_check)
    [host] = verify_sync("last", copy=True, verify="true").blocked_hosts
    assert host.endswith(".example.com:443") and "hunter2" not in host


@pytest.mark.anyio
@pytest.mark.parametrize("once", [True, False])
async def test_a_notice_follows_the_failure_that_it_explains(repo, sh, monkeypatch, once):
    async def fail(*_):
        return Run(1, "no"), [Obstacle("it is hidden", ())]

    monkeypatch.setattr(running, "run_check", fail)
    sh("echo changed > a")
    seen = []
    options = read_options(
        {"copy": True, "verify": "false", "verify_once": once}, "verify", "python"
    )
    await Verifier(options, Control(None), seen.append).run(None, None)
    assert [type(e) for e in seen if isinstance(e, Verified | Notice)] == [Verified, Notice]
