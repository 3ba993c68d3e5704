"""The table of options: how values are read, and which defaults count."""

from pathlib import Path

import pytest

from agenthost import BadRequest, run_sync
from agenthost.jobs.options import (
    BY_NAME,
    TABLE,
    BatchKeywords,
    Keywords,
    options_for,
    read_options,
)


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        *[("timeout", "90", 90), ("timeout", "90s", 90), ("timeout", "15m", 900)],
        *[("timeout", "2h", 7200), ("timeout", "1.5m", 90), ("timeout", "1e2", 100)],
        ("timeout", 120, 120),
        ("retries", "2", 2),
        ("max_steps", 0, 0),
        ("hide", "a", (Path("a"),)),
        ("hide", [Path("a"), "b"], (Path("a"), Path("b"))),
        ("allow", "edit", ("edit",)),
        ("set", ["a=b=c"], (("a", "b=c"),)),
        ("set", {"fast": True}, (("fast", True),)),
    ],
)
def test_a_value(name, given, value):
    assert getattr(read_options({name: given}, "run"), name) == value


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("timeout", ["", "m", "0", "-1s", "nan", "infh", "5ms", "1h30m", "2d", 0]),
        ("retries", ["-1", "x", 1.5]),
        ("max_cost", ["nan", "-1"]),
        ("verify", ["", " ", 3]),
        ("pass_env", ["KEY=s3cret"]),
        ("set", [["s3cret"], ["=x"]]),
        ("cwd", [3]),
    ],
)
def test_a_wrong_value_is_refused_by_its_options_name_and_not_echoed(name, wrong):
    for given in wrong:
        with pytest.raises(BadRequest, match="must be") as refused:
            read_options({name: given}, "run")
        assert refused.value.hint == ("option", BY_NAME[name].flag)
        assert "s3cret" not in str(refused.value)


@pytest.mark.parametrize(
    ("stored", "typed", "front", "used"),
    [
        ("allow model", "", "run", "allow model"),
        ("allow model", "allow", "run", "model"),
        ("verify retries quiet copy", "", "chat", "verify copy"),
        ("retries", "", "run", ""),
        ("retries", "schema", "run", "retries"),
        ("apply pass_env", "copy", "run", "apply"),
        ("apply isolate", "", "chat", "apply isolate"),
        ("apply quiet isolate", "", "batch", "isolate"),
        ("keep", "", "run", ""),
        ("keep", "continue_", "run", "keep"),
    ],
)
def test_which_stored_options_count(stored, typed, front, used):
    stored = {BY_NAME[name].flag: ["1"] * bool(BY_NAME[name].metavar) for name in stored.split()}
    options = read_options(dict.fromkeys(typed.split(), "1"), front, stored=stored)
    assert options.settled().defaulted == set(used.split())


def test_an_unknown_option_is_an_error_wherever_it_comes_from():
    with pytest.raises(TypeError, match="'verfy'"):
        run_sync("agent", "go", verfy="true")
    with pytest.raises(TypeError, match="'session'"):
        read_options({"session": "s"}, "python", "batch")
    with pytest.raises(BadRequest, match="--verfy"):
        read_options({}, "run", stored={"--verfy": ["true"]})


def test_the_table_agrees_with_itself_and_with_pythons_types():
    assert {name for option in TABLE for name in option.needs} <= set(BY_NAME)
    assert all(bool(option.needs) == bool(option.unmet) for option in TABLE)
    for keywords, fronts in ((Keywords, ["python"]), (BatchKeywords, ["python", "batch"])):
        assert set(keywords.__annotations__) == {each.keyword for each in options_for(*fronts)}
