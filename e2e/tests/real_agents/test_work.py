"""Real agents, declared as users declare them, answer a check and do work."""

import json
import os
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from contenox_e2e import peers
from contenox_e2e.loopback import LoopbackServer
from contenox_e2e.marks import exhaustive
from contenox_e2e.real_agents import REAL_AGENTS


def register_spied(world, wire, *options):
    world.command = wire.spy_on(world.command)
    return world.register(*options)


def check(world, name, *options):
    prompt = world.script(say="The line is clear.")
    result = json.loads(world.contenox("agent", "check", name, prompt, "--json", *options).stdout)
    assert "The line is clear." in result["text"]
    assert result["agent_info"]["name"] == world.agent.info_name
    assert result["profile"] == world.agent.name


@pytest.mark.parametrize("name", ["claude", exhaustive("opencode")])
def test_check_gets_a_real_reply(world_of, wire, processes, name):
    world = world_of(name)
    check(world, register_spied(world, wire))
    processes.assert_none_left()
    wire.assert_valid("client")


def test_qwen_writes_through_our_file_calls(world_of, wire):
    world = world_of("qwen")
    note = world.workspace / "note.txt"
    prompt = world.script(world.agent.write(note, "café\n"))
    world.contenox("run", register_spied(world, wire), prompt, "--allow", "all")
    [call] = wire.frames("agent", "fs/write_text_file")
    assert call["params"]["path"] == str(note)
    assert note.read_text("utf-8") == "café\n"
    wire.assert_valid("client")


def test_fast_agent_runs_through_our_terminals(world_of, wire):
    world = world_of("fast-agent")
    prompt = world.script(world.agent.execute("echo $((6 * 7)) | tee answer.txt"))
    world.contenox("run", register_spied(world, wire), prompt, "--allow", "execute")
    assert len(wire.frames("agent", "terminal/create")) == 1
    assert (world.workspace / "answer.txt").read_text() == "42\n"
    assert "42" in world.model.requests[-1].texts("result")[0]
    wire.assert_valid("client")


def test_a_second_process_continues_a_named_session(world_of):
    world = world_of("claude")
    name = world.register()
    first, second = world.script(say="The word is quince."), world.script(say="Still quince.")
    world.contenox("run", name, first, "--session", "fruit")
    result = world.contenox("run", name, second, "--session", "fruit")
    assert "Still quince." in result.stdout
    assert "The word is" not in result.stdout
    working = [request for request in world.model.requests if request.tools]
    asked = next(request for request in working if second in "".join(request.texts("user")))
    assert first in "".join(asked.texts("user"))
    assert asked.texts("reply") == ["The word is quince."]


@pytest.mark.exhaustive
def test_codex_tells_its_login_and_takes_a_sessions_name_as_its_title(world_of, wire):
    world = world_of("codex")
    name = register_spied(world, wire)
    checked = world.contenox("agent", "check", name, world.script(say="Clear."), "--json")
    assert json.loads(checked.stdout)["login"]["state"] in ("authenticated", "not_required")
    for word in ("Quince.", "Medlar."):
        assert (
            word in world.contenox("run", name, world.script(say=word), "--session", "fruit").stdout
        )
    assert len(wire.frames("client", "session/set_title")) == 1
    assert {"title": "fruit"} in [frame.get("result") for frame in wire.frames("agent")]
    wire.assert_valid("client")


@pytest.mark.parametrize("name", ["claude", exhaustive("opencode")])
def test_a_forwarded_mcp_tool_runs_only_if_allowed(world_of, use_peer, name):
    world = world_of(name)
    world.contenox("mcp", "add", "echo", "--", *use_peer(peers.PYTHON_MCP_ECHO))
    world.register("--mcp", "echo")
    for options, outcome in ([], "denied"), (["--allow", "other"], "allowed"):
        prompt = world.script(world.agent.mcp("echo", "echo", {"message": "quince"}))
        result = json.loads(world.contenox("run", name, prompt, "--json", *options).stdout)
        assert [each["outcome"] for each in result["permissions"]] == [outcome]
        answers = [text for request in world.model.requests for text in request.texts("result")]
        assert any("Echo: quince" in text for text in answers) == (outcome == "allowed")


def test_an_npx_package_from_the_catalog_passes_the_check(world_of, tmp_path):
    if not (cache := os.environ.get("ACP_NPX_CACHE")):
        pytest.skip(f"set ACP_NPX_CACHE to an npm cache ({peers.INSTALL_HINT})")
    world = world_of("gemini")
    world.env |= {"npm_config_cache": cache, "npm_config_userconfig": str(Path(cache, "npmrc"))}
    npx = {"package": "@google/gemini-cli@0.72.0", "args": REAL_AGENTS["gemini"].args}
    entry = {"id": "gemini", "version": "0.72.0", "distribution": {"npx": npx}}
    (tmp_path / "catalog.json").write_text(json.dumps({"agents": [entry]}))
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with LoopbackServer(files, world.listen()) as server:
        world.env["CONTENOX_CATALOG_URL"] = f"{server.url}/catalog.json"
        world.contenox("agent", "add", "gemini")
    shown = json.loads(world.contenox("agent", "show", "gemini", "--json").stdout)
    assert (shown["config"]["command"], shown["profile"]) == ("npx", "gemini")
    check(world, "gemini")
    check(world, "gemini", "--sandbox")
    # npx starts in a folder of ours, and the agent must still work in the session's.
    prompt = world.script(world.agent.execute("echo ran > made.txt"))
    world.contenox("run", "gemini", prompt, "--allow", "execute")
    assert (world.workspace / "made.txt").exists()
