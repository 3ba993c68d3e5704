"""A shell line is allowed when each of its commands is, and all of it is understood."""

import random
import shutil
import subprocess
from pathlib import Path

import pytest

from agenthost.policy import Action, Policy, Rule

RULES = [
    Rule("allow", commands=["pytest", "git status"]),
    Rule("allow", commands=["tail", "export", "printf", "test", "pu*", "if"]),
]
POLICY = Policy(rules=RULES)


@pytest.fixture
def cwd(tmp_path, monkeypatch):
    monkeypatch.delenv("CDPATH", raising=False)
    for folder in ("app/src/deep", "app/lib", "outside"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "app/out").symlink_to(tmp_path / "outside")
    (tmp_path / "app/src/top").symlink_to(tmp_path / "app")
    return tmp_path / "app"


def judge(command, cwd, policy=POLICY, **options):
    return policy.judge(Action("execute", (cwd,), command), cwd, **options)


@pytest.mark.parametrize(
    "line",
    [
        "pytest -q 2>&1 | tail -20",
        *(f"pytest{joint}git status" for joint in ("&&", " || ", ";", "|", "\n", " &&\n ")),
        *(f"pytest {to}/dev/null" for to in (">", "> ", "1>", "2>", ">>", "&>")),
        *("pytest >/dev/null 2>&1; tail a;", "CI=1 pytest -k 'a; b' *.py | LC_ALL=C tail"),
        *("timeout 60 pytest", "timeout -k 5 -s INT 1.5m pytest | tail", "CI=1 timeout 5 pytest"),
        *("cd src && pytest", "cd src; pytest", "cd 'src' && cd deep && cd ../../lib && pytest"),
        *("cd src", "cd src 2>/dev/null && pytest &>/dev/null", "printf '%s\\n' a | tail"),
        "bash -lc 'cd src && pytest | tail'",
        ("/bin/sh", "-c", "pytest | tail"),
        ("timeout", "5", "pytest"),
    ],
    ids=repr,
)
def test_a_line_is_allowed_if_each_command_is(cwd, line):
    assert judge(line, cwd).decision == "allow"


@pytest.mark.parametrize(
    "line",
    [
        *(f"pytest {rest}" for rest in ("| sh", "&& git push", "& tail", "|& tail", "&&", ";;")),
        *(f"pytest | tail {rest}" for rest in ("$(pytest)", "`pytest`", "$X", "<(pytest)", "# a")),
        *(f"pytest {to}" for to in ("> a", "2>a", "< a", ">&2", "2>&12", "<<<a", "3>/dev/null")),
        *(f"pytest >/dev/null{rest}" for rest in ("x", "/../a", "'x'", " a", "*")),
        *("(pytest)", "{ pytest; }", "! pytest", "if pytest; then tail; fi", "; pytest"),
        *("PATH=. pytest | tail", "PATH=.; pytest", "export PATH=.; pytest", "pushd /; pytest"),
        *("printf -v PATH .; pytest", "printf %n PATH; pytest", "test -v 'a[$(b)]'; pytest"),
        *("timeout 5 sh", "timeout pytest", "timeout 5", "./timeout 5 pytest", "pu* /; pytest"),
        *("timeout 5 sh -c 'pytest '*", "timeout 5 cd src", "timeout 5 PATH=. pytest"),
        *(
            f"cd {to} && pytest"
            for to in ("", "..", "/", "~", "-", "out", "src/top/..", "s*", "''")
        ),
        *("cd src; cd ..; pytest", "cd src || cd .. && pytest", "pytest || cd src && cd .."),
        *("cd src | tail && cd ..", "cd src && tail &>/dev/null && cd ..", "CI=1 cd .. && pytest"),
        *("cd " + "a/" * 100, "cd a; cd b; cd c; cd d; cd e; pytest", "pytest;" * 101),
        ("pytest;", "tail"),
        ("CI=1", "pytest"),
    ],
    ids=lambda line: repr(line)[:60],
)
def test_not_allowed(cwd, line):
    assert judge(line, cwd).decision == "ask"


def test_cd_may_enter_an_added_folder_but_not_go_by_cdpath(cwd, monkeypatch):
    added = [cwd.parent / "outside"]
    assert judge("cd ../outside && pytest", cwd, folders=added).decision == "allow"
    monkeypatch.setenv("CDPATH", "/")
    assert [judge(f"cd {to} && pytest", cwd).decision for to in ("lib", "./lib")] == [
        "ask",
        "allow",
    ]


