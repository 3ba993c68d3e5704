"""What a policy's author is told: the mistakes in a rule, and the rule that would allow more."""

import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agenthost.policy import Action, Policy, Rule
from agenthost.policy.narrowest import narrowest_rules
from agenthost.policy.rules import warnings_about

CWD = Path("/no/such/project")

MISTAKES = [
    *(("paths", path, "variable") for path in ("$HOME/.ssh", "${x}/a", "%APPDATA%/a")),
    *(("paths", path, "braces") for path in ("*.{pem,key}", "a{1..3}")),
    *(("paths", path, "a list") for path in ("a, b", "*.pem,*.key", "*.pem *.key", ".env,id_rsa")),
    ("paths", "secrets,keys", "a list"),
    *(("paths", path, "regular") for path in (r".*\.pem", "^secrets", "a|b", "pem$")),
    ("paths", "https://example.com/*", "URL"),
    ("paths", r"config\keys", "backslash"),
    ("paths", " .env", "space"),
    ("paths", "\u200b.env", "invisible"),
    ("paths", "[[:digit:]]*", "named class"),
    ("paths", "app/[slug]/page.tsx", "one letter"),
    ("paths", "src/**.py", "'**/*'"),
    ("paths", "/.env", "root"),
    *(("commands", line, "a list") for line in ("rm, sudo", "rm,sudo", "git push, git reset")),
    *(
        ("commands", line, "':*'")
        for line in ("rm:*", "git push:*", "git reset --hard:*", "terraform apply:*")
    ),
    *(("commands", line, "an argument") for line in ("--no-verify", "*--force*", "*.env*")),
    *(("tools", name, "regular expression") for name in ("mcp__db__.+", "^mcp__db__.*")),
    ("paths", "Read(.env)", "names a tool"),
    ("paths", "$home/.ssh", "variable"),
    ("commands", "python[23]", "wildcard"),
    ("tools", "mcp__db", "names a server"),
    ("tools", "Bash(rm *)", "arguments"),
    ("tools", "Write,Edit", "a list"),
    *(("tools", name, "no tool's name") for name in ("db/query", "mcp_db_*", "db__*")),
]


def load(tmp_path, version, rule, top=""):
    (file := tmp_path / "p.toml").write_text(f"version = {version}\n{top}\n[[rules]]\n{rule}")
    return Policy.load(file)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("key", "pattern", "words"), MISTAKES)
def test_a_mistake_that_allows_less_is_a_warning(tmp_path, caplog, version, key, pattern, words):
    load(tmp_path, version, f"decision = 'allow'\n{key} = ['{pattern}']")
    [warning] = caplog.messages
    assert f"p.toml: rule 1: {key[:-1]} {pattern!r}" in warning
    assert words in warning


@pytest.mark.parametrize(
    ("top", "rule", "words"),
    [
        ("", "decision = 'allow'\nkinds = ['edit']\ncommands = ['rm']", "run no commands"),
        ("deny = ['execute']", "decision = 'allow'\ncommands = ['ls']", "no rule loosens"),
    ],
)
def test_a_rule_whose_kinds_rule_it_out(tmp_path, caplog, top, rule, words):
    load(tmp_path, 2, rule, top)
    assert words in caplog.text


def test_what_only_looks_like_a_mistake():
    paths = ["routes/$id.tsx", "{{name}}/a", "My Files/*", r"\$HOME", r"a/\[id\]", "*.[ch]", ".*"]
    commands = ["npm run test:*", "rake db:*", "cut -d, -f1", "echo 'a, b'", "[ -f", "* .env"]
    tools = ["*", "mcp__*", "mcp__db*", "mcp__my-db__query", "WebFetch", "read_file"]
    assert not list(warnings_about(Rule("allow", paths=paths, commands=commands, tools=tools)))


def run(command, **more):
    return Action("execute", command=command, **more)


def edit(*names):
    return Action("edit", tuple(CWD / name for name in names))


def allow(*lines):
    return "\n".join(["[[rules]]", 'decision = "allow"', *lines])


@pytest.mark.parametrize(
    ("action", "advice"),
    [
        (run("make -j4 all"), allow('commands = ["make -j4 all"]')),
        (run("bash -lc 'make'", tool="Bash"), allow('commands = ["make"]')),
        (run("pytest 2>&1 | tail -20"), allow('commands = ["tail -20"]')),
        (run("cd a && timeout 9 make"), allow('commands = ["make"]')),
        (run("pytest; pytest"), None),
        (edit("a.py", "/b"), allow('kinds = ["edit"]', 'paths = ["./a.py", "/b"]')),
        (edit("[id]*"), allow('kinds = ["edit"]', r'paths = ["./\\[id\\]\\*"]')),
        (Action("other", tool="mcp__db__query"), allow('tools = ["mcp__db__query"]')),
        (Action("fetch", tool="WebFetch"), allow('kinds = ["fetch"]', 'tools = ["WebFetch"]')),
        *((run(line), None) for line in ("pytest", "a > b", "a $(b)", "git *", "rm a", None)),
        *((run(line), None) for line in ("cd .. && make", "a '\udc80'", "a " + "b" * 3000)),
        (run("make", env=("PATH",)), None),
        *((action, None) for action in (edit(), edit("a.lock"), edit("a\0"), Action("other"))),
    ],
)
def test_the_narrowest_rule(action, advice):
    rules = [Rule("allow", commands="pytest"), Rule("deny", commands="rm")]
    policy = Policy(rules=[*rules, Rule("ask", paths="*.lock")])
    assert narrowest_rules(policy, [action], CWD) == advice


def pasted(action, cwd=CWD):
    advice = narrowest_rules(Policy(), [action], cwd)
    assert advice.replace("\n", "").isprintable()
    policy = Policy.from_json(tomllib.loads(f"version = 2\n{advice}"))
    assert policy.judge(action, cwd).decision == "allow"
    return policy


AWKWARD = st.sampled_from([*"\"'\\$[]{},|*?~.#=% \n\t\x1b\x7f\xa0\u202e\U000e0001é", "HOME", "a"])
TEXTS = st.lists(AWKWARD, max_size=6).map("".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(TEXTS)
def test_the_advice_can_be_pasted_whatever_the_agent_wrote(text):
    policy = pasted(edit(f"x{text}"))
    assert policy.judge(edit(f"x{text}y"), CWD).decision == "ask"
    assert policy.judge(edit(f"sub/x{text}"), CWD).decision == "ask"
    policy = pasted(run(("echo", f"x{text}", "end")))
    assert policy.judge(run(("echo", "y", "end")), CWD).decision == "ask"


def test_the_advice_for_a_link_names_its_target_too(tmp_path):
    (tmp_path / "link").symlink_to("target")
    policy = pasted(Action("edit", (tmp_path / "link",)), tmp_path)
    assert policy.as_json()["rules"][0]["paths"] == ["./link", "./target"]


@pytest.mark.parametrize("line", ["echo hi | sh", "python3", "git", "ls | xargs", "timeout 5 bash"])
def test_no_rule_is_offered_that_would_allow_any_command(line):
    assert narrowest_rules(Policy(version=2), [Action("execute", command=line)], "/") is None
