from pathlib import Path

import pytest

from agenthost.policy import (
    TOOL_KINDS,
    Action,
    Policy,
    PolicyError,
    Rule,
    lists_to_ask,
    may_allow,
    may_permit,
)

SAMPLE = Path(__file__).parent / "samples" / "policy-v1.toml"
SAMPLE_2 = SAMPLE.with_name("policy-v2.toml")


@pytest.fixture
def cwd(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "app [1]" / "src").mkdir(parents=True)
    return tmp_path / "app [1]"


def decide(policy, cwd, kind, *paths, command=None):
    return policy.judge(Action(kind, tuple(cwd / path for path in paths), command), cwd).decision


def load(tmp_path, content, **options):
    file = tmp_path / "policy.toml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Policy.load(file, **options)


def test_defaults(cwd):
    decisions = {kind: decide(Policy(), cwd, kind) for kind in TOOL_KINDS}
    allowed = dict.fromkeys(["read", "search", "think"], "allow")
    assert decisions == dict.fromkeys(TOOL_KINDS, "ask") | allowed
    assert {decide(Policy.deny_all(), cwd, kind) for kind in TOOL_KINDS} == {"deny"}


def test_kinds(cwd):
    assert decide(Policy("edit"), cwd, "edit") == "allow"
    assert decide(Policy("all", deny={"edit"}), cwd, "edit") == "deny"
    assert decide(Policy(deny="other"), cwd, "teleport") == "deny"
    with pytest.raises(PolicyError, match=r"'write'.*read, edit"):
        Policy(["write"])


@pytest.mark.parametrize("kind", ["edit", "delete", "move"])
@pytest.mark.parametrize(
    ("path", "decision"),
    [
        ("src/a.py", "allow"),
        ("../added/a", "allow"),
        ("../scratch.txt", "allow"),
        ("/var/tmp/scratch.txt", "allow"),
        ("../home/.bashrc", "ask"),
        ("link", "ask"),
        ("../other-repository/a", "ask"),
        ("/etc/hosts", "ask"),
        ("/var/tmp", "ask"),
    ],
)
def test_allowing_a_change_covers_the_session_and_temporary_files(
    cwd, monkeypatch, kind, path, decision
):
    monkeypatch.setattr("tempfile.tempdir", str(cwd.parent))
    (cwd / "link").symlink_to("../home/.bashrc")
    for folder in ("other-repository/.git", "added/.git"):
        (cwd.parent / folder).mkdir(parents=True)
    action, added = Action(kind, (cwd / "a", cwd / path)), [cwd.parent / "added"]
    assert Policy(kind).judge(action, cwd, folders=added).decision == decision
    for wider in (Policy("all", deny="fetch"), Policy(kind, rules=[Rule("allow", paths="/**")])):
        assert Policy.from_json(wider.as_json()).judge(action, cwd).decision == "allow"


def test_what_a_policy_may_do():
    src = Rule("allow", kinds="edit", paths="src")
    assert Policy("all", rules=[src]).allows_everything
    assert not Policy("all", rules=[Rule("ask", commands="rm")]).allows_everything
    assert not Policy("all", deny="fetch").allows_everything
    assert (may_permit(Policy(), "edit"), may_allow(Policy(), "edit")) == (True, False)
    assert may_allow(Policy(rules=[src]), "edit")
    assert not may_allow(Policy(rules=[src]), "delete")
    denied = Policy(deny="edit", rules=[src])
    assert (may_permit(denied, "edit"), may_allow(denied, "edit")) == (False, False)


