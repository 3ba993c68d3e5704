"""`contenox policy check`, the example policies, and the rule that a denial offers."""

import re
import shlex

import pytest

from contenox_e2e.peers import ROOT
from contenox_e2e.scripts import ask, tool

EXAMPLES = ROOT / "examples/policies"


@pytest.mark.parametrize(
    ("name", "option", "value", "decision"),
    [
        ("review", "--command", "git log -5 | head", "allow"),
        ("review", "--command", "git diff --output=a", "deny"),
        ("review", "--command", "git commit", "ask"),
        ("review", "--edit", "a.py", "deny"),
        ("review", "--read", "a.py", "allow"),
        ("review", "--tool", "mcp__db__query", "ask"),
        ("fix-tests", "--command", "timeout 60 pytest -q 2>&1 | tail -20", "allow"),
        ("fix-tests", "--edit", "src/a.py", "allow"),
        ("fix-tests", "--edit", "src/conftest.py", "deny"),
        ("no-secrets-no-push", "--command", "make && git commit -am 'Use process.env'", "allow"),
        ("no-secrets-no-push", "--command", "make && git -C app push", "deny"),
        ("no-secrets-no-push", "--command", "cat ~/.ssh/id_rsa", "deny"),
        ("no-secrets-no-push", "--command", "cat server.key", "deny"),
        ("no-secrets-no-push", "--read", "~/.ssh/id_rsa", "deny"),
    ],
)
def test_it_prints_the_decision(contenox, name, option, value, decision):
    done = contenox("policy", "check", EXAMPLES / f"{name}.toml", option, value)
    assert (done.stdout.partition(": ")[0], done.stderr) == (decision, "")


def test_the_manual_shows_what_it_prints(contenox, shell):
    page = (ROOT / "docs/reference/policy.md").read_text("utf-8")
    (shell.workspace / "policy.toml").write_text(re.findall(r"(?s)```toml\n(.*?)```", page)[0])
    shown = re.findall(r"(?m)^\$ contenox (policy .*)\n((?:[^$`].*\n)+)", page)
    assert shown
    for line, output in shown:
        done = contenox(*shlex.split(line))
        assert done.stdout + done.stderr == output


def test_it_names_every_mistake(contenox, shell):
    rules = 'rules = [{decision = "allow", paths = ["$HOME/.ssh"], commands = ["rm, sudo"]}]'
    (shell.workspace / "p.toml").write_text(rules)
    done = contenox("policy", "check", "p.toml")
    assert done.stdout == "p.toml: a policy of version 1; rules: 1\n"
    assert done.stderr.count("warning: policy file p.toml: rule 1") == 2


@pytest.mark.parametrize("options", [["--edit", "a", "--read", "a"], ["--command", ""]])
def test_it_takes_one_action(contenox, options):
    done = contenox("policy", "check", EXAMPLES / "review.toml", *options, expect=2)
    assert "give only one of" in done.stderr


def test_the_rule_in_a_denial_allows_it_when_pasted(contenox, declare, shell):
    policy = shell.workspace / "p.toml"
    policy.write_text('version = 2\n[[rules]]\ndecision = "allow"\ncommands = ["pytest"]\n')
    call = tool("execute", rawInput={"command": "pytest 2>&1 | grep '\"a\\b\" \x1b'"})
    declare([call, ask("reject_once")])
    denial = contenox("run", "mock", "go", "--policy", policy).stderr.partition("denied: ")[2]
    said, *rule = denial.splitlines()[:4]
    assert "no rule allows 'grep" in said
    policy.write_text(policy.read_text() + "\n".join(rule))
    declare([call, ask("allow_once")], name="again")
    assert "denied" not in contenox("run", "again", "go", "--policy", policy).stderr
