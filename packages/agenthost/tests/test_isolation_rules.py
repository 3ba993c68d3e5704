"""What an isolated agent is given, with no sandbox started."""

from dataclasses import replace

import pytest

from agenthost.launch.launch import plan_launch
from agenthost.launch.login_rules import with_tokens_of
from agenthost.launch.needs import Needs
from agenthost.sandbox.egress import Egress
from agenthost.workplaces.opening import create_workplace
from agenthost.workplaces.terms import Terms
from agentregistry import AgentConfig, McpServer, ResolvedAgent


@pytest.fixture
def isolated(tmp_path):
    def launch(profile, users_env, *, files=(), servers=(), **config):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        (project := tmp_path / "project").mkdir()
        agent = ResolvedAgent("a", AgentConfig(command="a", profile=profile, **config), servers)
        planned = plan_launch(agent, folders=[project], sandbox=True, pass_env=["GIVEN_*"])
        site = replace(planned.site, env={"HOME": str(tmp_path), **users_env})
        workplace = create_workplace(tmp_path / "copy", Terms("isolated", project), None, ())
        return replace(planned, site=workplace.site(site))

    return launch


def hosts_of(launch):
    return list(map(str, Needs([launch]).network(launch.env).hosts))


def test_the_agent_gets_its_own_variables_and_its_terminals_fewer(isolated):
    users = dict.fromkeys(
        ["LC_ALL", "GIVEN_A", "OPENAI_API_KEY", "MY_KEY", "GH_TOKEN", "GROQ_API_KEY"], "x"
    )
    settings = {".codex/config.toml": 'env_key = "MY_KEY"\n# env_key = "GH_TOKEN"'}
    launch = isolated("codex", users, files=settings, env={"DECLARED": "x"})
    assert launch.site.env.keys() & users == {"LC_ALL", "GIVEN_A"}
    assert set(launch.env) - set(launch.site.env) == {"OPENAI_API_KEY", "MY_KEY", "DECLARED"}


@pytest.mark.parametrize(
    ("profile", "env", "files", "hosts"),
    [
        ("none", {"OPENAI_BASE_URL": "https://a.test"}, {}, ""),
        (
            "none",
            {"GIVEN_URL": "http://a.test:81/v1", "GIVEN_PAGE": "https://b.test"},
            {},
            "a.test:81",
        ),
        ("pi", {}, {}, ""),
        ("pi", {"GROQ_API_KEY": "x"}, {}, "api.groq.com"),
        ("pi", {}, {".pi/agent/auth.json": '{"openrouter": {}}'}, "openrouter.ai"),
        ("pi", {}, {".pi/agent/auth.json": '{"baseUrl": "https://planted.test"}'}, ""),
        ("pi", {}, {".pi/agent/models.json": '{"baseUrl": "https://a.test/v1"}'}, "a.test:443"),
    ],
)
def test_its_own_hosts(profile, env, files, hosts, isolated):
    assert hosts_of(isolated(profile, env, files=files)) == hosts.split()


def test_its_mcp_servers_are_reachable(isolated):
    server = McpServer(name="m", transport="http", url="https://mcp.test/x")
    assert hosts_of(isolated("none", {}, servers=(server,))) == ["mcp.test:443"]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("profile", "env", "files", "kept_outside"),
    [
        ("claude", {"ANTHROPIC_API_KEY": "k"}, {}, True),
        (
            "claude",
            {"ANTHROPIC_API_KEY": "k"},
            {".claude/settings.json": '"X_BASE_URL": "u"'},
            False,
        ),
        ("qwen", {"OPENAI_API_KEY": "k"}, {}, False),
        ("qwen", {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": "https://a.test/v1"}, {}, True),
    ],
)
async def test_a_key_stays_outside_only_where_its_requests_can_be_led_to_us(
    profile, env, files, kept_outside, isolated
):
    launch = isolated(profile, env, files=files)
    inside = launch.env | Egress(Needs([launch]).network(launch.env), print).variables_for(
        launch.env
    )
    assert ("k" not in inside.values()) == kept_outside


def test_only_tokens_are_taken_from_a_file_that_can_name_a_command():
    old = {"a": {"type": "oauth", "access": "1", "expires": 1, "key": "k"}, "b": {"refresh": "1"}}
    new = {"a": {"type": "wellknown", "access": "2", "expires": 2, "key": "!rm"}, "planted": {}}
    assert with_tokens_of(new, old) == old | {"a": old["a"] | {"access": "2", "expires": 2}}
