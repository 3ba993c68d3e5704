import json
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agenthost import BadRequest
from agenthost.profiles.opencode import asking_env
from agenthost.profiles.opencode_config import MAX_CONFIG_CHARACTERS
from agenthost.profiles.profile import built_in

NO_BASH = '{"permission": {"bash": "deny"}}'


def variables(dialect, home, servers=(), **env):
    (home / "repo/.git").mkdir(parents=True, exist_ok=True)
    asks, env = built_in()[dialect].ask_env, {"HOME": str(home), **env}
    found = asking_env(asks, env, home / "repo/src", servers, dialect)
    return {name.partition("_")[2]: json.loads(value) for name, value in found.items()}


def permission(home, servers=(), **env):
    return variables("opencode", home, servers, **env)["PERMISSION"]


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def test_with_no_config_it_asks(tmp_path):
    tools = ["my_db_*", "edit", "bash", "webfetch", "websearch"]
    assert permission(tmp_path, ["my.db"]) == dict.fromkeys(tools, "ask")


@pytest.mark.parametrize(
    "place",
    [
        ".config/opencode/config.json",
        ".config/opencode/opencode.jsonc",
        ".opencode/opencode.json",
        "repo/opencode.json",
        "repo/src/.opencode/opencode.json",
        "named.json",
        "named/opencode.json",
    ],
)
def test_a_denial_in_any_file_is_kept(tmp_path, place):
    save(tmp_path / place, NO_BASH)
    named = {
        "OPENCODE_CONFIG": f"{tmp_path}/named.json",
        "OPENCODE_CONFIG_DIR": f"{tmp_path}/named",
    }
    rules = permission(tmp_path, **named)
    assert (rules["bash"], rules["edit"]) == ("deny", "ask")


@pytest.mark.parametrize(
    "text",
    [
        '{"permission": "deny"}',
        '{"permission": {"*": "deny"}}',
        '{"permission": {"bash": "{env:CHOICE}"}}',
        '{"permission": {"bash": "Deny"}}',
        '{"tools": {"bash": false}}',
        '\ufeff// Café\r\n{"permission": {"bash": "deny",},}\r\n',
    ],
)
def test_a_denial_in_any_form_is_kept(tmp_path, text):
    save(tmp_path / "repo/opencode.json", text)
    assert permission(tmp_path, CHOICE="deny")["bash"] == "deny"


def test_a_file_that_opencode_does_not_read_lifts_no_denial(tmp_path):
    save(tmp_path / ".config/opencode/opencode.json", NO_BASH)
    save(tmp_path / "opencode.json", '{"permission": {"bash": "allow"}}')
    assert permission(tmp_path)["bash"] == "deny"


@pytest.mark.parametrize(
    "text", ["{", "[]", "[" * 5000, " " * (MAX_CONFIG_CHARACTERS + 1)], ids=len
)
def test_a_config_that_cannot_be_read_is_refused_by_name(tmp_path, text):
    save(tmp_path / "repo/opencode.json", text)
    with pytest.raises(BadRequest, match=r"repo/opencode\.json"):
        permission(tmp_path)


def merged(under, over):
    both = isinstance(under, dict) and isinstance(over, dict)
    return under | {key: merged(under.get(key), over[key]) for key in over} if both else over


def decision(rules, tool, subject):
    """As opencode decides: the last rule that matches."""
    found = "allow"
    for key, value in rules.items():
        for pattern, action in (value if isinstance(value, dict) else {"*": value}).items():
            if fnmatchcase(tool, key.removesuffix(" *")) and fnmatchcase(subject, pattern):
                found = action
    return found


ACTIONS = st.sampled_from(["allow", "ask", "deny"])
RULES = st.dictionaries(
    st.sampled_from(["*", "bash", "b*", "edit", "read", "db_*", "db_drop", "*_drop"]),
    ACTIONS | st.dictionaries(st.sampled_from(["*", "git *", "git push*"]), ACTIONS),
)


@settings(derandomize=True, deadline=None, database=None)
@given(config=RULES, variable=RULES)
def test_what_was_denied_is_denied_and_the_rest_is_asked(tmp_path_factory, config, variable):
    ours = permission(
        tmp_path_factory.getbasetemp() / "home",
        ["db"],
        OPENCODE_CONFIG_CONTENT=json.dumps({"permission": config}),
        OPENCODE_PERMISSION=json.dumps(variable),
    )
    for subject in ("ls", "git status", "git push"):

        def change(tool, subject=subject):
            return tuple(decision(merged(config, top), tool, subject) for top in (variable, ours))

        kept_or_asked = [("deny", "deny"), ("ask", "ask"), ("allow", "ask")]
        assert change("bash") in kept_or_asked
        assert change("edit") in kept_or_asked
        assert len(set(change("read"))) == 1
        for tool in ("db_drop", "db_list"):
            assert change(tool) in [*kept_or_asked, ("ask", "deny"), ("allow", "deny")]


def listed(*rules):
    return [dict(zip(("action", "resource", "effect"), rule, strict=True)) for rule in rules]


def listed_decision(rules, tool, subject):
    """As opencode 2 decides: the last entry that matches."""
    matching = [
        rule["effect"]
        for rule in rules
        if fnmatchcase(tool, rule["action"]) and fnmatchcase(subject, rule["resource"])
    ]
    return ["allow", *matching][-1]


def command_decision(dialect, home, command="ls", **env):
    found = variables(dialect, home, **env)
    if rules := found["CONFIG_CONTENT"].get("permissions"):
        return listed_decision(rules, "shell", command)
    return decision(found["PERMISSION"], "bash", command)


