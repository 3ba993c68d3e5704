"""A key that the agent repeats is in no event and no result, and the patch stays exact."""

import json
import re

import pytest

from agenthost import Updated, find_job
from agentregistry import AgentConfig, Registry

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
