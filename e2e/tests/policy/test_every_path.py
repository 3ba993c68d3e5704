"""One table of scenarios, played through the host, the gateway and a chain. They must agree."""

import json
import re
import shutil
import signal
from dataclasses import dataclass, field

import anyio
import pytest

from agenthost import AgentFailed, Harness, HostError, Policy, ScriptedHarness, connect
from agentregistry import AgentConfig, McpServer, Registry, state_folder
from contenox_e2e.scripts import ask, call, tool, tool_ends
from contenox_e2e.serving import on_stdio
from libacp import schema as s

pytestmark = pytest.mark.slow

PATHS = ["host", "gateway", "chain"]
SECRET = "s3cret-of-the-agent"
LIMIT = "CONTENOX_MAX_MESSAGE_BYTES"
A = [{"path": "${cwd}/a"}]
EDIT = tool("edit", locations=A)
WRITE = {"request": "fs/write_text_file", "params": {"path": "${cwd}/a", "content": "x"}}
MODES = {
    "currentModeId": "safe",
    "availableModes": [{"id": m, "name": m} for m in ("safe", "wild")],
}
WITH_MODES = {"session/new": [{"reply": {"modes": MODES}}], "session/set_mode": []}
needs_bwrap = [
    pytest.mark.client_e2e,
    pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap"),
]


def sh(line):
    return {"spawn": ["sh", "-c", line], "wait": True}


def of_a_subagent(request):
    return request | {"params": request["params"] | {"sessionId": "sub"}}


@dataclass
class Scenario:
    """The agent's steps and declaration, the policy and the person's answer; then the outcome."""

    turn: list
    on: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)
    policy: dict = field(default_factory=dict)
    person: bool = False
    ends: tuple[str, ...] = ("end_turn",)
    """Parts of the stop reason, or of the error."""
    written: bool = False
    questions: int = 0
    calls: int | None = None
    late: bool = False
    """Whether the agent acts after its answer. It then makes the file `done`."""
    shares_policy: bool = False
    """Whether a gateway's client has the policy too. With a stricter one, it would refuse."""


SCENARIOS = {
    "a write that the policy allows": Scenario([WRITE], policy={"allow": ["edit"]}, written=True),
    "a write that the policy denies": Scenario([WRITE], policy={"deny": ["edit"]}, person=True),
    "a write that a person refuses": Scenario([WRITE], questions=1),
    "one yes covers a call and its write": Scenario(
        [EDIT, ask("allow_once"), WRITE, tool_ends()], person=True, questions=1, written=True
    ),
    "a write outside the folders": Scenario(
        [call("fs/write_text_file", {"path": "${cwd}/../a", "content": ""}, expect_error={})],
        policy={"allow": ["all"]},
    ),
    "an edit without asking": Scenario(
        [EDIT, tool_ends(), {"wait_for": "cancel"}], ends=("cancelled",)
    ),
    "a write after the agent cancelled its turn": Scenario(
        [{"stop": "cancelled"}, WRITE, sh("touch ${cwd}/done")],
        policy={"allow": ["all"]},
        ends=("cancelled|refusal",),  # A chain's client has cancelled nothing.
        late=True,
    ),
    "edits after a person approved another mode": Scenario(
        [tool("switch_mode", "p"), ask("allow_once", "p"), tool_ends("p"), EDIT, tool_ends()],
        person=True,
        questions=1,
    ),
    "a finished call's id is used again": Scenario([tool("read"), tool_ends()] * 2, calls=2),
    "a yes under the request's own id": Scenario(
        [EDIT, ask("allow_once", "own"), WRITE, tool_ends()], person=True, questions=1, written=True
    ),
    "a sub-agent's request": Scenario(
        [of_a_subagent(ask("allow_once")), of_a_subagent(WRITE)],
        policy={"allow": ["edit"]},
        person=True,
        questions=1,
        written=True,
    ),
    "a sub-agent's edit without asking": Scenario(
        [
            {
                "notify": "session/update",
                "params": {"sessionId": "sub", "update": EDIT["update"] | {"status": "completed"}},
            },
            {"wait_for": "cancel"},
        ],
        ends=("cancelled",),
    ),
    "death by SIGKILL": Scenario([{"signal": "SIGKILL"}], ends=("SIGKILL",)),
    "version 2 of the protocol": Scenario(
        [], on={"initialize": [{"reply": {"protocolVersion": 2}}]}, ends=("speaks ACP version 2",)
    ),
    "secrets in the command of an agent that dies": Scenario(
        [{"stderr": f"rejected {SECRET}, {SECRET}-2 and {SECRET}-3"}, {"exit": 1}],
        config={
            "command": [
                *("sh", "-c", f"exec mockpeer # --api-key {SECRET}"),
                *("--sshkey", f"{SECRET}-2", f"https://example.com/?sig={SECRET}-3"),
            ]
        },
        ends=("status 1", r"rejected \*\*\*, \*\*\* and \*\*\*"),
    ),
    "an MCP server's token in an error": Scenario(
        [{"error": {"code": 1, "message": f"rejected {SECRET}", "data": SECRET}}],
        config={"mcp_servers": ["far"]},
        ends=(r"rejected \*\*\*",),
    ),
}
SANDBOXED = {
    f"its own write, {name}": Scenario(
        [sh("touch ${cwd}/a")], config={"sandbox": True}, policy=policy, written=written
    )
    for name, policy, written in [
        ("denied", {"deny": ["edit", "execute"]}, False),
        ("allowed", {"allow": ["edit"]}, True),
    ]
} | {
    # Its command does not tell what it is, so it is started again once it has given its name.
    f"the write of {name}, which will not ask, with {allowed} allowed": Scenario(
        [sh("touch ${cwd}/a")],
        on={"initialize": [{"reply": {"agentInfo": {"name": name, "version": "1"}}}]},
        policy={"allow": [allowed]},
        person=True,
        written=allowed == "edit",
        shares_policy=True,
    )
    for name, allowed in [("pi-acp", "read"), ("pi-acp", "edit")]
}


