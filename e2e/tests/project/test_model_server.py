"""The scripted model server, as the model makers' own client libraries see it."""

import json
import re
import subprocess
import sys
import urllib.error
import urllib.request
from http.client import IncompleteRead

import pytest

from contenox_e2e.model_server import (
    DEFAULT_REPLY,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    ModelServer,
    Rule,
    ToolCall,
)

pytestmark = pytest.mark.slow

ADD_TWICE = Rule(
    "add",
    calls=[ToolCall("add", {"a": 1, "b": 2}), ToolCall("add", {"a": 3, "b": 4})],
    say="Both are added.",
)


def ask(url, text):
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": text}]}
    return urllib.request.urlopen(f"{url}/v1/chat/completions", json.dumps(body).encode())


def client_for(provider, url):
    from pydantic_ai.models import infer_model
    from pydantic_ai.providers import infer_provider_class

    base_url = f"{url}/v1" if provider.startswith("openai") else url
    return infer_model(
        f"{provider}:fake",
        lambda name: infer_provider_class(name)(base_url=base_url, api_key="unused"),
    )


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses", "anthropic", "google"])
def test_each_dialect_plays_a_rule_again_for_each_prompt(provider, streamed):
    from pydantic_ai import Agent

    async def drain(context, events):
        async for _ in events:
            pass

    def add(a: int, b: int) -> int:
        return a + b

    with ModelServer([ADD_TWICE]) as model:
        agent = Agent(client_for(provider, model.url), tools=[add])
        history, replies = [], []
        for prompt in ("please add", "add again", "something else"):
            result = agent.run_sync(
                prompt, message_history=history, event_stream_handler=drain if streamed else None
            )
            history = result.all_messages()
            replies.append(result.output)

    assert replies == [ADD_TWICE.say, ADD_TWICE.say, DEFAULT_REPLY]
    usage = history[-1].usage
    assert (usage.input_tokens, usage.output_tokens) == (INPUT_TOKENS, OUTPUT_TOKENS)
    last = model.requests[-1]
    assert (last.stream, last.tools) == (streamed, ["add"])
    assert re.findall(r"\d", " ".join(last.texts("result"))) == ["3", "7", "3", "7"]


def test_a_rate_limit_gives_way_to_the_next_rule():
    with ModelServer([Rule("hi", status=429, times=1), Rule("hi", say="Hello")]) as model:
        with pytest.raises(urllib.error.HTTPError, match="429"):
            ask(model.url, "hi")
        assert b"Hello" in ask(model.url, "hi").read()


def test_a_cut_stream_ends_after_its_first_word():
    with (
        ModelServer([Rule("hi", say="first second", cut=True)]) as model,
        pytest.raises(IncompleteRead) as cut,
    ):
        ask(model.url, "hi").read()
    assert b"first" in cut.value.partial
    assert b"second" not in cut.value.partial


def test_a_stalled_stream_goes_on_when_released():
    with ModelServer([Rule("hi", say="first second", stall=True)]) as model:
        response = ask(model.url, "hi")
        assert model.stalled.wait(30)
        assert b"first" in response.readline()
        model.release()
        assert b"second" in response.read()


def test_it_runs_as_a_process(tmp_path):
    rules = tmp_path / "rules.json"
    rules.write_text('[{"when": "hi", "say": "Hello"}]')
    argv = [sys.executable, "-m", "contenox_e2e.model_server", rules]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert b"Hello" in ask(server.stdout.readline().strip(), "hi").read()
        assert json.loads(server.stdout.readline())["entries"] == [["user", "hi"]]
    assert server.returncode == 0