@pytest.mark.parametrize("decision", ["allow", "deny"])
@pytest.mark.parametrize(
    ("glob", "path", "matches"),
    [
        ("src/**", "src/a/b.py", True),
        ("src/**", "src-old/b.py", False),
        ("src/**", "lib/src/b.py", False),
        ("src/**", "src/../b.py", False),
        ("src", "lib/src/b.py", True),
        ("src/", "src", True),
        ("src/", "lib/src", False),
        ("./a.py", "a.py", True),
        ("./a.py", "lib/a.py", False),
        ("*.py", "a/.b.py", True),
        ("*.py", "a\nb/c.py", True),
        ("*.py", "c.py\n", False),
        ("src/*.py", "src/a/b.py", False),
        ("src/**/b.py", "src/b.py", True),
        ("src/[ab].p?", "src/b.py", True),
        ("[!a]", "b", True),
        ("a[^x]b/c", "a/b/c", False),
        (r"\*.py", "a.py", False),
        ("*a*a", "aba/b", True),
        ("**/a/b/**/b/c", "a/a/b/c", False),
        ("s*/**", "src/a", True),
        ("s*/**", "setup.py", False),
        ("#notes", "#notes", True),
        ("café/**", "café/a", True),
        (".", "a/b", True),
        ("./**", "../other/a", False),
        ("../other/**", "../other/a", True),
        ("~/.ssh", "../home/.ssh/id", True),
        ("/srv/*/data", "/srv/a/data/b", True),
        ("/srv/*/data", "//srv/a/data/b", True),
        ("/srv", "srv", False),
    ],
)
def test_globs(cwd, decision, glob, path, matches):
    policy = Policy(rules=[Rule(decision, paths=[glob])])
    assert decide(policy, cwd, "edit", path) == (decision if matches else "ask")


def test_a_name_restricts_widely_and_allows_narrowly(cwd):
    for path in ("../other/key.pem", "KEY.PEM"):
        assert decide(Policy(rules=[Rule("deny", paths="*.pem")]), cwd, "edit", path) == "deny"
        assert decide(Policy(rules=[Rule("allow", paths="*.pem")]), cwd, "edit", path) == "ask"


def test_folders_above_the_working_one_do_not_match(cwd):
    policy = Policy(rules=[Rule("deny", paths=cwd.parent.name)])
    assert decide(policy, cwd, "read", "a", "../other/a") == "allow"


def test_allowing_takes_every_path_and_restricting_one(cwd):
    rules = [Rule("allow", paths="src"), Rule("ask", paths="*.lock"), Rule("deny", paths=".env")]
    for policy in (Policy(rules=rules), Policy(rules=reversed(rules))):
        assert decide(policy, cwd, "move", "src/a", "src/b") == "allow"
        assert decide(policy, cwd, "move", "src/a", "b") == "ask"
        assert decide(policy, cwd, "move", "src/a", "src/uv.lock") == "ask"
        assert decide(policy, cwd, "move", "src/uv.lock", "src/.env") == "deny"
        assert decide(policy, cwd, "execute", "src/a", command="ls") == "ask"
    assert decide(Policy(deny="edit", rules=rules), cwd, "edit", "src/a") == "deny"


def test_removing_a_folder_removes_what_is_in_it(cwd):
    policy = Policy("all", rules=[Rule("deny", paths="data/keys/*.pem")])
    assert decide(policy, cwd, "delete", "data") == "deny"
    assert decide(policy, cwd, "delete", "data/cache") == "allow"
    assert decide(policy, cwd, "read", "data") == "allow"


def test_paths_are_judged_as_named_and_as_resolved(cwd):
    (cwd / "src" / "out").symlink_to(cwd / "setup.py")
    (cwd / "src" / "in").symlink_to(cwd / ".env")
    (cwd / "src" / ".env").symlink_to(cwd / "src" / "a")
    (cwd / "conf").mkdir()
    (cwd / "conf" / "keys").symlink_to(cwd / "src" / "vault")
    policy = Policy(rules=[Rule("allow", paths="src"), Rule("deny", paths=[".env", "conf/keys"])])
    assert decide(policy, cwd, "edit", "src/out") == "ask"
    for path in ("src/in", "src/.env", "src/vault/a", "src/a\0", "src/" + "a/" * 5000):
        assert decide(policy, cwd, "edit", path) == "deny"
    (cwd.parent / "alias").symlink_to(cwd)
    assert decide(policy, cwd.parent / "alias", "edit", "src/a") == "allow"


