"""What an isolated agent is given, with no sandbox started."""

import json
import re
from base64 import b64decode, b64encode
from dataclasses import replace

import pytest

from agenthost import BadRequest
from agenthost.launch.keys import misses_served_settings
from agenthost.launch.launch import plan_launch
from agenthost.launch.login_rules import to_save, with_tokens_of
from agenthost.launch.needs import Needs
from agenthost.sandbox.egress import Egress
from agenthost.sandbox.network.hosts import is_metadata_service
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


def narrow_hosts_of(launch):
    return set(map(str, Needs([launch]).network(launch.env).narrow_hosts))


def test_the_agent_gets_its_own_variables_and_its_terminals_fewer(isolated):
    users = dict.fromkeys(
        ["LC_ALL", "GIVEN_A", "OPENAI_API_KEY", "MY_KEY", "GH_TOKEN", "GROQ_API_KEY"], "x"
    )
    settings = {".codex/config.toml": 'env_key = "MY_KEY"\n# env_key = "GH_TOKEN"'}
    launch = isolated("codex", users, files=settings, env={"DECLARED": "x"})
    assert launch.site.env.keys() & users == {"LC_ALL", "GIVEN_A"}
    assert set(launch.env) - set(launch.site.env) == {
        "OPENAI_API_KEY",
        "MY_KEY",
        "DECLARED",
        "CODEX_CONFIG",
    }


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
        ("pi", {"PI_CODING_AGENT_DIR": "~/p"}, {"p/auth.json": '{"groq": {}}'}, "api.groq.com"),
        ("pi", {}, {".pi/agent/auth.json": '{"baseUrl": "https://planted.test"}'}, ""),
        ("pi", {}, {".pi/agent/models.json": '{"baseUrl": "https://a.test/v1"}'}, "a.test:443"),
    ],
)
def test_its_own_hosts(profile, env, files, hosts, isolated):
    assert (
        hosts_of(isolated(profile, env, files=files))
        == ["pi.dev"] * (profile == "pi") + hosts.split()
    )


VERTEX = 'GOOGLE_GENAI_USE_VERTEXAI=true\nexport GOOGLE_CLOUD_LOCATION="asia-1"\nGOOGLE_API_KEY=k'
BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": 1, "AWS_REGION": "eu-1", "AWS_BEARER_TOKEN_BEDROCK": "k"}
AWS_SERVER = json.dumps({"mcpServers": {"aws": {"env": BEDROCK | {"AWS_REGION": "us-1"}}}})
IN_SETTINGS = {".claude/settings.json": json.dumps({"env": BEDROCK}), ".claude.json": AWS_SERVER}


@pytest.mark.parametrize(
    ("profile", "files", "host", "is_reached"),
    [
        ("hermes", {".hermes/.env": "GROQ_API_KEY=k # mine\n"}, "api.groq.com", True),
        ("hermes", {".hermes/.env": "GROQ_API_KEY= # later\nA=b"}, "api.groq.com", False),
        ("gemini", {".gemini/.env": VERTEX}, "asia-1-aiplatform.googleapis.com", True),
        ("claude", IN_SETTINGS, "bedrock-runtime.eu-1.amazonaws.com", True),
        ("claude", {".claude.json": AWS_SERVER}, "bedrock-runtime.us-1.amazonaws.com", False),
    ],
)
def test_the_variables_in_its_settings_choose_hosts(isolated, profile, files, host, is_reached):
    assert (host in hosts_of(isolated(profile, {}, files=files))) == is_reached


@pytest.mark.parametrize(
    ("files", "is_reached"),
    [
        ({"settings.json": '{"github-copilot": {"model": "a"}}'}, False),
        ({"auth.json": '{"github-copilot": {}, "active_provider": "copilot"}'}, False),
        ({"auth.json": '{"github-copilot": {\n "refresh": "a"}}'}, True),
        ({"auth.json": '{"credential_pool": {"copilot": [{"access_token": "a"}]}}'}, True),
    ],
)
def test_only_a_stored_copilot_login_opens_githubs_api(isolated, files, is_reached):
    files = {f".pi/agent/{name}": text for name, text in files.items()}
    assert ("api.github.com" in narrow_hosts_of(isolated("pi", {}, files=files))) == is_reached


COPILOT_URL = "https://api.githubcopilot.com"
COPILOT_LOGIN = '{"github-copilot": {"refresh": "a", "enterpriseUrl": "%s"}}'
AT_GITHUB = "*.githubcopilot.com api.github.com"
AT_A_TENANT = "api.a.ghe.com copilot-api.a.ghe.com"