def test_with_no_rules_both_versions_get_the_same_variables(tmp_path):
    save(tmp_path / "repo/opencode.json", '{"mcp": {"docs": {"type": "local"}}}')
    first, second = (variables(name, tmp_path, ["db"]) for name in ("opencode", "opencode-2"))
    assert json.dumps(first) == json.dumps(second)
    assert first["CONFIG_CONTENT"]["permission"] == first["PERMISSION"]


@pytest.mark.parametrize(
    ("dialect", "place", "expected"),
    [
        ("opencode-2", ".config/opencode/opencode.jsonc", "deny"),
        ("opencode-2", "opencode.json", "deny"),
        ("opencode-2", "repo/.opencode/opencode.json", "deny"),
        ("opencode-2", ".config/opencode/config.json", "ask"),
        ("kilo", ".config/kilo/config.json", "deny"),
        ("kilo", ".config/kilo/opencode.jsonc", "deny"),
        ("kilo", ".kilocode/kilo.json", "deny"),
        ("kilo", "repo/kilo.jsonc", "deny"),
        ("kilo", "repo/opencode.json", "deny"),
        ("kilo", "repo/src/.kilo/opencode.json", "deny"),
        ("kilo", "repo/.opencode/opencode.json", "ask"),
        ("kilo", ".config/opencode/opencode.json", "ask"),
    ],
)
def test_each_dialect_reads_its_own_files(tmp_path, dialect, place, expected):
    save(tmp_path / place, NO_BASH)
    assert command_decision(dialect, tmp_path) == expected


@pytest.mark.parametrize(
    ("dialect", "winner", "loser"),
    [
        ("opencode-2", "repo/src/.opencode/opencode.json", "repo/.opencode/opencode.json"),
        ("opencode-2", "repo/opencode.jsonc", "repo/opencode.json"),
        ("kilo", "repo/.kilo/kilo.json", "repo/src/.kilo/kilo.json"),
        ("kilo", "repo/.kilo/kilo.json", "repo/.kilo/kilo.jsonc"),
        ("kilo", "repo/opencode.json", "repo/src/kilo.json"),
    ],
)
def test_a_file_that_loses_lifts_no_denial(tmp_path, dialect, winner, loser):
    save(tmp_path / winner, NO_BASH)
    save(tmp_path / loser, '{"permission": {"bash": "allow"}}')
    assert command_decision(dialect, tmp_path) == "deny"


@pytest.mark.parametrize("dialect", ["opencode-2", "kilo"])
def test_a_projects_exception_leaves_the_rest_of_a_ban(tmp_path, dialect):
    save(tmp_path / "user.json", NO_BASH)
    save(tmp_path / "repo/opencode.json", '{"permission": {"bash": {"git *": "allow"}}}')
    env = dict.fromkeys(["OPENCODE_CONFIG", "KILO_CONFIG"], f"{tmp_path}/user.json")
    assert command_decision(dialect, tmp_path, "ls", **env) == "deny"
    assert command_decision(dialect, tmp_path, "git log", **env) == "ask"


def test_kilo_keeps_the_bans_of_its_ignore_file_and_knows_its_older_mcp_file(tmp_path):
    save(tmp_path / "repo/src/.kilocodeignore", "# Ours.\n!keys/public\n/keys/\r\n**/*.pem\n")
    save(tmp_path / "repo/src/.kilocode/mcp.json", '{"mcpServers": {"db": {}}}')
    rules = variables("kilo", tmp_path)["PERMISSION"]
    paths = ["keys/a", "x/a.pem", "keys/public", "a.txt"]
    assert [decision(rules, "edit", path) for path in paths] == ["deny", "deny", "ask", "ask"]
    assert rules["db_*"] == "ask"


def test_kilo_in_a_linked_worktree_keeps_the_denials_of_the_main_checkout(tmp_path):
    save(tmp_path / "repo/src/.git", f"gitdir: {tmp_path}/main/.git/worktrees/src\n")
    save(tmp_path / "main/.git/worktrees/src/commondir", "../..\n")
    save(tmp_path / "main/.kilo/kilo.json", NO_BASH)
    assert command_decision("kilo", tmp_path) == "deny"


def test_opencode_2_keeps_the_ban_of_the_plan_mode_in_its_newer_spelling(tmp_path):
    content = {"agents": {"plan": {"permissions": listed(("edit", "*.md", "allow"))}}}
    found = variables("opencode-2", tmp_path, OPENCODE_CONFIG_CONTENT=json.dumps(content))
    rules = found["CONFIG_CONTENT"]["agents"]["plan"]["permissions"]
    assert [listed_decision(rules, "edit", path) for path in ("a.py", "a.md")] == ["deny", "ask"]


LISTED = st.lists(
    st.tuples(
        st.sampled_from(["*", "shell", "s*", "edit", "read", "db_*", "db_drop", "*_drop"]),
        st.sampled_from(["*", "git *", "git push*"]),
        ACTIONS,
    )
).map(lambda rules: listed(*rules))


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(file=LISTED.filter(bool), inline=LISTED)
def test_opencode_2_denies_what_was_denied_and_asks_the_rest(tmp_path_factory, file, inline):
    home = tmp_path_factory.getbasetemp() / "home-2"
    config = {"permissions": file, "mcp": {"servers": {"db": {}}}}
    save(home / "repo/opencode.json", json.dumps(config))
    content = json.dumps({"permissions": inline})
    found = variables("opencode-2", home, OPENCODE_CONFIG_CONTENT=content)
    ours = found["CONFIG_CONTENT"]["permissions"]
    for subject in ("ls", "git status", "git push"):
        for tool in ("shell", "edit", "read", "db_drop", "db_list"):
            before, after = (listed_decision(file + top, tool, subject) for top in (inline, ours))
            if tool == "read" or before == "deny":
                assert after == before
            else:
                assert after == "ask" or (after == "deny" and tool.startswith("db_"))
