"""The three layers, against a scripted agent: make it ask, tell when it did not, and enforce."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from agenthost import BadRequest, Harness, Policy, connect
from agentregistry import AgentConfig, Registry, ResolvedAgent
from contenox_e2e.processes import argv_of

pytestmark = pytest.mark.slow

CLAUDE = "@agentclientprotocol/claude-agent-acp"
NOTICE = "has no profile"


def named(name, **more):
    return {"initialize": [{"reply": {"agentInfo": {"name": name, "version": "1"}, **more}}]}


def in_mode(current):
    modes = [{"id": mode, "name": mode} for mode in ("auto", "default", "plan", "careful")]
    return [{"reply": {"modes": {"currentModeId": current, "availableModes": modes}}}]


def with_modes(name, current="auto"):
    return named(name, agentCapabilities={"loadSession": True}) | {
        "session/new": in_mode(current),
        "session/load": in_mode(current),
        "session/set_mode": [],
    }


def sh(line):
    return {"spawn": ["sh", "-c", line], "wait": True}


def tool(**fields):
    return {"update": {"sessionUpdate": "tool_call", "toolCallId": "c", "title": "Act", **fields}}


def progress(**fields):
    return {"update": {"sessionUpdate": "tool_call_update", "toolCallId": "c", **fields}}


def terminal(line):
    return [
        {"request": "terminal/create", "params": {"command": line}, "save": "t", "expect": {}},
        {"request": "terminal/wait_for_exit", "params": {"terminalId": "${t.terminalId}"}},
    ]


def write_call(path, **expectation):
    params = {"path": str(path), "content": "changed"}
    return {"request": "fs/write_text_file", "params": params, **expectation}


ASK = {
    "request": "session/request_permission",
    "params": {
        "toolCall": {"toolCallId": "c"},
        "options": [
            {"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")
        ],
    },
}
LOG_LAUNCH = sh('echo "launch $OPENCODE_PERMISSION" >> launches')
EDIT = tool(kind="edit", locations=[{"path": "${cwd}/a.txt"}])
COMPLETED = progress(status="completed")


@pytest.fixture
def scripted(tmp_path):
    """Gives the config of a mockpeer that says "Done." after the steps of its turn."""

    def config(*turn, on=None, start=(), argv=("mockpeer",), **settings):
        path = tmp_path / "script.json"
        sections = {"start": start, "on": on or {}, "turn": [*turn, {"say": "Done."}]}
        path.write_text(json.dumps({"version": 1, **sections}))
        env = {"ACP_MOCK_SCRIPT": str(path)}
        return {"command": str(argv[0]), "args": list(argv[1:]), "env": env, **settings}

    return config


@pytest.fixture
def declare(scripted):
    """Declares that mockpeer as `mock`."""

    def add(*turn, **options):
        with Registry.open() as registry:
            registry.agents.create("mock", AgentConfig.parse(scripted(*turn, **options), "test"))

    return add


@pytest.fixture
def run(contenox):
    return lambda *options, **more: contenox("run", "mock", "go", *options, **more)


@pytest.fixture
def alias(tmp_path):
    """mockpeer under another name, in a folder of choice."""

    def make(name, folder=tmp_path):
        folder.mkdir(parents=True, exist_ok=True)
        return shutil.copy(shutil.which("mockpeer"), folder / name)

    return make


def modes_set(wire):
    return [frame["params"]["modeId"] for frame in wire.frames("client", "session/set_mode")]


class TestMakeItAsk:
    @pytest.mark.parametrize(
        ("current", "options", "expected"),
        [
            ("auto", [], ["default"]),
            ("auto", ["--allow", "edit"], ["default"]),
            ("auto", ["--allow", "all"], ["default"]),
            ("careful", ["--allow", "all"], []),
            ("auto", ["--mode", "careful"], ["careful"]),
            ("plan", [], []),
        ],
    )
    def test_the_asking_mode(self, declare, run, wire, current, options, expected):
        declare(on=with_modes(CLAUDE, current), argv=wire.spy_on(["mockpeer"]))
        assert NOTICE not in run(*options).stderr
        assert modes_set(wire) == expected

    def test_the_mode_is_set_again_after_a_load_and_in_a_check(self, declare, contenox, run, wire):
        declare(on=with_modes(CLAUDE), argv=wire.spy_on(["mockpeer"]))
        run("--session", "s")
        run("--session", "s")
        assert "profile:      claude" in contenox("agent", "check", "mock").stderr
        assert [frame["method"].removeprefix("session/") for frame in wire.frames("client")] == [
            method
            for opening in ("new", "load", "new")
            for method in ("initialize", opening, "set_mode", "prompt")
        ]

    def test_a_mode_of_the_users_own_making_is_left(self, declare, run, wire):
        declare(on=with_modes("@mistralai/mistral-vibe", "careful"), argv=wire.spy_on(["mockpeer"]))
        assert "left in its own mode 'careful'" in run().stderr
        assert modes_set(wire) == []

    @pytest.mark.parametrize(
        ("program", "name", "options", "asking"),
        [
            ("opencode", "OpenCode", [], [True]),
            ("wrapper", "OpenCode", [], [False, True]),
            ("opencode", "stranger", [], [True, False]),
            ("wrapper", CLAUDE, [], [False]),
            ("wrapper", "OpenCode", ["--allow", "all"], [False]),
        ],
    )
    def test_it_is_started_again_only_if_a_wrong_guess_matters(
        self, declare, run, alias, shell, program, name, options, asking
    ):
        declare(on=named(name), start=[LOG_LAUNCH], argv=[alias(program)])
        run(*options, env={"XDG_CONFIG_HOME": str(shell.workspace)})
        launches = (shell.workspace / "launches").read_text().splitlines()
        assert ['"edit": "ask"' in launch for launch in launches] == asking

    def test_what_makes_it_work_applies_even_if_all_is_allowed(self, declare, run, wire):
        declare(on=named("gemini-cli"), argv=wire.spy_on(["mockpeer"]))
        run("--allow", "all")
        offers = [f["params"]["clientCapabilities"] for f in wire.frames("client", "initialize")]
        assert [offer["fs"]["writeTextFile"] for offer in offers] == [True, False]

    @pytest.mark.parametrize(
        ("name", "profile", "shown", "expected"),
        [
            ("stranger", "qwen", "qwen", ["default"]),
            (CLAUDE, "none", "none", []),
            (CLAUDE, {"ask_mode": "careful"}, "custom", ["careful"]),
        ],
    )
    def test_the_config_chooses_the_profile(
        self, declare, contenox, run, wire, name, profile, shown, expected
    ):
        declare(on=with_modes(name), argv=wire.spy_on(["mockpeer"]), profile=profile)
        run()
        assert modes_set(wire) == expected
        assert json.loads(contenox("agent", "show", "mock", "--json").stdout)["profile"] == shown

    def test_an_agent_with_no_profile_gets_a_notice_if_anything_is_restricted(self, declare, run):
        declare()
        assert run().stderr.count(NOTICE) == 1
        assert NOTICE not in run("--allow", "all").stderr

    @pytest.mark.parametrize(("options", "notices"), [("", 1), ("--allow all", 0)])
    def test_serve_gives_that_notice_too(self, declare, contenox, shell, options, notices):
        declare()
        serve = f"exec contenox agent serve mock {options} 2> notes"
        contenox("agent", "add", "served", "--", "sh", "-c", serve)
        contenox("run", "served", "go")
        assert (shell.workspace / "notes").read_text().count(NOTICE) == notices

    def test_serve_refuses_a_folder_whose_denials_were_not_carried_over(
        self, declare, contenox, shell
    ):
        (app := shell.workspace / "app").mkdir()
        (app / "opencode.json").write_text('{"permission": {"bash": {"rm *": "deny"}}}')
        declare(profile="opencode")
        serve = ["--", "contenox", "agent", "serve", "mock"]
        contenox("agent", "add", "anywhere", *serve)
        assert "first root" in contenox("run", "anywhere", "go", "--cwd", app, expect=1).stderr
        contenox("agent", "add", "rooted", *serve, "--root", app)
        assert contenox("run", "rooted", "go", "--cwd", app).stdout == "Done.\n"

    @pytest.mark.anyio
    async def test_a_folder_whose_denials_were_not_carried_over_is_refused(
        self, scripted, tmp_path
    ):
        (tmp_path / "opencode.json").write_text('{"permission": {"bash": {"rm *": "deny"}}}')
        agent = ResolvedAgent("mock", AgentConfig.parse(scripted(profile="opencode"), "the test"))
        async with connect(agent) as conn:
            with pytest.raises(BadRequest, match="other permission settings"):
                await conn.new_session(tmp_path)
        async with connect(agent, folders=[tmp_path]) as conn:
            assert (await conn.new_session(tmp_path)).cwd == tmp_path


def test_a_call_outside_the_folders_is_denied_with_the_option_that_allows_it(
    declare, run, tmp_path
):
    declare(write_call(tmp_path / "new" / "a.txt"))
    assert f"; --add-dir {tmp_path} would" in run("--allow", "edit").stderr
    assert "denied" not in run("--allow", "edit", "--add-dir", tmp_path).stderr
    assert (tmp_path / "new" / "a.txt").exists()


class TestTellWhenItDidNot:
    @pytest.mark.parametrize(
        "steps",
        [
            [EDIT, COMPLETED],
            [EDIT, ASK, sh("touch a.txt"), COMPLETED],
            [tool(kind="delete", status="completed", rawInput={"path": "a.txt"})],
            [
                tool(kind="edit", content=[{"type": "diff", "path": "${cwd}/a", "newText": ""}]),
                progress(status="completed", content=[]),
            ],
        ],
        ids=["never asked", "denied", "deleted", "path replaced"],
    )
    def test_a_change_cancels_the_turn(self, declare, run, steps):
        declare(*steps, {"wait_for": "cancel"})
        done = run("--json", expect=6)
        result = json.loads(done.stdout)
        assert [call["id"] for call in result["unasked"]] == ["c"]
        assert (result["stop_reason"], result["error"]["kind"]) == ("cancelled", "unasked")
        assert "unasked: " in done.stderr and "--strict" not in done.stderr

    def test_a_check_fails_in_the_same_way(self, declare, contenox):
        declare(EDIT, COMPLETED, {"wait_for": "cancel"})
        assert "without asking" in contenox("agent", "check", "mock", expect=6).stderr

    @pytest.mark.anyio
    async def test_a_yes_under_another_id_counts_for_a_write_that_we_made(self, scripted, tmp_path):
        path = tmp_path / "a.txt"
        call = {"toolCallId": "other", "kind": "edit", "rawInput": {"path": str(path)}}
        ask = ASK | {"params": ASK["params"] | {"toolCall": call}}
        config = scripted(EDIT, ask, write_call(path, expect={}), COMPLETED)
        agent = ResolvedAgent("mock", AgentConfig.parse(config, "the test"))
        async with connect(agent, Harness(ask=lambda question: True)) as conn:
            turn = await (await conn.new_session(tmp_path)).prompt("go")
        assert (turn.stop_reason, turn.unasked, len(turn.permissions)) == ("end_turn", [], 1)

    @pytest.mark.parametrize(
        ("steps", "options", "listed"),
        [
            ([tool(kind="execute"), COMPLETED], [], 1),
            ([tool(kind="edit", locations=[{"path": "/elsewhere/a.txt"}]), COMPLETED], [], 1),
            ([tool(kind="read"), COMPLETED], [], 0),
            ([EDIT, ASK, progress(status="failed")], [], 0),
            ([EDIT, ASK, COMPLETED], [], 0),
            ([EDIT, COMPLETED], ["--allow", "edit"], 0),
        ],
    )
    def test_anything_else_lets_the_turn_end(self, declare, run, steps, options, listed):
        declare(*steps)
        done = run("--json", *options)
        assert len(json.loads(done.stdout)["unasked"]) == done.stderr.count("unasked: ") == listed


@pytest.mark.client_e2e
@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
class TestEnforce:
    @pytest.mark.parametrize(
        ("settings", "words", "written"),
        [
            ({}, ["run"], True),
            ({}, ["run", "--sandbox"], False),
            ({}, ["run", "--sandbox", "--allow", "edit"], True),
            ({}, ["run", "--sandbox", "--sandbox-write", "."], True),
            ({"sandbox": True}, ["run"], False),
            ({"sandbox": True}, ["agent", "check"], False),
            ({}, ["agent", "check", "--sandbox"], False),
        ],
    )
    def test_a_silent_write(self, declare, contenox, shell, settings, words, written):
        declare(sh("touch a.txt"), **settings)
        done = contenox(*words, "mock", "go")
        assert done.stdout == "Done.\n"
        assert NOTICE in done.stderr
        assert (shell.workspace / "a.txt").exists() == written

    @pytest.mark.anyio
    @pytest.mark.parametrize("allow", [[], ["edit"]])
    async def test_from_python(self, scripted, shell, allow):
        config = AgentConfig.parse(scripted(sh("touch ${cwd}/a.txt")), "the test")
        agent, harness = ResolvedAgent("mock", config), Harness(Policy(allow))
        async with connect(agent, harness, sandbox=True, folders=[shell.workspace]) as conn:
            session = await conn.new_session(shell.workspace)
            assert (await session.prompt("go")).text == "Done."
        assert (shell.workspace / "a.txt").exists() == bool(allow)

    def test_an_agent_in_a_chain_gets_no_way_out_through_the_client(
        self, declare, contenox, shell, tmp_path
    ):
        refused = {"expect_error": {"code": -32601}}
        outside = {"command": f"touch {tmp_path}/out"}
        offered = {"check": "${params.clientCapabilities.terminal}", "expect": False}
        declare(
            {"request": "terminal/create", "params": outside, **refused},
            write_call(shell.workspace / ".git" / "config", **refused),
            on={"initialize": [offered]},
            sandbox=True,
        )
        task = {"id": "work", "handler": "agent", "execute_config": {"agent": "mock"}}
        (tmp_path / "chain.json").write_text(json.dumps({"id": "one", "tasks": [task]}))
        contenox("agent", "add", "chain", "--chain", tmp_path / "chain.json")
        assert contenox("run", "chain", "go", "--allow", "all").stdout == "Done.\n"

    def test_terminals_are_inside(self, declare, run, shell, tmp_path):
        (opened := tmp_path / "opened").mkdir()
        declare(*terminal(f"touch a.txt {opened}/a.txt"))
        run("--allow", "execute", "--sandbox", "--sandbox-write", opened)
        assert (opened / "a.txt").exists()
        assert not (shell.workspace / "a.txt").exists()

    def test_our_state_and_the_policy_file_are_out_of_reach(self, declare, run, shell, monkeypatch):
        state, policy = shell.workspace / "state", shell.workspace / "policy.toml"
        monkeypatch.setenv("CONTENOX_HOME", str(state))
        policy.write_text('allow = ["all"]')
        attempt = "echo changed > policy.toml; touch state/new; ls -A state >> seen"
        refused = {"expect_error": {"message": {"$contains": "sandbox"}}}
        declare(
            sh(attempt),
            *terminal(attempt),
            write_call(policy, **refused),
            write_call(state / "new", **refused),
            write_call(shell.workspace / "a.txt", expect={}),
            on=named("contenox"),
        )
        assert run("--sandbox", "--policy", policy).stderr.count("denied: [edit]") == 2
        assert policy.read_text() == 'allow = ["all"]'
        assert not (state / "new").exists()
        assert (shell.workspace / "seen").read_text() == ""
        assert (shell.workspace / "a.txt").read_text() == "changed"

    def test_a_terminal_inside_gives_its_own_output_and_status(self, declare, contenox):
        terminal = {"terminalId": "${t.terminalId}"}
        declare(
            {"request": "terminal/create", "params": {"command": "echo hi; exit 3"}, "save": "t"},
            {"request": "terminal/wait_for_exit", "params": terminal, "expect": {"exitCode": 3}},
            {"request": "terminal/output", "params": terminal, "expect": {"output": "hi\n"}},
        )
        result = contenox("run", "mock", "go", "--sandbox", "--allow", "execute")
        assert result.stdout == "Done.\n"

    def test_all_inside_die_with_a_killed_host(self, declare, shell, processes):
        declare(
            {"spawn": ["sleep", "300"], "new_session": True, "orphan": True},
            {"request": "terminal/create", "params": {"command": "sleep 301"}, "expect": {}},
            {"ignore": "SIGTERM"},
            {"reading": False},
            {"say": "Busy.\n"},
            {"hang": True},
        )
        with shell.started(
            ["contenox", "run", "mock", "go", "--no-stdin", "--sandbox", "--allow", "execute"]
        ) as host:
            assert host.stdout.readline() == "Busy.\n"
            assert ["sleep", "300"] in map(argv_of, processes.running())
        processes.assert_none_left(grace=10)

    @pytest.mark.parametrize("program", ["no-such-agent", "/no/such/agent", __file__])
    def test_a_program_that_cannot_start_gives_the_same_error(self, declare, run, program):
        declare(argv=[program])
        assert run("--quiet", "--sandbox", expect=3).stderr == run("--quiet", expect=3).stderr

    def test_a_state_folder_in_no_ones_home_is_refused(self, declare, run):
        declare(profile={"state_folders": ["~no-such-user/state"]})
        assert "no such home folder" in run("--sandbox", expect=2).stderr

    def test_without_bubblewrap_nothing_runs(self, declare, run, shell):
        declare(start=[{"spawn": ["/bin/sh", "-c", ": > started"], "wait": True}])
        done = run("--sandbox", expect=2, env={"PATH": str(Path(sys.executable).parent)})
        assert "bubblewrap" in done.stderr
        assert not (shell.workspace / "started").exists()

    def test_a_downloaded_agent_can_read_its_own_files(self, declare, run, alias):
        download = Path(os.environ["CONTENOX_HOME"], "downloads", "mock@1")
        alias("agent", download / "lib")
        (start := download / "bin" / "start").parent.mkdir()
        start.write_text('#!/bin/sh\nexec "$(dirname "$0")/../lib/agent"')
        start.chmod(0o755)
        declare(argv=[start])
        assert run("--sandbox").stdout == "Done.\n"

    @pytest.mark.parametrize(
        ("runner", "cache", "expected"),
        [("npx", "$HOME/.npm", ".npm"), ("uvx", "$UV_CACHE_DIR", ".cache/contenox-sandbox/uv")],
    )
    def test_a_package_runner_has_a_cache(
        self, declare, run, alias, tmp_path, monkeypatch, runner, cache, expected
    ):
        for name in ("npm_config_cache", "NPM_CONFIG_CACHE", "XDG_CACHE_HOME"):
            monkeypatch.delenv(name, raising=False)
        declare(sh(f'touch "{cache}/entry"'), argv=[alias(runner)])
        run("--sandbox", env={"HOME": str(tmp_path)})
        assert (tmp_path / expected / "entry").exists()

    def test_a_chain_agent_reads_its_file_and_saves_its_sessions(self, contenox, run):
        chain = Path(os.environ["CONTENOX_HOME"], "fixed.json")
        task = {"id": "reply", "handler": "noop", "print": "pong"}
        chain.write_text(json.dumps({"id": "fixed", "tasks": [task]}))
        contenox("agent", "add", "mock", "--chain", chain, "--sandbox")
        assert [run("--session", "s").stdout for _ in range(2)] == ["pong\n", "pong\n"]
