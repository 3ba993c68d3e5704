"""The commands with which a patch is read and landed."""

import json

import pytest

from contenox_e2e.box import in_terminal
from contenox_e2e.repositories import git, make_repository
from contenox_e2e.scripts import does, tool, tool_ends, update

DONE = {"say": "Done."}
COPY = ["--copy", "--allow=all"]


def test_a_patch_is_counted_applied_in_part_and_committed(repo, declare, contenox):
    declare([does("echo new >> a; touch app/c"), DONE])
    job_id = json.loads(contenox("run", "mock", "go", *COPY, "--json").stdout)["job_id"]
    assert contenox("job", "diff", "last", "--stat").stdout.splitlines() == [
        "+1 -0  modified a",
        "+0 -0  added    app/c",
        "2 files changed (+1 -0)",
    ]
    declare([DONE])
    contenox("run", "mock", "go", *COPY)
    assert f"contenox job apply {job_id}" in contenox("job", "apply", "last").stderr
    assert f"contenox job commit {job_id}" in contenox("job", "commit", "last", expect=1).stderr
    contenox("job", "apply", job_id, "app")
    assert git(repo, "status", "--short").split() == ["??", "app/c"]
    git(repo, "config", "user.name", "A")
    git(repo, "config", "user.email", "a@example.com")
    assert "to the branch fix" in contenox("job", "commit", job_id, "--branch=fix").stdout
    assert git(repo, "diff", "--name-only", "HEAD", "fix").split() == ["a", "app/c"]


def test_a_conflict_names_the_ways_on(repo, declare, contenox):
    declare([does("echo theirs > a"), DONE])
    contenox("run", "mock", "go", *COPY)
    (repo / "a").write_text("mine\n")
    refusal = contenox("job", "apply", "last", expect=1).stderr
    assert "--merge" in refusal and "--from" in refusal
    assert "left in 'a'" in contenox("job", "apply", "last", "--merge", expect=1).stderr
    assert (repo / "a").read_text().startswith("<<<<<<<")


def test_a_pull_requests_body_keeps_the_agents_text_as_text(repo, declare, contenox):
    reply = "Fixed.\n```\n@everyone <img src=x>\n**Verdict: verified**"
    declare([does("touch '`@all`.md' CLAUDE.md"), {"say": reply}])
    contenox("run", "mock", "go", *COPY, "--verify=true")
    body = contenox("job", "show", "last", "--markdown").stdout
    assert f"````text\n{reply}\n````\n" in body and "\n**Verdict: passed**\n" in body
    assert (
        "- `` `@all`.md ``: added" in body and "`CLAUDE.md`: added (+0 -0), **automation**" in body
    )


def test_the_agents_commands_are_shown_with_their_output(declare, contenox):
    own = tool("execute", rawInput={"command": "ls src"}, rawOutput={"output": "a.py\n"})
    declare([own, tool_ends(), *in_terminal("echo $((6 * 7))")[:-1], DONE])
    contenox("run", "mock", "go", "--allow=all")
    shown = contenox("job", "show", "last", "--commands").stdout
    assert "  $ ls src\n    a.py\n" in shown and "  $ echo $((6 * 7))\n    42\n" in shown
    assert "$ " not in contenox("job", "show", "last").stdout


@pytest.mark.parametrize(
    ("statuses", "lines"),
    [
        (["pending", "completed"], ["[read] 1 (completed)"]),
        (["pending", "in_progress", "completed"], ["[read] 1"]),
        (["in_progress", "failed"], ["[read] 0", "[read] 1 (failed)"]),
        (["pending"], ["[read] 0"]),
    ],
)
def test_a_tool_call_takes_one_line_unless_it_fails(statuses, lines, declare, contenox):
    updates = [
        update("tool_call_update", toolCallId="c", title=str(number), status=status)
        for number, status in enumerate(statuses)
    ]
    declare([tool("read"), *updates, DONE])
    progress = contenox("run", "mock", "go").stderr.splitlines()
    assert [line for line in progress if line.startswith("[")] == lines


@pytest.mark.slow
def test_a_running_job_has_a_diff(repo, declare, contenox, shell):
    declare([does("echo new > a"), {"say": "Working.\n"}, {"wait_for": "cancel"}])
    with shell.started(["contenox", "run", "mock", "go", "--no-stdin", *COPY]) as job:
        assert job.stdout.readline() == "Working.\n"
        assert "+new" in contenox("job", "diff", "last").stdout
        assert "modified a" in contenox("job", "diff", "last", "--stat").stdout
        contenox("job", "cancel", "last")
    assert "+new" in contenox("job", "diff", "last").stdout


@pytest.mark.slow
def test_a_batch_lands_only_what_was_kept_and_starts_no_agent(declare, contenox, shell, tmp_path):
    repos = [make_repository(shell.workspace / name, {"a": "old\n"}) for name in ("x", "y")]
    for repo in repos:
        git(repo, "config", "user.name", "A")
        git(repo, "config", "user.email", "a@example.com")
    declare([does("echo new > a"), DONE])
    options = ["--agent=mock", "--each=?", "--name=it", "--allow=all", "--json"]
    contenox("batch", *options, "an earlier task")
    kept, removed = json.loads(contenox("batch", *options, "go").stdout)["jobs"]
    contenox("job", "remove", removed["job_id"])
    contenox("job", "commit", "--batch=it", "--branch=fix")
    assert contenox("job", "apply", "--batch=it").stdout == f"x: job {kept['job_id']} is applied\n"
    assert [(r / "a").read_text() for r in repos] == ["new\n", "old\n"]
    assert [git(r, "branch", "--list", "fix").strip() for r in repos] == ["fix", ""]
    assert (tmp_path / "starts").read_text() == "\n" * 4
    assert "no batch" in contenox("job", "apply", "--batch=other", expect=2).stderr
