"""What isolation decides by itself: its policy, codex's mode, and the variables that a job gets."""

import json
import os

import pytest

from agenthost import Action, BadRequest, Policy, Rule
from agenthost.batches.dask_variables import as_before_dask
from agenthost.launch.launch import plan_launch
from agenthost.local.variables import SHIMS
from agenthost.policy.isolation import isolated_policy
from agenthost.profiles.profile import built_in
from agenthost.sandbox.egress import Egress, Network
from agentregistry import AgentConfig, ResolvedAgent

INSIDE, OUTSIDE = {"db": False}, {"db": False, "github": True}
CODEX_MODES = ["read-only", "agent", "agent-full-access"]


@pytest.mark.parametrize(
    ("servers", "kind", "tool", "decision"),
    [
        ({}, "other", "", "allow"),
        ({}, "other", "todo_write", "allow"),
        ({}, "other", "mcp__undeclared__send", "ask"),
        (INSIDE, "other", "", "allow"),
        (INSIDE, "other", "mcp__db__query", "allow"),
        (INSIDE, "other", "mcp__db2__query", "ask"),
        (OUTSIDE, "other", "mcp__db__query", "allow"),
        (OUTSIDE, "edit", "mcp__github__write_file", "ask"),
        (OUTSIDE, "other", "", "ask"),
        (OUTSIDE, "other", "github_merge", "ask"),
        (OUTSIDE, "edit", "", "allow"),
    ],
)
def test_only_what_may_act_outside_needs_approval(servers, kind, tool, decision, tmp_path):
    verdict = isolated_policy(Policy(), servers).judge(Action(kind, tool=tool), tmp_path)
    assert verdict.decision == decision
    assert "rule" not in verdict.reason


def test_an_agent_with_remote_tools_of_its_own_is_suspected_too(tmp_path):
    policy = isolated_policy(Policy(), {}, has_remote_tools=True)
    assert policy.judge(Action("other", tool=""), tmp_path).decision == "ask"


def codex(policy, env=(), **options):
    config = AgentConfig(command="codex-acp", env=dict(env))
    return plan_launch(ResolvedAgent("codex", config, ()), policy, **{"sandbox": True, **options})


@pytest.mark.parametrize(
    ("user", "policy", "options", "mode"),
    [
        (0, isolated_policy(Policy(), INSIDE), {}, "agent-full-access"),
        (0, Policy("all"), {}, "agent-full-access"),
        (0, isolated_policy(Policy(), OUTSIDE), {}, "read-only"),
        (0, isolated_policy(Policy(deny="fetch"), {}), {}, "read-only"),
        (0, Policy("all", rules=[Rule("deny", commands="rm")]), {}, "read-only"),
        (0, Policy("all"), {"mode": "agent"}, "agent"),
        (0, Policy("all"), {"sandbox": False}, None),
        (1000, isolated_policy(Policy(), {}), {}, "read-only"),
    ],
)
def test_as_root_codex_leaves_its_sandbox_only_if_it_need_not_ask(
    user, policy, options, mode, monkeypatch
):
    monkeypatch.setattr(os, "geteuid", lambda: user)
    assert codex(policy, **options).opening_mode("agent", CODEX_MODES) == mode


def test_codex_loses_the_apps_about_which_it_can_no_longer_ask(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    policy = isolated_policy(Policy(), {})
    env = codex(policy, {"CODEX_CONFIG": '{"model": "m"}'}).asking_env()
    assert json.loads(env["CODEX_CONFIG"]) == {"model": "m", "features.apps": False}
    assert codex(Policy("all")).asking_env() == {}
    with pytest.raises(BadRequest, match="CODEX_CONFIG is not a JSON object"):
        codex(policy, {"CODEX_CONFIG": "[]"}).asking_env()


@pytest.mark.parametrize(
    ("host", "in_tool_call", "is_quiet"),
    [
        ("registry.test:443", False, True),
        ("registry.test:443", True, False),
        ("registry.test:8443", False, False),
        ("api.test:443", False, False),
    ],
)
def test_which_hosts_opencode_does_without(host, in_tool_call, is_quiet):
    assert built_in()["opencode"].does_without(host, in_tool_call=in_tool_call) == is_quiet


@pytest.mark.anyio
@pytest.mark.parametrize(("version", "is_silenced"), [(18, False), (22, True), (None, False)])
async def test_only_a_node_that_warns_of_the_proxy_is_told_not_to(version, is_silenced, tmp_path):
    for folder in ("bin", "include/node"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "bin/node").touch(0o755)
    if version:
        header = tmp_path / "include/node/node_version.h"
        header.write_text(f"#define NODE_MAJOR_VERSION {version}\n")
    added = Egress(Network(), print).variables_for({"PATH": str(tmp_path / "bin")})
    assert ("NODE_OPTIONS" in added) == is_silenced
    # A check has a script of ours in front of that Node.
    (shims := tmp_path / "scratch" / SHIMS).mkdir(parents=True)
    (shims / "node").touch(0o755)
    added = Egress(Network(), print).variables_for({"PATH": f"{shims}:{tmp_path / 'bin'}"})
    assert ("NODE_OPTIONS" in added) == is_silenced


@pytest.mark.parametrize(
    ("now", "at_first", "expected"),
    [
        ({"OMP_NUM_THREADS": "1", "A": "1"}, {}, {"A": "1"}),
        ({"OMP_NUM_THREADS": "1"}, {"OMP_NUM_THREADS": "1"}, {"OMP_NUM_THREADS": "1"}),
        ({"OMP_NUM_THREADS": "4"}, {}, {"OMP_NUM_THREADS": "4"}),
        ({"PYTHONHASHSEED": "6640"}, {"PYTHONHASHSEED": "0"}, {"PYTHONHASHSEED": "0"}),
    ],
)
def test_only_dasks_own_variables_are_undone(now, at_first, expected):
    assert as_before_dask(now, at_first) == expected
