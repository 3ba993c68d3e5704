"""`--continue` and `--session`: which conversation goes on, in what, and on which terms."""

from pathlib import Path

import anyio
import pytest

from agenthost import BadRequest, connect, find_job, named_session
from agenthost.jobs.follow_up import inherit
from agenthost.jobs.options import read_options
from agenthost.jobs.saved_job import record_of
from agenthost.workplaces.terms import Terms
from agentregistry import Registry

COPY = {"copy": True, "allow": "edit"}
KINDS = {"folder": {}, "copy": {"copy": True}, "isolated": {"isolate": True}}


def transcript(name):
    with Registry.open() as registry:
        return registry.sessions.transcript(name)


def terms_of(result):
    return record_of(find_job(result.job_id)).facts.terms


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("first", "then"), [({"session": "s"}, {"session": "s"}), ({}, {"continue_": True})], ids=str
)
def test_a_follow_up_hides_all_that_its_conversation_hid(kind, first, then, repo, agent, run, sh):
    began = terms_of(run(hide="app/b", **KINDS[kind], **first))
    assert began == Terms(kind, repo, sh("git rev-parse HEAD").strip(), (repo / "app/b",))
    assert terms_of(run(**then)) == began
    run(hide="a", **then)
    assert terms_of(run(**then)).hidden == (repo / "app/b", repo / "a")
    assert {repo / "app/b", repo / "a"} <= set(agent.launches[-1].site.view.hidden)


def test_a_job_that_sent_no_prompt_adds_nothing_to_its_sessions_terms(repo, run):
    run(session="s")
    run(session="s", hide="a", mode="missing", fails="usage")
    assert terms_of(run(session="s")).hidden == ()


def test_a_sessions_copy_stays_on_the_commit_that_it_started_from(repo, run, sh):
    began = terms_of(run(session="s", copy=True)).head
    sh("git commit -qm later --allow-empty")
    assert terms_of(run(session="s")).head == began != terms_of(run(copy=True)).head


def test_a_plain_connection_cannot_take_over_a_session_that_hides_paths(repo, run):
    async def take_over():
        with Registry.open() as registry:
            async with (
                connect(registry.resolve("fake")) as conn,
                named_session(conn, registry, "s"),
            ):
                pass

    run(session="s", hide="a")
    with pytest.raises(BadRequest, match="hides some paths"):
        anyio.run(take_over)


@pytest.mark.parametrize(
    ("began", "typed", "stored", "in_effect"),
    [
        ("isolated", "", "--apply --pass-env", "isolate apply pass_env"),
        ("isolated", "", "--copy --apply", "isolate apply"),
        ("copy", "", "--apply --pass-env", "copy apply"),
        ("folder", "", "--apply --pass-env", ""),
        ("isolated", "apply", "", "isolate apply"),
        ("isolated", "copy", "", "works isolated"),
        ("copy", "", "--isolate", "works in a copy"),
        ("folder", "", "--copy", "works in the folder"),
        ("folder", "apply", "", "only a copy's patch"),
    ],
)
def test_defaults_are_settled_after_inheritance(began, typed, stored, in_effect):
    stored = {flag: ["NAME"] * (flag == "--pass-env") for flag in stored.split()}
    options = read_options(dict.fromkeys(typed.split(), True), "run", stored=stored)
    try:
        options = inherit(options, Terms(began, Path("/p"))).settled()
    except BadRequest as error:
        assert in_effect and in_effect in str(error)
    else:
        names = [
            name for name in ("copy", "isolate", "apply", "pass_env") if getattr(options, name)
        ]
        assert names == in_effect.split()


def test_a_job_that_sent_no_prompt_is_passed_over(run):
    first = run()
    run(mode="missing", fails="usage")
    run(continue_=True)
    assert [turn.prompt for turn in transcript(f"job-{first.job_id}")] == ["go", "go"]


def test_the_first_jobs_denied_call_is_shown_as_denied(agent, run):
    read = {"sessionUpdate": "tool_call", "toolCallId": "r", "title": "Read", "kind": "read"}
    agent.does([{"update": read | {"status": "completed"}}, {"ask": {"kind": "edit"}}])
    name = f"job-{run().job_id}"
    run(continue_=True)
    assert [turn.tool_outcomes for turn in transcript(name)] == [("completed", "denied")] * 2


def test_a_copy_comes_back_with_its_patch(repo, agent, run, changed):
    agent.does("echo new > a")
    first = run(**COPY)
    (repo / "app/b").write_text("mine\n")
    agent.does("cat a app/b > c")
    assert changed(continue_=True, allow="edit") == ["a", "c"]
    assert (agent.folders[1], (repo / "a").read_text()) == (agent.folders[0], "old\n")
    find_job(first.job_id).apply()
    assert changed(continue_=True, allow="edit", apply=True) == ["c"]
    assert (repo / "c").read_text() == "new\nmine\n"


def test_what_the_first_job_was_allowed_needs_no_second_yes(repo, agent, run):
    agent.does("echo new > a")
    run(**COPY)
    run(continue_=True, apply=True)
    assert (repo / "a").read_text() == "new\n"


def test_an_applied_patch_is_in_the_next_only_if_undone(repo, agent, run, changed):
    agent.does("echo new > a")
    first = run(**COPY, apply=True)
    agent.does("cat a > c")
    assert changed(continue_=True) == ["c"]
    find_job(first.job_id).undo()
    assert changed(continue_=True) == ["a", "c"]


def test_a_patch_that_no_longer_fits_changes_nothing(repo, agent, run, changed):
    agent.does("echo new > a")
    run(**COPY)
    (repo / "a").write_text("mine\n")
    assert "does not fit" in run(continue_=True, fails="usage").error.message
    with Registry.open() as registry:
        assert registry.sessions.list() == []
    (repo / "a").write_text("old\n")
    assert changed(continue_=True) == ["a"]


def test_a_copy_of_a_plain_folder_comes_back(agent, run):
    agent.does("echo line >> a")
    run(**COPY)
    assert run(continue_=True).changes.patch.read_text().count("+line") == 2
