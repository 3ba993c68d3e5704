"""What we make of agents that do not ask, hide a failure, or leave a command running."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from agenthost import BadRequest, Policy, Rule, SandboxError
from agenthost.jobs.background import runs
from agenthost.launch.launch import plan_launch
from agenthost.launch.unasked import CONFINED
from agenthost.local.folders import Folders
from agenthost.session.turn_ends import TurnEnds
from agenthost.state.session_state import SessionState
from agentregistry import AgentConfig, ResolvedAgent
from libacp import decode
from libacp import schema as s

NO_RM = Policy("all", rules=[Rule("deny", commands=["rm"])])


@pytest.fixture
def bubblewrap(monkeypatch):
    monkeypatch.setattr("agenthost.sandbox.bubblewrap.find_bubblewrap", lambda offline: "bwrap")


@pytest.mark.parametrize(
    ("program", "policy", "expected"),
    [
        ("pi-acp", Policy(), "read-only, closed"),
        ("pi-acp", Policy("edit"), "writable, closed"),
        ("pi-acp", Policy(["edit", "fetch"]), "writable, open"),
        ("pi-acp", Policy("execute"), "read-only, open"),
        ("pi-acp", Policy(["edit", "execute"]), None),
        ("pi-acp", NO_RM, "writable, open"),
        ("hermes", Policy(), "read-only, closed"),
        ("hermes", Policy("execute"), None),
        ("claude-agent-acp", Policy(), None),
    ],
)
@pytest.mark.parametrize("is_guessed", [True, False])
def test_the_sandbox_of_an_agent_that_will_not_ask(
    bubblewrap, program, policy, expected, is_guessed
):
    # That a person could approve changes nothing, since nobody will be asked.
    launch = plan_launch([program], policy, can_ask=True)
    if not is_guessed:
        wrapped = plan_launch(["wrapper"], policy, can_ask=True)
        launch = wrapped.confirmed(launch.profile.agent_names[0], "1")
        assert launch.starts_like(wrapped) == (expected is None)
    files = "writable" if launch.site.may_edit else "read-only"
    found = f"{files}, {'open' if launch.site.hosts is None else 'closed'}"
    assert (found if launch.is_sandboxed else None) == expected
    assert bool(launch.notice) == bool(expected)


def test_without_a_sandbox_it_is_refused_unless_it_has_no_task(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="before it runs commands, so only a sandbox") as refused:
        plan_launch(["hermes"])
    assert refused.value.hint == ("no_sandbox", "execute")
    assert not plan_launch(["hermes"], enforces=False).is_sandboxed


@pytest.mark.parametrize(
    ("policy", "left_open", "is_refused"),
    [
        (Policy(), None, True),
        (Policy(), [], False),
        (Policy(), ["files"], True),
        (Policy("edit"), ["files"], False),
        (Policy("all"), None, False),
    ],
)
def test_behind_a_gateway_it_needs_that_gateways_sandbox(policy, left_open, is_refused):
    far = ResolvedAgent("far", AgentConfig.parse({"url": "wss://far.test"}, "far"))
    with pytest.raises(BadRequest, match="the gateway") if is_refused else nullcontext():
        launch = plan_launch(far, policy).confirmed("pi-acp", "1", {CONFINED: left_open})
        assert not launch.is_sandboxed


class Played:
    """Plays turns of a session of the agent `program`, whose home folder is `home`."""

    JOURNALS = {  # noqa: RUF012
        "copilot": ".copilot/session-state/id/events.jsonl",
        "pi-acp": ".pi/agent/sessions/folder/today_id.jsonl",
        "hermes": "unused",
    }

    def __init__(self, program, home):
        launch = plan_launch([program], Policy("all"), env={"HOME": str(home)})
        self.state = SessionState("id", Folders(home))
        self.ends = TurnEnds(SimpleNamespace(launch=launch, sandbox=None), self.state)
        self.journal = home / self.JOURNALS[program]
        self.journal.parent.mkdir(parents=True, exist_ok=True)

    def turn(self, chunk="", tokens=None, entries=(), prompt="go"):
        self.ends.begin(s.PromptRequest(session_id="id", prompt=[s.TextContent(text=prompt)]))
        turn = self.state.begin_turn(collect=False)
        # An agent lists its commands after the session has opened, so a prompt can come first.
        self.state.commands = [s.AvailableCommand(name="help", description="")]
        self.state.apply(s.AgentMessageChunk(content=s.TextContent(text=chunk)))
        with self.journal.open("a") as file:
            file.writelines(f"{json.dumps(entry)}\n" for entry in entries)
        usage = {} if tokens is None else {"usage": {"inputTokens": tokens}}
        self.ends.end(turn, decode(s.PromptResponse, {"stopReason": "end_turn", **usage}))
        return turn


COPILOT_CALLS = {"type": "assistant.message", "data": {"toolRequests": [{}]}}
COPILOT_SAYS = {"type": "assistant.message", "data": {"toolRequests": []}}
COPILOT_FAILS = {"type": "session.error", "data": {"message": "400"}}
PI_SAYS = {"message": {"role": "assistant", "stopReason": "stop"}}
PI_FAILS = {"message": {"role": "assistant", "stopReason": "error", "errorMessage": "400"}}


@pytest.mark.parametrize(
    ("program", "turn", "error"),
    [
        ("copilot", {"chunk": "Error: 400", "entries": [COPILOT_SAYS, COPILOT_FAILS]}, "400"),
        ("copilot", {"chunk": "Error: 400", "entries": [COPILOT_CALLS]}, ""),
        ("copilot", {"chunk": "Error: 400", "entries": [COPILOT_SAYS, "no entry"]}, None),
        ("copilot", {"chunk": "It said Error: 400"}, None),
        ("pi-acp", {"chunk": "Half a reply", "entries": [PI_SAYS, PI_FAILS]}, "400"),
        ("pi-acp", {"chunk": "Retry finished, resuming.", "entries": [PI_FAILS, PI_SAYS]}, None),
        ("pi-acp", {"chunk": "Retry finished, resuming."}, ""),
        ("hermes", {"chunk": "Let me look."}, ""),
        ("hermes", {"chunk": "HTTP 400: Bad Request", "tokens": 11}, None),
        ("hermes", {"chunk": "⚠️ No reply: the model returned empty content", "tokens": 11}, ""),
        ("hermes", {"chunk": "Commands:", "prompt": "/help me"}, None),
        ("hermes", {"chunk": "Commands:", "prompt": "/Help"}, None),
        ("hermes", {"chunk": "Its server counts no tokens.", "tokens": 0}, None),
        ("hermes", {"chunk": "HTTP 400", "prompt": "/srv/app.py crashes"}, ""),
    ],
)
def test_whether_the_model_failed(tmp_path, program, turn, error):
    ended = Played(program, tmp_path).turn(**turn)
    assert (ended._model_error if ended.model_failed else None) == error


def test_a_file_like_the_journal_in_one_of_pis_packages_is_not_read(tmp_path):
    played = Played("pi-acp", tmp_path)
    played.journal = tmp_path / ".pi/agent/npm/package/sessions/folder/today_id.jsonl"
    played.journal.parent.mkdir(parents=True)
    assert not played.turn(entries=[PI_FAILS]).model_failed


def test_pis_look_for_an_update_is_not_reported_as_blocked():
    profile = plan_launch(["pi-acp"], Policy("all")).profile
    quiet = [profile.does_without("registry.test:443", in_tool_call=x) for x in (False, True)]
    assert quiet == [True, False]


def test_an_earlier_turns_error_does_not_count(tmp_path):
    played = Played("pi-acp", tmp_path)
    assert played.turn(entries=[PI_FAILS]).model_failed
    assert not played.turn("Compacted.", prompt="/compact").model_failed


@pytest.mark.parametrize(
    ("program", "expected"), [("hermes", [11, 22, 5]), ("pi-acp", [11, 33, 5])]
)
def test_running_totals_become_the_tokens_of_each_turn(tmp_path, program, expected):
    played = Played(program, tmp_path)
    assert [played.turn(tokens=total).tokens.input for total in (11, 33, 5)] == expected


@pytest.mark.parametrize("program", ["hermes", "pi-acp"])
def test_zeros_are_no_count_of_tokens_and_no_failure(tmp_path, program):
    turn = Played(program, tmp_path).turn(tokens=0)
    assert (turn.tokens, turn.model_failed) == (None, False)


@pytest.mark.parametrize(
    ("argv", "command", "expected"),
    [
        (["/bin/bash", "-c", """eval 'echo '"'"'a b'"'"' >x' && pwd"""], "echo 'a b' > x", True),
        (["/usr/bin/python3", "serve.py"], "cd app; nohup python3 serve.py &", True),
        (["./server"], "./server&", True),
        (["sleep", "30"], "sleep 300", False),
        (["/bin/bash", "-c", "lsof -r"], "ls", False),
        (["bash", "--norc"], "bash --norc build.sh", False),
        (["node", "/opt/language-server.js"], "node test.js", False),
        (["pi"], "grep -r pi src/pi", False),
        (["gopls"], "which gopls && gopls version", False),
        (["server"], "cd app && PORT=1 nohup bin/server > log &", True),
        ([], "ls", False),
    ],
)
def test_whether_a_process_runs_a_command(argv, command, expected):
    assert runs(argv, command) == expected