@pytest.mark.parametrize(
    ("line", "decision"),
    [
        ("cd src && make", "allow"),
        ("cd src; make", "ask"),
        ("cd src && cd top && make", "ask"),
        ("cd lib && pytest", "deny"),
        ("pytest && git status --porcelain", "deny"),
    ],
)
def test_each_rule_holds_where_a_command_runs(cwd, line, decision):
    rules = [Rule("allow", paths="./src", commands="make"), *RULES]
    rules += [
        Rule("deny", paths="lib", commands="pytest"),
        Rule("deny", commands="git --porcelain"),
    ]
    assert judge(line, cwd, Policy(rules=rules)).decision == decision


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("pytest | sort -u | tail", "; no rule allows 'sort -u'"),
        (
            "pytest && tail a > b",
            "; 'tail a > b' has a variable, a redirect or other shell syntax"
            " that rules do not follow",
        ),
        ("pytest | tail", "rule 1 (allow pytest, git status) and rule 2 (allow tail, "),
    ],
)
def test_the_reason_names_the_part(cwd, line, reason):
    assert reason in judge(line, cwd).reason


def test_variables_beside_the_line_count(cwd):
    action = Action("execute", command="pytest | tail", env=("LD_PRELOAD",))
    assert POLICY.judge(action, cwd).decision == "ask"


# Each list starts with what rules can allow, which is drawn most of the time.
COMMANDS = (
    ["ok", "ok a", "ok 'b; bad'", "fails", "git status", "CI=1 ok", "timeout 9 ok", "ok *", "o\\k"]
    + [f"cd {to}" for to in ("src", "src", "deep", "..", "../lib", "gone", "top", "out")],
    [
        *("bad", "git", "git push", "git 2", "timeout 9 bad", "./ok", "sh -c bad", "eval bad"),
        *("PATH=. ok", "export PATH=.", "printf -v PATH .", "time bad"),
        *("cd", "cd -", "pushd ..", "command cd .."),
        *("ok | cd src && cd .. && ok", "cd src && ok &>/dev/null && cd .."),
    ],
)
ENDINGS = (
    ["", "", "", " 2>&1", " >/dev/null", " 2> /dev/null", " &>/dev/null"],
    [" >made", " 2>&1 bad", " &>/dev/null bad", " $(bad)", ' "`bad`"', " <(bad)", " >/dev/nullx"],
)
JOINTS = ([" && ", "&&", " || ", "; ", " | ", "\n"], [" & ", " ", "", "|&", "\\\n", " #", "\r"])
NOISE = [*"'\"\\;&|<>()$#{}!*~=\n\t 2", "bad"]
STAND_IN = """#!/bin/sh
printf '%s %s %s\\0' "$(pwd -P)" "${0##*/}" "$1" >> "$LOG"
[ "${0##*/}" != fails ]
"""


def random_line(draw):
    def pick(choices):
        return draw.choice(choices[draw.random() < 0.12])

    pieces = [pick(of) for _ in range(draw.randint(2, 5)) for of in (COMMANDS, ENDINGS, JOINTS)]
    line = "".join(pieces[:-1])
    while draw.random() < 0.3:
        at = draw.randrange(len(line))
        line = line[:at] + draw.choice(NOISE) + line[at:]
    return line


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_in_a_real_shell_an_allowed_line_runs_only_what_rules_allow(cwd, tmp_path, shell):
    if not (shell := shutil.which(shell)) or not (timeout := shutil.which("timeout")):
        pytest.skip("needs that shell, and timeout")
    programs, log = tmp_path / "bin", tmp_path / "log"
    programs.mkdir()
    (programs / "timeout").symlink_to(timeout)
    for name in ("ok", "fails", "git", "bad"):
        (programs / name).write_text(STAND_IN)
        (programs / name).chmod(0o755)
    (cwd / "ok").write_text(f"#!/bin/sh\n{programs}/bad\n")
    (cwd / "ok").chmod(0o755)
    log.touch()
    files = set(tmp_path.rglob("*"))
    allowed = ["ok", "fails", "git status", "export", "printf", "eval", "pushd", "command", "time"]
    policy, draw = Policy(rules=[Rule("allow", commands=allowed)]), random.Random(1)
    lines = (random_line(draw) for _ in range(4000))
    passed = [line for line in lines if judge(line, cwd, policy).decision == "allow"]
    seen = set()
    for line in passed:
        log.write_text("")
        env = {"PATH": str(programs), "LOG": str(log), "HOME": str(tmp_path / "outside")}
        done = subprocess.run(
            [shell, "-c", f"{line}\nwait"], cwd=cwd, env=env, input=b"", capture_output=True
        )
        assert b"not found" not in done.stderr, line
        assert b"yntax error" not in done.stderr, line
        for folder, program, *words in map(str.split, log.read_text().split("\0")[:-1]):
            assert Path(folder).is_relative_to(cwd.resolve()), line
            assert program in ("ok", "fails") or [program, *words] == ["git", "status"], line
            seen.add((Path(folder).name, program))
    assert set(tmp_path.rglob("*")) == files
    assert len(passed) > 200
    assert seen >= {("app", "git"), ("app", "fails"), ("src", "ok")}