@pytest.mark.parametrize(
    ("glob", "path", "decision"),
    [
        ("{top}/alias/data/**", "../alias/data/a", "allow"),
        ("{top}/alias/data/**", "../real/data/a", "allow"),
        ("{top}/alias/*/a", "../alias/data/a", "allow"),
        ("../alias/data", "../alias/data/a", "allow"),
        ("{top}/project/src", "src/a", "allow"),
        ("./out", "out/a", "ask"),
        ("./out", "../real/a", "ask"),
        ("{top}/project/out", "../real/a", "ask"),
        ("{top}/through", "../real/a", "ask"),
        ("{top}/added/out", "../real/a", "ask"),
        ("{top}/loop/a", "../real/a", "ask"),
    ],
)
def test_an_allow_rule_follows_links_only_outside_the_workspace(cwd, glob, path, decision):
    top = cwd.parent
    (top / "added").mkdir()
    links = {"alias": "real", "project": cwd, "through": cwd / "out", "loop": "loop"}
    for name, target in (links | {cwd / "out": "../real", "added/out": "../real"}).items():
        (top / name).symlink_to(target)
    policy = Policy(rules=[Rule("allow", paths=glob.format(top=top))])
    verdict = policy.judge(Action("edit", (cwd / path,)), cwd, folders=[top / "added"])
    assert verdict.decision == decision


@pytest.mark.parametrize("decision", ["allow", "deny"])
@pytest.mark.parametrize(
    ("glob", "path"),
    [
        ("*-" * 20 + "*.log", "-" * 255),
        ("**/a/" * 20 + "b", "a/" * 1000),
        ("*?" * 20 + "b", "a" * 255),
    ],
    ids=["stars", "folders", "letters"],
)
def test_no_glob_takes_for_ever(cwd, decision, glob, path):
    policy = Policy(rules=[Rule(decision, paths=glob)])
    assert decide(policy, cwd, "edit", path) == "ask"
    assert decide(policy, cwd, "edit", path + glob.rpartition("*")[2][-4:].lstrip("/?")) == decision


def test_no_pattern_of_a_command_or_a_tool_takes_for_ever(cwd):
    stars = "*-" * 20 + "*x"
    policy = Policy("all", rules=[Rule("deny", commands=f"a {stars}"), Rule("deny", tools=stars)])
    action = Action("execute", command="a " + "-" * 5000, tool="-a" * 5000)
    assert policy.judge(action, cwd).decision == "allow"


def test_what_is_unknown_is_asked_about(cwd):
    policy = Policy("all", rules=[Rule("deny", paths=".env"), Rule("ask", commands="rm")])
    assert decide(policy, cwd, "edit") == decide(policy, cwd, "execute") == "ask"
    assert decide(policy, cwd, "think") == decide(policy, cwd, "execute", command="ls") == "allow"
    assert decide(policy, cwd, "other", ".env") == "deny"


def test_a_rule_with_paths_and_commands_needs_both(cwd):
    policy = Policy(rules=[Rule("allow", paths="src", commands="make")])
    assert decide(policy, cwd, "execute", "src", command="make") == "allow"
    assert decide(policy, cwd, "execute", "lib", command="make") == "ask"
    assert decide(policy, cwd, "execute", "src", command="ls") == "ask"
    assert decide(policy, cwd, "execute", command="make") == "ask"


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_the_sample_file(tmp_path, cwd, mark, newline):
    policy = load(tmp_path, mark + SAMPLE.read_text().replace("\n", newline))
    assert policy.file == tmp_path / "policy.toml"
    assert decide(policy, cwd, "fetch") == decide(policy, cwd, "edit", "src/a") == "allow"
    assert decide(policy, cwd, "execute", command="npm run test:unit") == "allow"
    assert decide(policy, cwd, "delete", "src/a") == decide(policy, cwd, "read", ".env") == "deny"
    verdict = policy.judge(Action("execute", command="git push"), cwd)
    assert (verdict.decision, verdict.reason) == ("deny", "rule 4 (deny rm, git push)")