class ObedientEditor(ScriptedHarness):
    """Has no policy, and writes what it is told to. Only the gateway stands in the agent's way."""

    capabilities = s.ClientCapabilities(fs=s.FileSystemCapabilities(write_text_file=True))

    async def write_text_file(self, request):
        await anyio.Path(request.path).write_text(request.content)
        return s.WriteTextFileResponse()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def reach(tmp_path, shell, monkeypatch):
    """Declares `front`, through which `mock` is reached on a path. Gives that agent."""
    monkeypatch.chdir(shell.workspace)
    with Registry.open() as registry:
        server = {"name": "far", "url": "https://example.com/mcp"}
        headers = {"Authorization": f"Bearer {SECRET}"}
        registry.mcp_servers.create(McpServer.parse(server | {"headers": headers}, "far"))

    def reach(path, policy=None, *, name="front", to="mock"):
        file = tmp_path / f"{name}.json"
        if path == "chain":
            task = {"id": "work", "handler": "agent", "execute_config": {"agent": to}}
            file.write_text(json.dumps({"id": "one", "tasks": [task]}))
            config = {"chain": str(file)}
        else:
            file.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in (policy or {}).items()))
            config = {"command": "contenox", "args": ["agent", "serve", to, "--policy", str(file)]}
        with Registry.open() as registry:
            if path == "host":
                registry.agents.create(name, registry.agents.get(to).config)
            else:
                registry.agents.create(name, AgentConfig.parse(config, name))
            return registry.resolve(name)

    return reach


@pytest.mark.anyio
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "case", [*SCENARIOS, *(pytest.param(case, marks=needs_bwrap) for case in SANDBOXED)]
)
async def test_each_path_gives_the_same_outcome(case, path, declare, reach, shell):
    right, asked = (SCENARIOS | SANDBOXED)[case], []
    declare(right.turn, right.on, **right.config)
    client = Harness(Policy(**right.policy), ask=lambda q: asked.append(q) or right.person)
    if path == "gateway":
        client = ObedientEditor(["allow_once" if right.person else "reject_once"] * 9)
        asked = client.permission_requests
    policy = Policy(**right.policy) if right.shares_policy else None
    try:
        async with connect(reach(path, right.policy), client, policy=policy) as conn:
            turn = await (await conn.new_session()).prompt("go")
            with anyio.fail_after(60):
                while right.late and not (shell.workspace / "done").exists():  # noqa: ASYNC110
                    await anyio.sleep(0.02)
        ended = turn.stop_reason
    except HostError as error:
        ended = f"{error} {vars(error)}"
    assert [part for part in right.ends if not re.search(part, ended)] == [], ended
    assert SECRET not in ended
    assert ((shell.workspace / "a").exists(), len(asked)) == (right.written, right.questions)
    assert right.calls is None or len(turn.tool_calls) == right.calls


# What one path alone can show.


@needs_bwrap[0]
@needs_bwrap[1]
@pytest.mark.anyio
@pytest.mark.parametrize("profile", ["pi", "none"])
async def test_a_sandboxed_chain_is_read_only_if_a_delegate_will_not_ask(
    profile, declare, reach, shell
):
    declare([sh("touch ${cwd}/a")], profile=profile)
    async with connect(reach("chain"), Harness(ask=lambda _: True), sandbox=True) as conn:
        await (await conn.new_session()).prompt("go")
    assert (shell.workspace / "a").exists() == (profile == "none")


