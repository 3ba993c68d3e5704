from difflib import unified_diff

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contenoxcli.terminal import diffs
from libacp import schema as s

LINES = st.lists(st.sampled_from("abcdefg"), max_size=30)


def shown(old, new):
    diff = s.Diff(path="f", old_text="\n".join(old), new_text="\n".join(new))
    return list(diffs.diff_lines([diff]))


@settings(derandomize=True, deadline=None, database=None)
@given(LINES, LINES)
def test_an_ordinary_diff_is_that_of_difflib(old, new):
    assert shown(old, new) == list(unified_diff(old, new, "f", "f", lineterm=""))


@pytest.mark.parametrize(
    ("steps", "body"),
    [(0, "-a -b -c +a +x +c"), (5, "a -b -c +x +c"), (100, "a -b +x c")],
)
def test_with_fewer_steps_a_diff_is_longer_but_still_true(steps, body, monkeypatch):
    monkeypatch.setattr(diffs, "MATCHING_STEPS", steps)
    assert [line.strip() for line in shown("abc", "axc")[3:]] == body.split()
