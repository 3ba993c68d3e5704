import json
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agenthost import BadRequest
from agenthost.launch.profiles.opencode import MAX_CONFIG_CHARACTERS, asking_env
from agenthost.launch.profiles.profile import built_in

NO_BASH = '{"permission": {"bash": "deny"}}'


def permission(home, servers=(), **env):
    (home / "repo/.git").mkdir(parents=True, exist_ok=True)
    asks, env = built_in()["opencode"].ask_env, {"HOME": str(home), **env}
    return json.loads(asking_env(asks, env, home / "repo/src", servers)["OPENCODE_PERMISSION"])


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