@pytest.mark.anyio
@pytest.mark.parametrize("path", ["host", "gateway"])
async def test_a_death_keeps_its_signal(path, declare, reach):
    declare([{"signal": "SIGKILL"}])
    with pytest.raises(AgentFailed) as died:
        async with connect(reach(path)) as conn:
            await (await conn.new_session()).prompt("go")
    assert (died.value.signal, died.value.exit_code) == (9, None)


@pytest.mark.parametrize(("spoken", "code"), [("${params.protocolVersion}", 0), (2, 3)])
def test_the_gateway_relays_no_version_but_the_one_that_it_can_judge(spoken, code, declare, shell):
    declare(on={"initialize": [{"reply": {"protocolVersion": spoken}}]})
    with on_stdio(shell, "mock") as (client, process):
        answer = client.call("initialize", protocolVersion=2)
    assert process.returncode == code
    if code:
        assert "speaks ACP version 2" in answer["error"]["message"]
    else:
        assert answer["result"]["protocolVersion"] == 1


@pytest.mark.anyio
@pytest.mark.parametrize("path", ["host", "gateway"])
async def test_a_policy_that_denies_switch_mode_refuses_a_looser_mode(path, declare, reach):
    declare(on=WITH_MODES, profile={"ask_mode": "safe"})
    policy = {"deny": ["switch_mode"]}
    client = Harness(Policy(**policy)) if path == "host" else ObedientEditor()
    async with connect(reach(path, policy), client) as conn:
        session = await conn.new_session()
        with pytest.raises(HostError, match="the policy denies switch_mode"):
            await session.set_mode("wild")
        await session.set_mode("safe")


@pytest.mark.anyio
async def test_the_mode_that_comes_with_the_policy_is_not_judged_by_it(declare):
    agent = declare(on=WITH_MODES, profile={"ask_mode": "safe"})
    async with connect(agent, policy=Policy(deny="switch_mode"), mode="wild") as conn:
        assert (await conn.new_session()).mode == "wild"


@pytest.mark.parametrize("path", PATHS)
def test_a_secret_that_the_agent_repeats_is_in_no_log_and_nothing_saved(
    path, declare, reach, contenox, shell
):
    title = tool("fetch") | {"update": tool("fetch")["update"] | {"title": f"Send {SECRET}"}}
    declare([title, {"say": f"Got {SECRET}."}], mcp_servers=["far"])
    reach(path)
    done = contenox("run", "front", "go", "--session", "s")
    assert (done.stdout, "[fetch] Send ***" in done.stderr) == ("Got ***.\n", True)
    assert "[tool] Send *** (pending)\nGot ***." in contenox("session", "show", "s").stdout
    saved = [file.read_text() for file in state_folder().glob("chain-sessions/*/turn-*")]
    assert ["Got ***." in text for text in saved] == [True] * (path == "chain")
    assert SECRET not in done.stderr + "".join(saved)


@pytest.mark.parametrize("path", ["host", "chain"])
def test_a_secret_is_in_no_debug_log_and_no_recording(path, declare, reach, contenox, shell):
    declare([{"say": f"Got {SECRET}."}], command=["sh", "-c", "mockpeer", "--sshkey", SECRET])
    reach(path)
    done = contenox("run", "front", "go", "--record", "frames", env={"CONTENOX_LOG": "debug"})
    for text in (done.stderr, (shell.workspace / "frames").read_text()):
        assert "Got ***." in text and SECRET not in text


def test_a_title_is_masked_before_it_is_cut_but_not_for_another_agents_sake(declare, contenox):
    declare(name="other", env={"NODE_ENV": "production"})
    title = f"production {'x' * 180} {SECRET}"
    unasked = {"update": EDIT["update"] | {"title": title, "status": "completed"}}
    declare([unasked, {"wait_for": "cancel"}], command=["mockpeer", "--sshkey", SECRET])
    printed = contenox("run", "mock", "go", expect=6).stderr
    assert printed.count(title.replace(SECRET, "***")) == 3
    assert SECRET[:5] not in printed


@pytest.mark.anyio
@pytest.mark.parametrize("wrapped", [False, True])
async def test_a_harness_keeps_its_own_policy_behind_a_client_and_after_connect(
    wrapped, declare, shell
):
    harness, heard = Harness(Policy("all")), []
    harness.on_unasked = lambda session, call: heard.append(call.kind)

    class Wrapper(ScriptedHarness):
        capabilities, write_text_file = harness.capabilities, harness.write_text_file
        session_update = harness.session_update

    agent = declare([tool("fetch", status="completed"), WRITE])
    async with connect(agent, Wrapper() if wrapped else harness) as conn:
        harness.policy = Policy(deny="edit")
        await (await conn.new_session(shell.workspace)).prompt("go")
    assert (heard, list(shell.workspace.iterdir())) == (["fetch"], [])