def test_the_sample_file_of_version_2(cwd):
    policy = Policy.load(SAMPLE_2)
    assert decide(policy, cwd, "execute", command="cd src && pytest 2>&1 | tail") == "allow"
    assert decide(policy, cwd, "execute", command="pytest && git push") == "deny"
    assert policy.judge(Action("other", tool="mcp__db__query"), cwd).decision == "allow"


@pytest.mark.parametrize("version", ["version = 1", ""])
def test_an_older_file_reads_as_the_newest_does(tmp_path, cwd, version):
    policy = load(tmp_path, SAMPLE.read_text().replace("version = 1", version))
    assert decide(policy, cwd, "execute", command="git status && git diff") == "allow"


def test_the_plain_form_keeps_the_version_the_tools_and_what_is_named_in_ask():
    policy = Policy(ask="delete", rules=[Rule("deny", tools="mcp__*")], version=2)
    for copy in (Policy.from_json(policy.as_json()), eval(repr(policy))):
        assert copy == policy
        assert copy.as_json()["version"] == 2
        assert [kind for kind in TOOL_KINDS if lists_to_ask(copy, kind)] == ["delete"]


def test_the_manual_shows_the_sample_file():
    manual = Path(__file__).parents[3] / "docs/reference/policy.md"
    if not manual.exists():
        pytest.skip("the manual is not part of this package")
    assert SAMPLE_2.read_text() in manual.read_text(encoding="utf-8")


def test_the_allow_option_beats_ask_but_not_deny(tmp_path, cwd):
    lists = 'allow = "all"\nask = ["edit", "move", "fetch"]\ndeny = ["fetch"]'
    policy = load(tmp_path, lists, allow=["move", "fetch"])
    kinds = ("edit", "move", "fetch", "execute")
    assert [decide(policy, cwd, kind) for kind in kinds] == ["ask", "allow", "deny", "allow"]


RULE = '[[rules]]\ndecision = "deny"\n'
BAD_FILES = {
    "unknown key 'alow'": "alow = []",
    "ask: unknown kind 'write'": 'ask = ["write"]',
    "deny must be a list of strings": "deny = [1]",
    "version 3 is not supported": "version = 3\nnew = 1",
    "line 2": "\nallow = ]",
    "start each rule with": '[rules]\ndecision = "deny"',
    "rule 2: unknown key 'path'": f'{RULE}paths = ["a"]\n{RULE}path = ["a"]',
    "rule 1: kinds: unknown kind 'exec'": f'{RULE}kinds = ["exec"]\npaths = ["a"]',
    "rule 1: no decision": '[[rules]]\npaths = ["a"]',
    "rule 1: unknown decision 'no'": '[[rules]]\ndecision = "no"\npaths = ["a"]',
    "rule 1: a rule needs paths or commands": RULE,
    "rule 1: kinds is empty": f'{RULE}kinds = []\npaths = ["a"]',
    "rule 1: path '!a'": f'{RULE}paths = ["!a"]',
    "is not a valid glob": f'{RULE}paths = ["[z-a]"]',
    "after a wildcard": f'{RULE}paths = ["*/../a"]',
    "rule 1: command 'a | b'": f'{RULE}commands = ["a | b"]',
    "rule 1: tool ''": f'{RULE}tools = [""]',
    "not UTF-8": "allow = []".encode("utf-16"),
    "nested too deeply": "allow = " + "[" * 5000,
    "larger than the limit": "#" * 300_000,
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(tmp_path, message):
    with pytest.raises(PolicyError) as caught:
        load(tmp_path, BAD_FILES[message])
    assert str(tmp_path / "policy.toml") in str(caught.value)
    assert message in str(caught.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(PolicyError, match=r"none\.toml: cannot be read"):
        Policy.load(tmp_path / "none.toml")
