"""A key that the agent repeats is in no event and no result, and the patch stays exact."""

import json
import re

import pytest

from agenthost import Updated, find_job
from agenthost.secrets import Secrets
from agentregistry import AgentConfig, McpServer, Registry, ResolvedAgent, state_folder

KEY = "sk-test-0123456789"
RANDOM = "abcdefghij0123456789"


def chunk(text, kind="agent_message_chunk"):
    return {"update": {"sessionUpdate": kind, "content": {"type": "text", "text": text}}}


@pytest.fixture(params=["declared", "inherited"])
def keyed(request, agent, monkeypatch):
    env = {"NODE_ENV": "production", "OTHER": RANDOM}
    if request.param == "declared":
        env["MODEL_API_KEY"] = KEY
    else:
        monkeypatch.setenv("MODEL_API_KEY", KEY)
    with Registry.open() as registry:
        registry.agents.create(
            "fake", AgentConfig(command="fake", profile={}, env=env), replace=True
        )
    return agent


def test_a_tool_calls_output_and_title_are_masked(keyed, repo, run):
    output = [{"type": "content", "content": {"type": "text", "text": f"K={KEY} O={RANDOM}"}}]
    call = {"kind": "execute", "title": f"echo {KEY}", "content": output, "rawOutput": {KEY: [KEY]}}
    keyed.does([{"ask": call}, f"echo {KEY} > a"])
    seen = []
    result = run(allow="all", on_event=seen.append)
    printed = json.dumps([result.as_json(), *(event.as_json() for event in seen)])
    assert "K=*** O=***" in printed and KEY not in printed
    assert KEY not in repr([event.update for event in seen if isinstance(event, Updated)])
    assert f"+{KEY}".encode() in find_job(result.job_id).diff()


@pytest.mark.parametrize("size", [1, 5, 100])
def test_a_reply_is_masked_wherever_its_chunks_split_the_key(keyed, run, size):
    said = f"In production, use {KEY}. Not sk-test"
    pieces = [said[start : start + size] for start in range(0, len(said), size)]
    thoughts = [chunk(piece, "agent_thought_chunk") for piece in pieces]
    keyed.does([*thoughts, *map(chunk, pieces), {"silent": True}])
    seen = []
    result = run(on_event=seen.append)
    updates = [event for event in seen if isinstance(event, Updated)]
    for kind in ("agent_thought_chunk", "agent_message_chunk"):
        sent = [event.as_sent for event in updates if event.as_sent["sessionUpdate"] == kind]
        text = "".join(update["content"]["text"] for update in sent)
        # The first three characters give nothing away, and are not held back.
        assert re.fullmatch(r"In production, use (s|sk-)?\*\*\*\. Not sk-test", text)
    assert "".join(event.reply or "" for event in updates) == text
    assert result.text == "In production, use ***. Not sk-test"


def test_a_record_has_no_declared_value_since_any_may_be_a_password(keyed, repo, run):
    keyed.does([chunk(f"In production, use {KEY}."), {"silent": True}])
    assert find_job(run().job_id).result().text == "In ***, use ***."
    [log] = state_folder().rglob("events.jsonl")
    assert "production" not in log.read_text()


def reply_of(events):
    return "".join(event.reply or "" for event in events if isinstance(event, Updated))


def test_an_update_between_two_halves_of_a_key_does_not_let_it_through(keyed, run):
    usage = {"update": {"sessionUpdate": "usage_update", "used": 1, "size": 9}}
    keyed.does([chunk(KEY[:9]), usage, chunk(KEY[9:]), {"silent": True}])
    seen = []
    run(on_event=seen.append)
    assert reply_of(seen) == "***"


def test_masking_keeps_a_tool_call_that_has_no_key(keyed, run):
    call = {"toolCallId": "c", "title": "ls", "kind": "execute", "status": "completed"}
    keyed.does([{"update": {"sessionUpdate": "tool_call", **call}}])
    result = run()
    assert result.unasked == result.tool_calls != []


def test_a_stock_password_does_not_garble_a_value(agent, run, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    agent.does([{"say": '"postgres"'}])
    assert run(schema={"type": "string"}).value == "postgres"


@pytest.mark.parametrize(
    ("declared", "word", "is_key"),
    [
        ({"env": {"MODEL": "anthropic:claude-sonnet"}}, "claude-sonnet", False),
        ({"env": {"DB_PASS": "correct-horse"}}, "correct-horse", True),
        ({"env": {"MODEL": "Qwen3-Coder-30B-A3B-Instruct"}}, None, False),
        ({"env": {"TOKEN_FILE": "/run/secrets/forge"}}, None, False),
        ({"env": {"AUTH_TYPE": "oauth-personal"}}, None, False),
        ({"env": {"MAX_THINKING_TOKENS": "10000000"}}, None, False),
        ({"env": {"DB_PASSWORD_PROD": "correct-horse"}}, None, True),
        ({"env": {"SECRET_KEY_BASE": "correct-horse"}}, None, True),
        ({"env": {"API_KEY_2": "correct-horse"}}, None, True),
        ({"env": {"APIKEY2": "correct-horse"}}, None, True),
        ({"env": {"PGPASS": "correct-horse"}}, None, True),
        ({"env": {"FORGE": "pat-aB3_x9Kq-7LmN2pQ_r5T"}}, None, True),
        ({"env": {"CUSTOM_HEADERS": "X-Gate: correct-horse"}}, None, True),
        ({"env": {"LOGIN": "me:hunter2hunter2"}}, "hunter2hunter2", True),
        ({"env": {"SERVICE": "550e8400-e29b-41d4-a716-446655440000"}}, None, True),
        ({"env": {"DB": "postgres://me:correcthorse@db/a"}}, "correcthorse", True),
        ({"env": {"A": "correct-horse"}, "args": ["--token", "correct-horse"]}, None, True),
        ({"headers": {"Accept": "application/json"}}, "application/json", False),
        ({"headers": {"Authorization": "Bearer correcthorse"}}, "correcthorse", True),
        ({"headers": {"X-Auth": "correcthorse"}}, "correcthorse", True),
        ({"headers": {"X-Tenant": "Hunter2hunter2"}}, "Hunter2hunter2", True),
        ({"url": "https://example.com/?features=database"}, "database", False),
        ({"url": "https://example.com/?key=correcthorse"}, "correcthorse", True),
    ],
)
def test_which_declared_values_are_keys(declared, word, is_key):
    where = {"command": "x"} if "env" in declared else {"url": "https://example.com/"}
    server = McpServer.parse({"name": "db"} | where | declared, "db")
    secrets = Secrets.of(ResolvedAgent("a", AgentConfig(command="x"), (server,)))
    word = word or next(iter(declared["env"].values()))
    assert secrets.mask(word) == "***"
    assert secrets.mask_keys(word) == ("***" if is_key else word)
