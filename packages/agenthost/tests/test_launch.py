"""A launch and a policy as values."""

import dataclasses
import json
import pickle

import pytest

from agenthost import BadRequest, Policy, PolicyError, Rule
from agenthost.jobs.job import Job
from agenthost.jobs.options import Options
from agenthost.launch.delegation import DELEGATES_VARIABLE, driver_terms, hand_over, plan_delegate
from agenthost.launch.launch import plan_launch
from agentregistry import AgentConfig, McpServer, ResolvedAgent

SECRET = "s3cret-value"
RULES = [Rule("allow", kinds=["edit"], paths=["src"]), Rule("deny", commands=["git push"])]


def agent(name="a", servers=(), **fields):
    return ResolvedAgent(name, AgentConfig.parse({"command": "a", **fields}, name), servers)


@pytest.mark.parametrize(
    "change",
    [
        {"policy": Policy("edit")},
        {"can_ask": True},
        {"mode": "auto"},
        {"folders": ["/usr"]},
        {"sandbox": True},
        {"sandbox_write": ["/usr"]},
        {"env": {"MORE": "1"}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_launches_are_equal_only_on_the_same_terms(change):
    assert plan_launch(agent(), **change) == plan_launch(agent(), **change) != plan_launch(agent())


def test_a_launch_is_frozen_and_shows_no_secret():
    launch = plan_launch(agent(env={"PLAIN": SECRET}), env={"MY_TOKEN": f"other-{SECRET}"})
    with pytest.raises(dataclasses.FrozenInstanceError):
        launch.mode = "auto"
    assert SECRET not in repr(launch)
    assert launch.secrets.mask(f"{SECRET} other-{SECRET}") == "*** ***"
    assert launch.confirmed("qwen-code", "1").profile.name == "qwen" and launch.profile is None


def test_a_folder_is_no_secret(tmp_path):
    secrets = plan_launch(agent(env={"HOME": str(tmp_path), "KEY": f"/{SECRET}"})).secrets
    assert secrets.mask(f"{tmp_path}/a /{SECRET}") == f"{tmp_path}/a ***"


def test_a_job_can_be_sent_to_another_process():
    job = Job(agent(), "go", Options(model="m"), policy=Policy("edit", rules=RULES))
    assert pickle.loads(pickle.dumps(job)) == job


@pytest.mark.parametrize(
    "policy",
    [Policy(), Policy("all"), Policy.deny_all(), Policy("fetch", ask="read", rules=RULES)],
    ids=repr,
)
def test_a_policy_survives_its_plain_form_and_its_repr(policy):
    copies = Policy.from_json(json.loads(json.dumps(policy.as_json()))), eval(repr(policy))
    assert {policy, *copies} == {policy} != {Policy("move")}


def test_the_strictest_setting_of_a_kind_wins():
    policy = Policy("all", ask=["read", "edit"], deny="edit").as_json()
    assert (policy["ask"], policy["deny"]) == (["read"], ["edit"])
    with pytest.raises(PolicyError, match="unknown key 'alow'"):
        Policy.from_json({"alow": []})


@pytest.mark.parametrize("can_ask", [False, True])
@pytest.mark.parametrize(
    "policy", [Policy(), Policy("all"), Policy("edit"), Policy(deny="edit"), Policy(rules=RULES)]
)
def test_a_delegate_is_launched_on_the_terms_of_the_chains_driver(
    policy, can_ask, tmp_path, monkeypatch
):
    server = McpServer.parse({"name": "m", "command": "m", "env": {"KEY": SECRET}}, "m")
    driver, worker = (
        plan_launch(agent("chain"), policy, can_ask=can_ask, protected=[tmp_path]),
        agent("w", (server,)),
    )
    handed = {DELEGATES_VARIABLE: str(hand_over([worker], tmp_path))}
    for name, value in (driver_terms(driver) | handed).items():
        monkeypatch.setenv(name, value)
    launch = plan_delegate("w", [tmp_path], [])
    assert (launch.site.may_edit, launch.makes_it_ask) == (
        driver.site.may_edit,
        driver.makes_it_ask,
    )
    assert (launch.agent, launch.protected) == (worker, (tmp_path,))


def test_a_sandboxed_chain_knows_only_the_agents_that_it_was_handed(tmp_path, monkeypatch):
    monkeypatch.setenv(DELEGATES_VARIABLE, str(hand_over([], tmp_path)))
    with pytest.raises(BadRequest, match="no agent named 'other'"):
        plan_delegate("other", [], [])
