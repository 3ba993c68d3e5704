"""`--verify`, `--schema`, `--retries` and the budgets."""

import json
import shutil

import pytest

from agenthost import run_sync
from contenox_e2e.scripts import ask, does, tool, tool_ends

ECHO = {"say": "${prompt}"}
DONE = {"say": "Done."}
IS_FIXED = "echo a says $(cat a); grep -q fixed a"
SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}


@pytest.fixture
def schema(tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    return tmp_path / "schema.json"


def test_a_check_that_still_fails_is_exit_7_and_not_applied(repo, declare, contenox):
    declare([does("echo bad > a"), DONE])
    options = ["--copy", "--apply", "--allow", "edit", "--verify", IS_FIXED, "--retries", "1"]
    done = contenox("run", "mock", "go", *options, expect=7)
    assert (done.stdout, (repo / "a").read_text()) == ("Done.\n\nDone.\n", "old\n")
    assert done.stderr.count("  a says bad") == 2 and "failed (verify_failed)" in done.stderr


@pytest.mark.slow
def test_the_timeout_covers_a_verification_and_the_idle_timeout_does_not(declare, run_json):
    declare([DONE])
    assert run_json("--verify", "sleep 4", "--idle-timeout", "3")["verify"]["exit_code"] == 0
    error = run_json("--verify", "sleep 300", "--timeout", "4", expect=124)["error"]
    assert "waiting for the verification" in error["message"]


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
@pytest.mark.client_e2e
@pytest.mark.parametrize("where", [[], ["--copy"]], ids=["in place", "copy"])
def test_a_verification_runs_in_the_sandbox(where, repo, declare, run_json, tmp_path):
    declare([does("echo new > b"), DONE], start=False)
    check = f"grep new b && git status && touch built && ! touch {tmp_path}/outside"
    run_json(*where, "--cwd", "app", "--sandbox", "--allow", "edit", "--verify", check)
    assert not (tmp_path / "outside").exists()


def test_stdout_is_the_json_alone(declare, contenox, schema):
    answer = {"say": 'Here it is:\n```json\n{"n": 3}\n```\nAnything else?'}
    asked = {"check": "${prompt}", "expect": {"$contains": '"required": ["n"]'}}
    declare([asked, {"say": '{"n": 1}'}, tool("read"), tool_ends(), answer])
    assert contenox("run", "mock", "go", "--schema", schema).stdout == '{"n":3}\n'


@pytest.mark.slow
def test_the_agent_is_told_what_does_not_fit(declare, contenox, schema):
    told = {"check": "${prompt}", "expect": {"$contains": '$.n: "three" is not of type "integer"'}}
    declare([[{"say": '{"n": "three"}'}], [told, {"say": '{"n": 3}'}]])
    failed = contenox("run", "mock", "go", "--schema", schema, expect=7)
    assert failed.stdout == "" and "$.n" in failed.stderr
    assert run_sync("mock", "go", schema=SCHEMA, retries=1).value == {"n": 3}


def test_a_bad_schema_is_refused_before_the_start(declare, run_json, schema, tmp_path):
    declare([DONE])
    schema.write_text('{"type": "strnig"}')
    assert "strnig" in run_json("--schema", schema, expect=2)["error"]["message"]
    assert not (tmp_path / "starts").exists()


@pytest.mark.parametrize("announces", [True, False])
def test_the_step_past_the_limit_is_not_granted(announces, declare, run_json):
    def step(name, answer):
        return [*[tool("edit", name)] * announces, ask(answer, name), tool_ends(name)]

    declare([*step("1", "allow_once"), *step("2", "allow_once"), *step("3", None)[:-1], DONE])
    result = run_json("--allow", "all", "--max-steps", "2", expect=5)
    assert (result["error"]["kind"], result["stop_reason"]) == ("budget", "cancelled")
    declare([*step("1", "allow_once"), *step("2", "allow_once"), DONE])
    run_json("--allow", "all", "--max-steps", "2")
