"""What a job changed in its folder or its copy, and what the policy makes of that."""

import shutil

import pytest

from agenthost import PatchDenied, find_job
from agentregistry import Registry

FIX = "echo new > a"
DENY = 'allow = ["edit"]\n[[rules]]\ndecision = "deny"\npaths = ["{}"]'


def test_nothing_is_compared_outside_a_repository_or_in_an_ignored_folder(agent, run, changed, sh):
    agent.does(FIX)
    assert run().changes is None
    sh("git init -q; echo built > .gitignore; mkdir built")
    assert run(cwd="built").changes is None
    agent.does("echo newer > a")
    assert changed(cwd="built", copy=True) == ["a"]


def test_a_job_that_failed_is_not_applied(repo, agent, run):
    agent.does([FIX, {"answer": {"stopReason": "max_tokens"}}])
    assert not run(copy=True, apply=True, allow="edit", fails="stopped").changes.applied
    assert (repo / "a").read_text() == "old\n"


@pytest.mark.parametrize(
    ("policy", "work", "switches", "kind"),
    [
        ('allow = ["edit"]', FIX, "copy apply", None),
        ("", FIX, "copy", None),
        ("", FIX, "copy apply", "unasked"),
        ("", FIX, "copy strict", "unasked"),
        (DENY.format("a"), FIX, "copy", "denied"),
        (DENY.format("REPO/a"), FIX, "copy apply", "denied"),
        (DENY.format("a"), "mv a z", "copy", "denied"),
        (DENY.format("a"), "echo new > z", "copy apply", None),
        ('allow = ["edit"]\ndeny = ["delete"]', "rm a", "copy", "denied"),
        (DENY.format("a"), FIX, "", None),
        (DENY.format("a"), FIX, "strict", "denied"),
        ("", FIX, "strict", "unasked"),
        ('allow = ["edit"]', FIX, "strict", None),
        (DENY.format("c"), "echo c >> .gitignore; touch c", "strict", "denied"),
    ],
)
def test_the_policy_judges_what_changed(policy, work, switches, kind, repo, agent, run, sh):
    (file := repo.parent / "policy.toml").write_text(policy.replace("REPO", str(repo)))
    agent.does(work)
    result = run(policy=file, fails=kind, **dict.fromkeys(switches.split(), True))
    applied = "copy" not in switches or ("apply" in switches and not kind)
    assert result.changes.applied == applied == bool(sh("git status --short"))
    if "copy" in switches and kind == "denied":
        with pytest.raises(PatchDenied):
            find_job(result.job_id).apply()
    elif not applied:
        assert find_job(result.job_id).apply()


def test_what_a_check_writes_in_place_is_not_blamed_on_the_agent(repo, changed):
    assert changed(strict=True, verify="date > report") == ["report"]


def test_a_rule_with_a_full_path_allows_the_same_edit_in_a_copy(repo, agent, run):
    rule = f'[[rules]]\ndecision = "allow"\npaths = ["{repo}/app/**"]'
    (file := repo.parent / "policy.toml").write_text(rule)
    agent.does([{"write": "app/b"}])
    assert run(copy=True, apply=True, policy=file).changes.applied


@pytest.mark.parametrize(("also", "kind"), [("true", None), ("echo more > c", "unasked")])
def test_a_yes_covers_its_own_file_only(also, kind, repo, agent, run):
    agent.does([{"ask": {"kind": "edit", "locations": ["a"]}}, FIX, also])
    result = run(copy=True, apply=True, ask=lambda question: True, fails=kind)
    assert result.changes.applied == (not kind)


def test_a_named_session_goes_on_in_its_copy(repo, agent, run, changed, state):
    agent.does(f"{FIX}; echo x > built")
    run(session="s", copy=True, allow="edit")
    agent.does("test -e built; cp a c")
    assert (changed(session="s", allow="edit"), (repo / "c").exists()) == (["a", "c"], False)
    # What an earlier job was allowed to change needs no second yes.
    assert run(session="s", apply=True).changes.applied
    assert (repo / "c").read_text() == "new\n"
    agent.does("echo d > d")
    assert changed(session="s") == ["d"]
    with Registry.open() as registry:
        assert registry.sessions.get("s").cwd == str(repo)
        registry.sessions.remove("s")
    assert list((state / "copies").iterdir()) == []
    assert find_job("last").apply() and (repo / "d").exists()


def test_a_sessions_copy_outlasts_the_objects_of_the_original(repo, agent, run, changed):
    agent.does("echo more >> a")
    run(copy=True, session="s")
    shutil.rmtree(repo / ".git/objects")
    (repo / ".git/objects").mkdir()
    assert changed(session="s") == ["a"]


def test_what_was_undone_is_in_a_sessions_next_patch_again(repo, agent, run, sh):
    jobs = []
    for name in "xyz":
        if name == "z":
            assert jobs[1].apply() and jobs[0].undo(force=True)
        agent.does(f"echo {name} > {name}")
        jobs.append(find_job(run(copy=True, session="s").job_id))
    jobs[2].apply()
    assert sh("git status --short").split()[1::2] == ["x", "y", "z"]
