"""A rule that restricts matches what its author plainly meant, in any tool's syntax."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agenthost.policy import Action, Policy, PolicyError, Rule, restricts
from agenthost.workplaces.relocation import Relocation

CWD = Path("/no/such/project")

# The list, the pattern, what it must stop, and a near miss.
MEANT = [
    ("paths", "$HOME/.ssh", "/no/home/.ssh/id", ".ssh/id"),
    ("paths", "${HOME}/{.ssh,.aws}/**", "/no/home/.aws/credentials", "/no/home/.vim/a"),
    ("paths", "$home/.ssh", "/no/home/.ssh/id", "/no/home/a"),
    ("paths", r"%USERPROFILE%\keys", "/no/home/keys/a", "keys/a"),
    ("paths", "$VAULT/*.key", "/my [1], vault/a.key", "a.key"),
    ("paths", "$NOT_SET/keys", "/anywhere/keys/a", "/anywhere/a"),
    ("paths", "keys/$NOT_SET.pem", "keys/a.pem", "keys/a.py"),
    ("paths", "$NotSet/keys", "/anywhere/keys/a", "/anywhere/a"),
    ("paths", "$RECYCLE.BIN", "sub/$RECYCLE.BIN/a", "firmware.bin"),
    ("paths", "routes/$Id.tsx", "routes/$Id.tsx", "routes/index.tsx"),
    ("paths", "*$Inner.class", "Outer$Inner.class", "Outer.class"),
    ("paths", "$HOME/routes/$id.tsx", "/no/home/routes/$id.tsx", "/no/home/routes/a.tsx"),
    ("paths", "routes/$ID.tsx", "routes/$ID.tsx", "routes/a.py"),
    ("paths", r"routes/\$ID.tsx", "routes/$ID.tsx", "routes/index.tsx"),
    ("paths", r"$HOME/\$VAULT", "/no/home/$VAULT/a", "/no/home/a"),
    ("paths", "$PWD/.env", ".env", "sub/.env"),
    ("paths", "*,v", "a,v", "a.py"),
    ("paths", r"^src/.*\.key$", "src/a/b.key", "a/b.key"),
    ("paths", r"keys/.*\.pem$", "app/keys/a/b.pem", "app/b.pem"),
    ("paths", "*.{pem,key}", "sub/a.key", "a.py"),
    ("paths", "*.{pem, key}", "a.key", "a.py"),
    ("paths", "{a,b{1..3}}.txt", "b2.txt", "b4.txt"),
    ("paths", "/secrets", "secrets/a", "sub/secrets/a"),
    ("paths", "/secrets", "/secrets/a", "a"),
    ("paths", "/.env", ".env", "sub/.env"),
    ("paths", "/lib", "/lib/a", "lib/a"),
    ("paths", "secrets,keys", "keys/a", "key"),
    ("paths", "secrets,keys", "secrets,keys", "key"),
    ("paths", "My Files/*; $HOME/.ssh", "My Files/a", "My"),
    ("paths", "*.pem *.key", "a.key", "a.py"),
    ("paths", r".*\.pem", "sub/a.pem", "a.py"),
    ("paths", r"^secrets/.*$", "secrets/a", "sub/secrets/a"),
    ("paths", r".*\.(pem|key)$", "a.key", "a.keys"),
    ("paths", r"^\.env(\.\w+)?$", ".env.local", "my.env"),
    ("paths", "*.pem|*.key", "a.key", "a.py"),
    ("paths", "Read(./.env)", ".env", "a"),
    ("paths", "file:///etc/shadow", "/etc/shadow", "/etc/hosts"),
    ("paths", r"config\keys", "config/keys/a", "config/a"),
    ("paths", " .env", ".env", "a"),
    ("paths", "\u200b.env", ".env", "a"),
    ("paths", "key[[:digit:]]", "key1", "key"),
    ("paths", "app/[slug]/page.tsx", "app/[slug]/page.tsx", "app/slug/page.tsx"),
    ("paths", "src/**.py", "src/a/b.py", "a.py"),
    ("commands", "rm, sudo", "sudo ls", "ls"),
    ("commands", "git push, git reset:*", "git reset --hard", "git status"),
    ("commands", "--no-verify", "git commit --no-verify", "git commit"),
    ("commands", "*--force*", "git push --force-with-lease", "git push"),
    ("commands", "python[23]", "python3 a.py", "pip"),
    *(
        ("tools", name, "mcp__db__query", "mcp__files__read")
        for name in (
            *("db__*", "db", "db_*", "db.*", "db/query", "db:*", "mcp.db.query", "mcp__db"),
            *("^mcp__db__.*", "mcp__(db|git)__.+", "mcp__{db,git}__*", "Write, mcp__db"),
        )
    ),
    ("tools", "create_issue", "mcp__github__create_issue", "mcp__github__get_issue"),
    ("tools", "Write|Edit", "Edit", "Read"),
    ("tools", "WebFetch(domain:example.com)", "WebFetch", "WebSearch"),
]


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("HOME", "/no/home")
    monkeypatch.setenv("VAULT", "/my [1], vault")


def action(key, text):
    return {
        "paths": Action("read", (CWD / text,)),
        "commands": Action("execute", command=text),
        "tools": Action("other", tool=text),
    }[key]


def decide(rule, action, allow="all"):
    return Policy(allow, rules=[rule]).judge(action, CWD).decision


@pytest.mark.parametrize(("key", "pattern", "meant", "other"), MEANT)
def test_a_denial_stops_what_was_meant(key, pattern, meant, other):
    rule = Rule("deny", **{key: pattern})
    assert decide(rule, action(key, meant)) == "deny"
    assert decide(rule, action(key, other)) == "allow"


@pytest.mark.parametrize("pattern", ["$HOME/.ssh", "/no/home/.{ssh,aws}", "a,/no/home/.ssh"])
def test_a_rule_that_allows_is_taken_literally(pattern):
    edit = Action("edit", (Path("/no/home/.ssh/id"),))
    assert decide(Rule("allow", paths=pattern), edit, allow=()) == "ask"


@pytest.mark.parametrize(
    ("rule", "meant", "decision"),
    [
        (Rule("deny", tools="Bash(git push:*)"), Action("execute", command="git push"), "deny"),
        (Rule("deny", tools="Bash(rm *)"), Action("execute", command="ls", tool="Bash"), "allow"),
        (Rule("deny", tools="Read(.env)"), Action("read", (CWD / ".env",)), "deny"),
        (Rule("deny", tools="Edit(*.lock)"), Action("edit", (CWD / "a.lock",)), "deny"),
        (Rule("deny", tools="Edit(*.lock)"), Action("read", (CWD / "a.lock",)), "allow"),
        (Rule("deny", ["edit"], commands="rm"), Action("execute", command="rm a"), "deny"),
        (Rule("deny", paths="https://example.com/*"), Action("fetch", tool="WebFetch"), "ask"),
    ],
)
def test_a_pattern_in_the_wrong_list(rule, meant, decision):
    assert decide(rule, meant) == decision
    assert decision == "allow" or restricts(Policy("all", rules=[rule]), meant.kind)


@pytest.mark.parametrize("pattern", ["$NOT_SET", "$(pwd)/a", "^(?!src)", "{a,b}" * 20])
def test_what_cannot_be_told_needs_approval_and_says_so(tmp_path, caplog, pattern):
    file = tmp_path / "p.toml"
    file.write_text(f"[[rules]]\ndecision = 'deny'\npaths = ['{pattern}']")
    assert Policy.load(file).judge(action("paths", "x"), CWD).decision == "ask"
    assert "needs approval" in caplog.text


@pytest.mark.parametrize(
    "rule",
    [
        {"paths": "$HOME/my app/keys"},
        {"paths": "$APP/keys"},
        {"paths": "a,~/my app/keys"},
        {"tools": "Read(~/my app/keys)"},
    ],
)
def test_what_was_meant_is_denied_in_a_copy_too(monkeypatch, rule):
    monkeypatch.setenv("APP", "/no/home/my app")
    policy = Relocation(Path("/no/home/my app"), CWD).policy(Policy(rules=[Rule("deny", **rule)]))
    assert policy.judge(action("paths", "keys/b"), CWD).decision == "deny"
    assert policy.judge(action("paths", "b"), CWD).decision == "allow"


PIECES = [*"ab.,;|/\\*?^$(){}[] :_-~%", "HOME", "mcp", "..", "1", "Bash(", "Read(", "**"]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=10).map("".join))
def test_a_pattern_that_is_valid_to_allow_is_valid_to_deny(text):
    for key in ("paths", "commands", "tools"):
        try:
            allowing = Rule("allow", **{key: text})
        except PolicyError:
            continue
        denying, tried = Rule("deny", **{key: text}), action(key, "a")
        if Policy(ask="all", rules=[allowing]).judge(tried, CWD).decision == "allow":
            assert decide(denying, tried) == "deny"
