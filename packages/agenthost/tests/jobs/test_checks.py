"""A job's checks and budgets, with its workplace and its conversation."""

import pytest

from agenthost.checks import command

IS_FIXED = "echo a says $(cat a); grep -q fixed a"
READ = {"sessionUpdate": "tool_call", "toolCallId": "c", "title": "Read", "kind": "read"}


def spent(tokens):
    return {"answer": {"usage": {"inputTokens": tokens, "outputTokens": 1, "totalTokens": 1}}}


@pytest.mark.parametrize("copy", [False, True])
def test_the_same_conversation_is_told_the_failure(copy, repo, agent, run):
    agent.does(["echo bad > a", spent(10)], ["echo fixed > a", spent(20)])
    result = run(copy=copy, apply=copy, allow="edit", verify=IS_FIXED, retries=3).as_json()
    last = {"command": IS_FIXED, "exit_code": 0, "output": "a says fixed\n", "attempts": 2}
    assert (result["verify"], result["messages"]) == (last, ["Done.", "Done."])
    assert result["tokens"] == {"input": 30, "output": 2, "cached": 0}
    assert "a says bad" in agent.prompts[1]
    assert ((repo / "a").read_text(), len(agent.launches)) == ("fixed\n", 1)


def test_a_copy_is_verified_afresh_and_what_passed_is_the_patch(repo, agent, changed):
    agent.does("echo new > a; touch built")
    agent.at_exit = "echo too late > a"
    check = "grep -q new a && test ! -e built && git log && touch litter"
    assert changed(copy=True, apply=True, allow="edit", verify=check) == ["a"]
    assert (repo / "a").read_text() == "new\n"


def test_a_retry_that_is_cut_short_leaves_its_own_work_and_the_last_verification(repo, agent, run):
    agent.does("echo bad > a", ["echo half > c", {"answer": {"stopReason": "refusal"}}])
    result = run(copy=True, verify=IS_FIXED, retries=1, fails="stopped")
    assert ([file.path for file in result.changes.files], result.verify.attempts) == (["a", "c"], 1)


@pytest.mark.parametrize(
    ("turn", "options", "kind"),
    [
        ([{"answer": {"stopReason": "refusal"}}], {}, "stopped"),
        ([{"silent": True}], {}, "empty_turn"),
        ("echo new > a", {"copy": True, "deny": "edit"}, "denied"),
    ],
)
def test_a_job_that_has_failed_is_not_verified(turn, options, kind, repo, agent, run):
    agent.does(turn)
    assert run(verify="true", retries=1, fails=kind, **options).verify is None


def test_what_a_check_mends_joins_the_patch_and_its_other_writes_do_not(repo, agent, run):
    agent.does("echo bad > a")
    mends = "grep -q good a || { echo good > a; echo other > app/b; touch litter; false; }"
    result = run(copy=True, apply=True, allow="edit", verify=mends)
    assert [file.path for file in result.changes.files] == ["a"]
    assert ((repo / "a").read_text(), (repo / "app/b").read_text()) == ("good\n", "b\n")


def test_a_check_that_rewrites_the_work_and_still_fails_leaves_it_as_it_was(repo, agent, run):
    agent.does("echo precious > a")
    result = run(copy=True, verify="echo junk > a; false", fails="verify_failed")
    assert "+precious" in result.changes.patch.read_text()


def test_several_checks_run_in_order_in_one_tree_and_all_must_pass(repo, agent, run):
    agent.does("echo fixed > a")
    lines = ["touch built", "test -e built && grep -q fixed a", "exit 3", "true"]
    result = run(copy=True, verify=lines, fails="verify_failed")
    assert [(c.before, c.exit_code) for c in result.checks] == [(0, 0), (1, 0), (3, 3), (0, 0)]
    assert (result.verdict, result.verify.command, result.tests) == ("failed", "exit 3", None)


@pytest.mark.parametrize(
    ("work", "options", "verdict", "runs"),
    [
        ("echo fixed > a", {}, "verified", ["fixed old", "old old", "old old"]),
        ("echo fixed > a", {"verify_once": True}, "passed", ["fixed old"]),
        ("echo fixed > a", {"copy": False}, "verified", ["old old", "old old", "fixed old"]),
        ("echo fixed > a; echo new > qa", {}, "verified", ["fixed new", "old old", "old old"]),
        (
            "echo fixed > a; echo new > qa",
            {"tests": "qa"},
            "verified",
            ["fixed new", "old old", "old old", "fixed old"],
        ),
    ],
)
def test_which_runs_are_made(work, options, verdict, runs, repo, agent, run, tmp_path):
    (repo / "qa").write_text("old\n")
    agent.does(work)
    check = f"echo $(cat a qa) >> {tmp_path}/runs; grep -q fixed a"
    assert run(**{"copy": True, "allow": "edit"} | options, verify=check).verdict == verdict
    assert (tmp_path / "runs").read_text().splitlines() == runs


def test_a_report_that_a_check_writes_in_the_folder_is_no_work(repo, agent, run):
    assert run(verify="echo $$ > junit.xml").verdict == "unchanged"


def test_old_tests_that_never_end_lower_the_verdict_and_fail_nothing(repo, agent, run, monkeypatch):
    monkeypatch.setattr(command, "SECONDS_OF_A_MIXED_RUN", 0.1)
    (repo / "test.sh").write_text("! grep -q fixed a || sleep 1000\n")
    agent.does("echo fixed > a; echo true > test.sh")
    assert run(copy=True, verify="sh test.sh").verdict == "tests_changed"


@pytest.mark.parametrize(
    ("verify", "turns", "attempts"),
    [
        ("no-such-program", ["echo 1 > a", "echo 2 > a"], 1),
        ("false", ["echo 1 > a", "echo 2 > a", "true"], 3),
    ],
)
def test_retries_end_when_they_cannot_help(verify, turns, attempts, repo, agent, run):
    agent.does(*turns)
    result = run(copy=True, verify=verify, retries=9, fails="verify_failed")
    assert result.verify.attempts == len(agent.prompts) == attempts


def test_steps_are_counted_over_the_retries(agent, run):
    agent.does([{"update": READ | {"status": "completed"}}])
    assert run(verify="false", retries=9, max_steps=2, fails="budget").verify.attempts == 2


def test_the_cost_is_the_one_that_the_agent_reports(agent, run, caplog):
    cost = {"amount": 0.75, "currency": "USD"}
    usage = {"update": {"sessionUpdate": "usage_update", "used": 1, "size": 2, "cost": cost}}
    agent.does([usage, {"wait_for": "cancel"}])
    assert "0.75 USD" in run(max_cost=0.5, fails="budget").error.message
    agent.does([usage])
    run(max_cost=0.75)
    assert "no cost" not in caplog.text
    agent.does([])
    run(max_cost=1)
    assert "reported no cost" in caplog.text