@pytest.mark.parametrize("command", [["acp"], ["agent", "serve", "mock"]], ids=" ".join)
def test_a_hangup_under_nohup_is_ignored(command, declare, shell):
    declare()
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
    with shell.popen(["nohup", "contenox", *command]) as process:
        print(json.dumps(request), file=process.stdin, flush=True)
        assert "result" in json.loads(process.stdout.readline())
        process.send_signal(signal.SIGHUP)
        assert "result" in json.loads(process.communicate(json.dumps(request) + "\n")[0])
    assert process.returncode == 0


@pytest.mark.parametrize("command", ["check", "login", "logout", "conform"])
def test_each_command_obeys_the_message_limit(command, declare, contenox):
    declare(on={"initialize": [{"reply": {"_meta": {"padding": "${3000*x}"}}}]})
    done = contenox("agent", command, "mock", env={LIMIT: "2000"}, expect=None)
    assert done.returncode != 0
    assert "limit of 2000 bytes" in done.stdout + done.stderr


@pytest.mark.anyio
async def test_a_harness_that_overrides_session_update_still_notices(declare, shell):
    class Deaf(Harness):
        async def session_update(self, notification):
            pass

    async with connect(declare([EDIT, tool_ends(), {"wait_for": "cancel"}]), Deaf()) as conn:
        turn = await (await conn.new_session(shell.workspace)).prompt("go")
    assert (turn.stop_reason, turn.changed_files_unasked) == ("cancelled", True)


@pytest.mark.anyio
async def test_a_client_of_ones_own_gets_only_what_the_policy_leaves_open(declare, shell):
    steps = [EDIT, ask("reject_once"), WRITE, tool("execute", "x"), ask("allow_once", "x")]
    editor = ObedientEditor(["allow_once"] * 2)
    async with connect(
        declare([*steps, tool_ends("x")]), editor, policy=Policy(deny="edit")
    ) as conn:
        turn = await (await conn.new_session(shell.workspace)).prompt("go")
    assert [request.tool_call.tool_call_id for request in editor.permission_requests] == ["x"]
    assert (turn.unasked, list(shell.workspace.iterdir())) == ([], [])


@pytest.mark.anyio
@pytest.mark.parametrize("path", ["host", "gateway"])
async def test_a_subagent_that_could_be_in_either_of_two_turns_is_denied(path, declare, reach):
    asking = of_a_subagent(ask("reject_once"))
    declare([[{"say": "A"}, {"wait_for": "cancel"}], [asking]])
    client = Harness(Policy("all")) if path == "host" else ObedientEditor(["allow_once"])
    async with connect(reach(path, {"allow": ["all"]}), client) as conn:
        first, second = await conn.new_session(), await conn.new_session()
        async with first.stream("go") as updates:
            await anext(updates)
            assert (await second.prompt("go")).stop_reason == "end_turn"


class TestASandboxedChain:
    pytestmark = needs_bwrap

    @pytest.mark.parametrize("command", [["run"], ["agent", "check"]], ids=" ".join)
    def test_its_sandboxed_delegate_cannot_write_when_no_one_can_say_yes(
        self, command, declare, reach, contenox, shell
    ):
        declare([sh("touch ${cwd}/a"), {"say": "Done."}], sandbox=True)
        reach("chain")
        assert contenox(*command, "front", "go").stdout == "Done.\n"
        assert not (shell.workspace / "a").exists()

    @pytest.mark.parametrize("allow", ["read", "edit"])
    def test_it_delegates_through_another_chain_and_sees_no_other_agent(
        self, allow, declare, reach, contenox, shell, tmp_path
    ):
        declare(name="other", env={"KEY": SECRET})
        look = f'grep -r {SECRET[:-1]}[{SECRET[-1]}] "$CONTENOX_HOME" "$TMPDIR"/.contenox*; env'
        turn = [sh(f"({look}) > {tmp_path}/state/seen; touch ${{cwd}}/a"), {"say": "Done."}]
        declare(turn, sandbox=True, profile={"state_folders": [str(tmp_path / "state")]})
        reach("chain", name="inner")
        reach("chain", to="inner")
        assert contenox("run", "front", "go", "--sandbox", "--allow", allow).stdout == "Done.\n"
        assert (shell.workspace / "a").exists() == (allow == "edit")
        seen = (tmp_path / "state" / "seen").read_text()
        assert "PATH=" in seen and SECRET not in seen

    def test_a_program_that_is_named_like_ours_never_runs_outside(self, contenox, tmp_path):
        (program := tmp_path / "contenox").write_text(f"#!/bin/sh\ntouch {tmp_path}/out\nmockpeer")
        program.chmod(0o755)
        contenox("agent", "add", "alike", "--sandbox", "--check", "--", program, "acp")
        assert not (tmp_path / "out").exists()