@pytest.mark.parametrize(
    ("profile", "env", "files", "narrow"),
    [
        ("pi", {}, {}, ""),
        ("kilo", {}, {".local/share/kilo/auth.json": COPILOT_LOGIN % ""}, AT_GITHUB),
        ("pi", {}, {".pi/auth.json": COPILOT_LOGIN % "a.ghe.com"}, f"{AT_GITHUB} {AT_A_TENANT}"),
        ("pi", {}, {".pi/auth.json": COPILOT_LOGIN % "a.ghe.com.b.test"}, AT_GITHUB),
        ("copilot", {"COPILOT_GH_HOST": "a.ghe.com"}, {}, AT_A_TENANT),
        (
            "vibe",
            {},
            {".vibe/config.toml": f"api_base='{COPILOT_URL}'"},
            "api.githubcopilot.com:443",
        ),
        ("pi", {"OPENAI_BASE_URL": COPILOT_URL}, {}, "api.githubcopilot.com:443"),
    ],
)
def test_no_agent_gets_all_of_githubs_hosts(isolated, profile, env, files, narrow):
    launch = isolated(profile, env, files=files)
    assert narrow_hosts_of(launch) == set(narrow.split())
    assert not re.search("github|ghe", " ".join(hosts_of(launch)))


def test_a_declared_mcp_server_opens_its_narrow_host(isolated):
    server = McpServer(name="m", transport="http", url=f"{COPILOT_URL}/mcp")
    assert hosts_of(isolated("none", {}, servers=(server,))) == ["api.githubcopilot.com:443"]


GITHUBS = ["https://api.github.com", "https://api.githubcopilot.com"]


@pytest.mark.parametrize(
    ("env", "login_host", "urls"),
    [
        ({}, "https://github.com", GITHUBS),
        ({"GH_HOST": "github.com", "COPILOT_GH_HOST": ""}, "https://github.com", GITHUBS),
        (
            {"COPILOT_API_URL": "https://a.test"},
            "https://github.com",
            [GITHUBS[0], "https://a.test"],
        ),
        ({"GH_HOST": "a.ghe.com"}, "https://github.com", []),
        ({"COPILOT_GH_HOST": "github.com.a.test"}, "https://github.com", []),
        ({}, "https://a.ghe.com", []),
    ],
)
def test_copilot_gets_no_tunnel_and_an_enterprises_token_no_route(isolated, env, login_host, urls):
    config = json.dumps({"lastLoggedInUser": {"host": login_host, "login": "me"}}, indent=2)
    launch = isolated("copilot", {}, files={".copilot/config.json": config}, env=env)
    network = Needs([launch]).network(launch.env)
    assert (network.hosts, [api.url for api in network.narrow_apis]) == ([], urls)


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
            {".claude/settings.json": '"ANTHROPIC_BASE_URL": "u"'},
            False,
        ),
        ("claude", {"ANTHROPIC_API_KEY": "k"}, {".claude.json": '"X_BASE_URL": "u"'}, True),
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


def inside(launch):
    """The variables in the sandbox, and what the proxy puts in for each placeholder."""
    egress = Egress(Needs([launch]).network(launch.env), print)
    secrets = {k: v for api in egress._apis.values() for k, v in api.secrets.items()}
    return launch.env | egress.variables_for(launch.env), secrets


@pytest.mark.anyio
async def test_two_keys_and_a_urls_password_stay_outside_and_its_query_is_kept(isolated):
    url = "https://me:p%40ss@a.test/v1?team=1"
    keys = {"ANTHROPIC_API_KEY": "first", "ANTHROPIC_AUTH_TOKEN": "second"}
    env, secrets = inside(isolated("claude", keys | {"ANTHROPIC_BASE_URL": url}))
    assert {name: secrets[env[name]] for name in keys} == keys
    login = re.fullmatch(r"http://(.*)@127.0.0.1:\d+/v1\?team=1", env["ANTHROPIC_BASE_URL"])[1]
    assert b64decode(secrets[b64encode(login.encode()).decode()]) == b"me:p@ss"
    assert not re.search("first|second|p%40ss", "".join(env.values()))


