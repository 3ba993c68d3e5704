"""Every way of following up keeps a conversation's workplace, and what is hidden in it."""

import json
from pathlib import Path

import pytest

from contenox_e2e.box import as_the_agent
from contenox_e2e.marks import exhaustive
from contenox_e2e.repositories import git, make_repository

SESSION = ["--session", "s"]
# For each way: the options of the first job, and those of the follow-up.
WAYS = {
    "--session": (SESSION, SESSION),
    "--continue": ([], ["--continue"]),
    "--keep": ([*SESSION, "--keep", "600"], [*SESSION, "--keep", "600"]),
    "--detach": ([*SESSION, "--detach"], [*SESSION, "--detach"]),
}
KINDS = {
    "folder": ["--allow", "all"],
    "copy": ["--copy", "--allow", "all"],
    "isolated": ["--isolate"],
}

pytestmark = pytest.mark.parametrize("box", ["old bwrap, user"], indirect=True)


@pytest.fixture
def project(box):
    box.plant({"notes/key": "SECRET\n"})
    return make_repository(box.workspace, {"a": "old\n", "private": "SECRET\n"})


# CI has each way in isolation, and two of them in each other workplace.
@pytest.mark.parametrize(
    ("kind", "way"),
    [
        (kind, way) if kind == "isolated" or (row + column) % 2 else exhaustive(kind, way)
        for row, kind in enumerate(KINDS)
        for column, way in enumerate(WAYS)
    ],
)
def test_a_follow_up_keeps_the_terms(kind, way, box, project):
    box.declare(as_the_agent("cat private ~/notes/key; echo new >> a; echo looked"))
    hide, allow = ["--hide", "private", "--hide", "~/notes/k*"], ["--allow", "all"]
    box.contenox("run", "mock", "one", *KINDS[kind], *hide, *WAYS[way][0])
    box.contenox("run", "mock", "two", *allow, *WAYS[way][1])
    assert box.contenox("job", "watch", "last").stdout.split() == ["looked"]
    assert (project / "a").read_text() == ("old\nnew\nnew\n" if kind == "folder" else "old\n")
    records = Path(box.env["CONTENOX_HOME"]).glob("jobs/*/job.json")
    terms = {
        "version": 1,
        **dict.fromkeys(["set_up", "checks", "denials"]),
        "kind": kind,
        "root": str(project),
        "head": git(project, "rev-parse", "HEAD").strip(),
        "hidden": [
            str(project / "private"),
            str(box.home / "notes/k*"),
            str(box.home / "notes/key"),
        ],
    }
    assert [json.loads(record.read_text())["terms"] for record in records] == [terms, terms]
    if way == "--keep":
        box.contenox("session", "stop", "s")


def test_stored_defaults_hold_in_an_isolated_sessions_follow_up(box, project):
    box.env["GIVEN"] = "given"
    box.declare(as_the_agent("echo $GIVEN > a; echo done"))
    box.contenox("run", "mock", "one", "--isolate", *SESSION)
    box.contenox("agent", "set", "mock", "--apply", "--pass-env", "GIVEN", "--copy")
    box.contenox("run", "mock", "two", *SESSION)
    assert (project / "a").read_text() == "given\n"


@pytest.mark.parametrize("policy", [[], ["--allow", "all"]], ids=["read-only", "writable"])
def test_a_hidden_file_is_hidden_in_a_copy_and_from_its_check(policy, box, project):
    options = ["--copy", "--hide", "private", "--verify", "cat a; ! grep SECRET private", *policy]
    steps = [{"spawn": ["sh", "-c", '! grep SECRET "$0/private"', "${cwd}"], "wait": True}]
    result = box.job([*steps, {"say": "Done."}], *options)
    assert (result["verify"]["exit_code"], result["changes"]["files"]) == (0, [])


def test_what_a_glob_hid_stays_hidden_in_the_copy_after_the_folder_has_lost_it(box, project):
    look = as_the_agent("cat private; echo looked")
    box.job(look, "--isolate", "--hide", "priv*", *SESSION)
    (project / "private").unlink()
    assert box.job(look, *SESSION)["text"].split() == ["looked"]


def test_a_check_cannot_rewrite_the_policy_file(box, project):
    (project / "policy.toml").write_text('allow = ["edit"]')
    options = ["--sandbox", "--policy", "policy.toml", "--verify", "echo > a; echo > policy.toml"]
    assert "Read-only" in box.job([{"say": "Done."}], *options, expect=7)["verify"]["output"]
