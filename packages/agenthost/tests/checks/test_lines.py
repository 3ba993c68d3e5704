"""What a check's shell line means."""

from pathlib import Path

import pytest

from agenthost.checks import running
from agenthost.checks.lines import script_for, with_first_on_path


@pytest.mark.parametrize(
    "line",
    [
        "pytest",
        "app bad 2>&1 | grep -q error",
        "a | tail | wc -l",
        "a || b",
        "a || tail log",
        "echo 'a | tail' \"b && c\" d\\|tail $'\\' | tail'",
        "a # | tail",
        'test "$(a | head -1)" = "`b | tail`"',
        'echo "$(echo ")" | tail)" ${x:-a | tail} <(a | tail) $((1 && 2))',
        "cat <<E\na | tail\nE",
        "cat <<-'E' <<F\n\ta && b\n\tE\nc | tail\nF\n",
        "[[ a && b ]]",
        "a >| tail",
        "a | tail; exit ${PIPESTATUS[0]}",
        "mkdir a; cd $_",
        "f() { a | tail; }; f",
        "a 'b | tail",
        "(a | tail",
        "a && && b",
        "(" * 5000,
    ],
    ids=lambda line: line[:40],
)
def test_a_line_is_left_as_typed(line):
    assert script_for(line, Path("/trail"), Path("/at-work")).text == line


@pytest.mark.parametrize(
    ("line", "edited"),
    [
        ("PYTHONPATH=src pytest", "PYTHONPATH=/h:src pytest"),
        ('cd a && A=1 PYTHONPATH="a b" x', 'cd a && A=1 PYTHONPATH=/h:"a b" x'),
        ("(export PYTHONPATH=.; x)", "(export PYTHONPATH=/h:.; x)"),
        ("uv run env -i PYTHONPATH= x", "uv run env -i PYTHONPATH=/h x"),
        ("grep -q PYTHONPATH=src Makefile", None),
        ("MYPYTHONPATH=src x 'PYTHONPATH=src'", None),
    ],
)
def test_our_folder_stays_on_a_path_that_the_line_sets(line, edited):
    assert with_first_on_path(line, "PYTHONPATH", Path("/h")) == (edited or line)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("line", "exit_code", "stopped_at"),
    [
        ("(exit 3) | tail", 3, None),
        ("(exit 3) 2>&1 | sort |& /usr/bin/tee log >out # why", 3, None),
        ("true | cat absent", 1, None),
        ("yes | head -1", 0, None),
        ("{ echo error; false; } | grep -q error && true | cat", 0, None),
        ("false | tail || exit 4", 4, None),
        ("! false | tail", 0, None),
        ("(cd . && false |\n tail)", 1, None),
        ("sh <<E | tail\nexit 3\nE", 3, None),
        ("for n in 1; do if true; then false | cat; fi; done", 1, None),
        ("case a in b) ;; a) false | cat;; esac", 1, None),
        ("false | tail && true", 1, "false | tail"),
        ("true && A='1 2' false && true", 1, "A='1 2' false"),
        ("PYTHONPATH=src false && true", 1, "PYTHONPATH=src false"),
        ("true && false", 1, None),
        ("false || true && true", 0, None),
        ("! true && true", 1, "! true"),
        ("(false && true)", 1, "false"),
        ("false && true; echo done", 0, "false"),
        ("test -f absent && true", 1, "test -f absent"),
        ("[ -f absent ] && true; false", 1, None),
        ("if false && true; then :; fi", 0, None),
        ("set -eu\nfalse\ntrue", 1, "false"),
        ("set -e; false && true; exit 5", 5, "false"),
        ("cd . && false || exit 2; true", 2, "false"),
        ("(exit 3); exit $?", 3, None),
        ("true & wait; x=(1 2); ((x < 2)) && false", 1, None),
    ],
)
async def test_how_a_line_ends(project, line, exit_code, stopped_at):
    run = await project.check(line)
    assert (run.exit_code, run.stopped_at) == (exit_code, stopped_at)


@pytest.mark.anyio
async def test_without_bash_the_line_runs_as_typed(project, monkeypatch):
    monkeypatch.setattr(running, "find_bash", lambda env: None)
    assert (await project.check("false | tail")).exit_code == 0