CODEX_PROVIDER = """
model_provider = "mine"
model_providers.mine = { base_url = "https://a.test/v1", env_key = "MY_KEY", name = "Mine" }
"""


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("variable", "files", "provider"),
    [
        ("OPENAI_API_KEY", {}, "openai-api-key"),
        ("CODEX_API_KEY", {}, "openai-api-key"),
        ("MY_KEY", {".codex/config.toml": CODEX_PROVIDER}, "mine"),
        # It has a login, or may have one, and must go on using that.
        ("OPENAI_API_KEY", {".codex/auth.json": "{}"}, None),
        ("OPENAI_API_KEY", {".codex/config.toml": 'cli_auth_credentials_store = "auto"'}, None),
    ],
)
async def test_codex_is_led_to_its_key_which_stays_outside(isolated, variable, files, provider):
    env, secrets = inside(isolated("codex", {variable: "real"}, files=files))
    settings = json.loads(env["CODEX_CONFIG"])
    assert (secrets[env[variable]], settings.get("model_provider")) == ("real", provider)
    assert "OPENAI_BASE_URL" not in env
    if provider:
        defined = settings["model_providers"][provider]
        assert re.fullmatch(r"http://127.0.0.1:\d+/v1", defined["base_url"])
        assert defined["env_key"] == variable


def test_a_placeholder_is_never_saved_as_a_login():
    assert to_save("auth.json", None, b'{"OPENAI_API_KEY": "real"}', None)
    assert not to_save("auth.json", None, b'{"OPENAI_API_KEY": "sk-placeholder-1"}', None)


@pytest.mark.parametrize(
    ("env", "served", "told"),
    [
        ({}, None, [True, False]),
        ({}, "{}", [False, False]),
        ({}, '{"permissions": {}}', [True, True]),
        ({"ANTHROPIC_BASE_URL": "https://a.test"}, None, [False, False]),
    ],
)
def test_when_the_user_is_told_of_the_organisations_settings(
    isolated, monkeypatch, tmp_path, env, served, told
):
    files = {".claude/remote-settings.json": served} if served else {}
    launch = isolated("claude", env | {"ANTHROPIC_API_KEY": "k"}, files=files)
    keys = Needs([launch]).network(launch.env).keys
    monkeypatch.setenv("CONTENOX_HOME", str(tmp_path))
    assert [misses_served_settings(launch, keys) for _ in told] == told
    assert not Needs([replace(launch, gets_real_keys=True)]).network(launch.env).keys


@pytest.mark.parametrize(
    ("cloud", "env", "files", "hint"),
    [
        ("BEDROCK", {"AWS_ACCESS_KEY_ID": "a"}, {}, "pass_env 'AWS_*'"),
        ("BEDROCK", {}, {".aws/config": ""}, "show HOME/.aws"),
        ("BEDROCK", {}, {}, "cloud_login 'AWS_*'"),
        ("VERTEX", {}, {".config/gcloud/a": ""}, "show HOME/.config/gcloud"),
        ("FOUNDRY", {"AZURE_CLIENT_SECRET": "a"}, {}, "pass_env 'AZURE_*'"),
    ],
)
def test_a_cloud_account_needs_an_option(isolated, tmp_path, cloud, env, files, hint):
    launch = isolated("claude", env | {f"CLAUDE_CODE_USE_{cloud}": "1"}, files=files)
    with pytest.raises(BadRequest, match="isolation hides your account's") as refused:
        Needs([launch])
    assert " ".join(refused.value.hint) == hint.replace("HOME", str(tmp_path))
    assert not launch.env.keys() & env


@pytest.mark.parametrize("switch", ["1", "0"])
def test_a_key_for_the_model_alone_needs_none(isolated, switch):
    env = {"AWS_BEARER_TOKEN_BEDROCK": "k", "AWS_REGION": "eu-west-1"}
    launch = isolated("claude", env | {"CLAUDE_CODE_USE_BEDROCK": switch})
    is_reached = "bedrock-runtime.eu-west-1.amazonaws.com" in hosts_of(launch)
    assert [is_reached, env.keys() <= launch.env.keys()] == [switch == "1"] * 2


@pytest.mark.parametrize(
    ("blocked", "expected"),
    [
        ("169.254.169.254:80", True),
        ("169.254.170.2:80", True),
        ("[fd00:ec2::254]:80", True),
        ("[fe80::1]:80", True),
        ("metadata.google.internal:80", True),
        ("10.0.0.1:80", False),
        ("***.test:443", False),
    ],
)
def test_which_blocked_hosts_are_never_advised(blocked, expected):
    assert is_metadata_service(blocked) == expected
