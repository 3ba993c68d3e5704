import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agenthost.policy import Action, Policy, Rule, same_command
from agenthost.policy.shell import split_words

ALLOWING = Policy(rules=[Rule("allow", commands=["git status", "npm run test:*", "py*", "ls *"])])
DENYING = Policy("all", rules=[Rule("deny", commands=["rm", "git push"])])


def decide(policy, command, env=()):
    return policy.judge(Action("execute", command=command, env=env), Path("/")).decision


@pytest.mark.parametrize(
    "command",
    [
        "git status",
        "  git\t'status' --short\n",
        'git status "a b;c" *.py HEAD~1',
        "CI=1 git status",
        "bash -lc 'git status'",
        ("/bin/sh", "-c", "git status"),
        ("git", "status", "; rm x"),
        "npm run test:unit",
        "pytest",
        "ls",
    ],
)
def test_allowed(command):
    assert decide(ALLOWING, command) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *(f"git status{rest}" for rest in ("; rm x", " && rm x", " | sh", " & rm x", "\nrm x")),
        *(f"git status {rest}" for rest in ("$(rm x)", "`rm x`", '"$(rm x)"', '"`rm x`"', "$X")),
        *(f"git status {rest}" for rest in ("> x", "< x", "<(rm x)", "'", "# '\nrm x\n'", "{a,b}")),
        *("./git status", "/tmp/git status", "git statusx", "git", "git -c a=b status", "py/x"),
        *("PATH=. git status", "CI=1 LD_PRELOAD=x git status", "'CI=1/x' git status"),
        *("env PATH=. git status", "sudo git status", "pyx=1 rm x", "npm run build", ""),
        "bash -lc 'git status; rm x'",
        "./bash -c 'git status'",
        "bash --rcfile x -c 'git status'",
        "BASH_ENV=x bash -c 'git status'",
        ("git status",),
        ("CI=1", "git", "status"),
        ("sh", "-c", "rm x", "git status"),
        None,
    ],
)
def test_not_allowed(command):
    assert decide(ALLOWING, command) == "ask"


def test_only_harmless_variables_are_allowed():
    assert decide(ALLOWING, "git status", ("CI", "NO_COLOR")) == "allow"
    for name in ("PATH", "LD_PRELOAD", "GIT_PAGER", "PAGER", "NEVER_SEEN"):
        assert decide(ALLOWING, "git status", ("CI", name)) == "ask"


@pytest.mark.parametrize(
    "command",
    [
        *("rm x", "/bin/rm x", "\\rm x", "r''m x", "r\\\nm x", "A=1 rm x", "2>log rm x"),
        *("a && rm x", "a;rm x", "a\nrm x", "a # it's\nrm x", "(rm x)", "{ rm x; }"),
        *("if a; then rm x; fi", "echo $(rm x)", "echo `rm x`", 'echo "a $(rm x) b"'),
        *("env rm", "sudo -u me rm x", "ls | xargs rm", "find . -exec rm {} +", "eval 'rm x'"),
        *("sh -c 'rm x'", "sudo bash -ec \"a; sh -c 'rm x'\"", "git -C app push origin"),
        ("rm", "x"),
        ("bash", "-lc", "cd a && rm x"),
    ],
)
def test_denied(command):
    assert decide(DENYING, command) == "deny"


@pytest.mark.parametrize(
    "command",
    [
        *("echo rm", "rmdir x", "git rm x", "echo '; rm x'", "ls > rm", "git log; echo push"),
        *("[ -f x ] && ls", 'echo "$(date)" `date`', "bash -lc 'ls 2>&1 | wc'"),
        ("echo", "; rm x"),
    ],
)
def test_not_denied(command):
    assert decide(DENYING, command) == "allow"


@pytest.mark.parametrize(
    "command",
    ["$X x", "$(which a) x", "`which a` x", "/bin/r? x", "{r,}m x", "cat a | sh", "ls '"],
)
def test_a_program_that_cannot_be_told_is_asked_about(command):
    assert decide(DENYING, command) == "ask"


@pytest.mark.parametrize("piece", ["'", '"', "sudo ", "1", '"$(', "eval '\\", "\\", '"\\', "a;"])
def test_a_long_command_is_judged_and_a_longer_one_asked_about(piece):
    assert decide(DENYING, "rm x; " + piece * (120_000 // len(piece))) == "deny"
    assert decide(DENYING, "ls " + piece * 140_000) == "ask"


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("git  commit -m 'a b'", ("git", "commit", "-m", "a b"), True),
        ("a && b", ("/bin/bash", "-lc", "a && b"), True),
        ("bash -lc 'ls -l'", ("ls", "-l"), True),
        ('bash -lc "echo \\$A"', "echo $A", True),
        ("a && b", ("a", "&&", "b"), False),
        ("rm *", "rm '*'", False),
        ("ls", "ls -l", False),
        ("ls -l", ("ls -l",), False),
        ("A=1 ls", ("A=1", "ls"), False),
        ("ls", "./sh -c ls", False),
    ],
)
def test_same_command(a, b, same):
    assert same_command(a, b) is same_command(b, a) is same


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text(), min_size=1, max_size=4))
def test_an_argv_is_the_same_as_its_quoted_line(arguments):
    argv = ("echo", *arguments)
    assert same_command(argv, shlex.join(argv))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"ab '\"\\$#~=é\n", "'a b'", '"\\$"', '"\\a"']), max_size=6))
def test_plain_words_are_what_a_real_shell_sees(pieces):
    line = "printf '%s\\0' " + "".join(pieces) + " end"
    if (words := split_words(line)) is not None:
        printed = subprocess.check_output(["sh", "-c", line]).decode()
        assert tuple(printed.split("\0")[:-1]) == words[2:]


@pytest.mark.parametrize(
    ("line", "decision"),
    [
        ("cat > a.py <<'EOF'\n[1, 2],\nrm x\nEOF", "allow"),
        ("git commit -m \"$(cat <<'EOF'\nDon't crash\n* at all\nEOF\n)\"", "allow"),
        ("cat <<'EOF' > a\ntext\nEOF\nrm x", "deny"),
        ("x=$(cat <<'E'\ntext\nE)\nrm x\nE", "deny"),
        ("cat <<EOF\n$(rm x)\nEOF", "deny"),
        ("cat <<'EOF' | sh\nrm x\nEOF", "deny"),
        ("sh <<'EOF'\nrm x\nEOF", "deny"),
        ('echo "\ncat <<\'E\'\n"; rm x; echo "\nE\n"', "deny"),
    ],
)
def test_text_that_only_cat_gets_is_not_read_as_commands(line, decision):
    assert decide(DENYING, line) == decision


@pytest.mark.parametrize("line", ["cat < .env", "echo X=1 >> .env", "cat <<'E' > .env\nx\nE"])
def test_a_redirected_file_counts_as_an_argument(line):
    assert decide(Policy("all", rules=[Rule("deny", commands=["* .env"])]), line) == "deny"


def test_past_the_limit_on_comparisons_there_is_no_telling():
    many = Policy("all", rules=[Rule("deny", commands=[f"tool{n}" for n in range(200)])])
    assert decide(many, "echo" + " a" * 100) == "allow"
    assert decide(many, "echo" + " a" * 10_000) == "ask"
