"""The table of logins in docs/reference/isolation.md, against a stand-in for each vendor."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from contenox_e2e import peers
from contenox_e2e.real_agents import REAL_AGENTS
from contenox_e2e.real_agents.subscription import LIFETIME_SECONDS, subscribed
from contenox_e2e.real_agents.vendors import COPILOT_LOGINS, ORDINARY_LOGINS, OTHER_LOGINS

REPLY = "It is done."
LOOK = "cat /proc/[0-9]*/environ | tr '\\0' '\\n' > seen"
exhaustive = pytest.mark.exhaustive


def run(world, *options, calls=()):
    prompt = world.script(*calls, say=REPLY)
    done = world.contenox(
        "run", world.agent.name, prompt, "--json", "--timeout=100", *options, expect=None
    )
    assert done.returncode == 0, (done.stdout, done.stderr, world.model.asked)
    result = json.loads(done.stdout)
    assert (REPLY in result["text"], result["blocked_hosts"]) == (True, []), world.model.asked
    return done.stderr


def move_login_to_database(world, provider="openai"):
    """opencode 2 has its logins in a database, which must exist already."""
    folder = world.home / ".local/share/opencode"
    login = json.loads((folder / "auth.json").read_text())[provider]
    (folder / "auth.json").unlink()
    login["methodID"] = "chatgpt-browser" if provider == "openai" else "device"
    if "accountId" in login:
        login["metadata"] = {"accountID": login.pop("accountId")}
    with closing(sqlite3.connect(folder / "opencode.db")) as database, database:
        database.execute(
            "INSERT INTO credential (id, integration_id, label, value, time_created, time_updated)"
            " VALUES ('cred_1', ?, 'OAuth', ?, 1, 1)",
            [provider, json.dumps(login)],
        )


def test_the_manual_has_a_row_for_each_agent():
    page = (peers.ROOT / "docs/reference/isolation.md").read_text()
    rows = re.findall(r"(?m)^\| `([\w-]+)` \| [^|]+ \| ([^|]+) \|", page)
    assert [name for name, _ in rows] == list(REAL_AGENTS) == list(ORDINARY_LOGINS)
    for name, hosts in rows:
        assert f"`{ORDINARY_LOGINS[name].model_host}`" in hosts


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n == "gemini" else exhaustive) for n in REAL_AGENTS],
)
def test_an_ordinary_login_works_in_isolation(world_of, name):
    world, login = world_of(name), ORDINARY_LOGINS[name]
    renews = login.renews_at is not None
    if name == "opencode-2":
        world.contenox("run", world.register(), world.script())
    with subscribed(world) as vendor:
        vendor.log_in(-60 if renews else LIFETIME_SECONDS)
        world.register("--replace")
        if name == "opencode-2":
            move_login_to_database(world)
        run(world, "--isolate")
        if renews and login.renews_once:
            # The first refresh token is used up, so this needs the login that the job has saved.
            run(world, "--isolate")
        assert (vendor.renewals > 0, vendor.reuses) == (renews, 0)


@pytest.mark.parametrize("is_opened", [False, pytest.param(True, marks=exhaustive)])
def test_copilots_login_reaches_its_model_and_not_its_account(world_of, is_opened):
    world, model = world_of("copilot"), ORDINARY_LOGINS["copilot"].model_host
    places = ["api.github.com/gists", f"{model}/mcp/own", "api.github.com/keys", f"{model}/agents"]
    urls = ["$COPILOT_DEBUG_GITHUB_API_URL/gists", "$COPILOT_API_URL/mcp/own"]
    urls += [f"https://{place}" for place in places[2:]]
    # copilot does not pass this variable on to its commands, but they can still find it.
    find = "export `cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep ^COPILOT_API_URL=`"
    call = world.agent.execute(f"{find}; curl -sSk {' '.join(urls)} > seen 2>&1")
    options = ["--allow-host=api.github.com", "--allow-host=*.githubcopilot.com"] * is_opened
    with subscribed(world) as vendor:
        vendor.log_in(LIFETIME_SECONDS)
        prompt = world.script(call, say=REPLY)
        done = world.contenox("run", world.register(), prompt, "--isolate", "--json", *options)
    result = json.loads(done.stdout)
    assert REPLY in result["text"] and f"{model}/chat/completions" in vendor.asked
    assert [place in vendor.asked for place in places] == [is_opened] * 4
    assert (f"{model}/mcp/readonly" in vendor.asked) == is_opened
    blocked = set() if is_opened else {"api.github.com:443", f"{model}:443"}
    assert set(result["blocked_hosts"]) == blocked
    seen = world.contenox("job", "diff", "last").stdout
    for host in ("api.github.com", model):
        assert (f"allowing the host {host} would" in seen) != is_opened


@pytest.mark.parametrize(
    "login", [pytest.param(n, marks=() if n == "pi" else exhaustive) for n in COPILOT_LOGINS]
)
def test_any_agents_copilot_login_reaches_its_model_and_not_its_account(world_of, login):
    login = COPILOT_LOGINS[login]
    world, model = world_of(login.agent), login.model_host
    api = next(iter(login.answers)).partition("/")[0]
    call = world.agent.execute(f"curl -sS https://{api}/gists https://{model}/mcp/own > seen 2>&1")
    if login.agent == "opencode-2":
        world.contenox("run", world.register(), world.script())
    with subscribed(world, login) as vendor:
        vendor.log_in(LIFETIME_SECONDS)
        if login.agent == "opencode-2":
            move_login_to_database(world, "github-copilot")
        name = world.register("--replace")
        prompt = world.script(call, say=REPLY)
        done = world.contenox(
            "run", name, prompt, "--isolate", "--json", "--timeout=40", expect=None
        )
    result = json.loads(done.stdout)
    assert REPLY in result["text"] and f"{model}/chat/completions" in vendor.asked, done.stderr
    assert not [place for place in vendor.asked if re.search("/gists|/mcp", place)]
    assert {f"{api}:443", f"{model}:443"} <= set(result["blocked_hosts"])
    seen = world.contenox("job", "diff", "last").stdout
    assert all(f"allowing the host {host} would" in seen for host in (api, model))


@exhaustive
def test_copilot_takes_its_token_from_a_variable(world_of):
    world = world_of("copilot")
    with subscribed(world, OTHER_LOGINS["copilot's variable"]) as vendor:
        vendor.log_in(LIFETIME_SECONDS)
        world.register()
        run(world, "--isolate")


@exhaustive
def test_copilot_without_its_keyring_is_told_of_its_variable(world_of):
    world = world_of("copilot")
    with subscribed(world):
        done = world.contenox("run", world.register(), "Hello.", "--isolate", expect=4)
    assert "Set COPILOT_GITHUB_TOKEN instead" in done.stderr


@pytest.mark.parametrize("options", [pytest.param([], marks=exhaustive), ["--isolate"]], ids=str)
def test_codex_needs_only_its_key(world_of, options):
    world = world_of("codex")
    with subscribed(world, OTHER_LOGINS["codex's key"]) as vendor:
        vendor.log_in(LIFETIME_SECONDS)
        world.register()
        run(world, *options, calls=[world.agent.execute(LOOK)] if options else [])
    assert not (world.home / ".codex/auth.json").exists()
    if options:
        seen = world.contenox("job", "diff", "last").stdout
        assert "OPENAI_API_KEY=sk-placeholder" in seen and world.env["OPENAI_API_KEY"] not in seen


@exhaustive
def test_claude_fetches_its_organisations_settings_with_the_real_key(world_of):
    world, place = world_of("claude"), "api.anthropic.com/api/claude_code/settings"
    with subscribed(world, OTHER_LOGINS["claude's key"]) as vendor:
        vendor.log_in(LIFETIME_SECONDS)
        world.register()
        assert "--real-key" in run(world, "--isolate") and place not in vendor.asked
        assert "--real-key" not in run(world, "--isolate", "--real-key") and place in vendor.asked


@pytest.mark.parametrize(
    "cloud", ["bedrock", *(pytest.param(each, marks=exhaustive) for each in ("vertex", "foundry"))]
)
def test_claude_on_a_cloud(world_of, cloud):
    world, options = world_of("claude"), ["--isolate"]
    with subscribed(world, OTHER_LOGINS[cloud]) as vendor:
        vendor.log_in(LIFETIME_SECONDS)
        world.register()
        if cloud == "vertex":
            advice = world.contenox("run", "claude", "Hello.", *options, expect=2).stderr
            options += re.search(r"(--show) (\S+) would", advice).groups()
        run(world, *options)
