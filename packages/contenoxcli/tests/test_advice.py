"""The libraries name a next step by a hint, and only the command line words it."""

import ast
import re
from pathlib import Path

import pytest

import agenthost
import agentregistry
from contenoxcli.terminal.advice import ADVICE, advised

TREES = [
    ast.parse(path.read_text("utf-8"))
    for package in (agenthost, agentregistry)
    for path in Path(package.__file__).parent.rglob("*.py")
    if path.parts[-2:] != ("jobs", "options.py")  # The table has the words of `--help`.
    if path.parts[-2:] != ("project", "detection.py")  # Its options are those of other tools.
]


def strings_in(tree):
    """Every string but docstrings."""
    bare = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [node.value for node in constants if type(node.value) is str and id(node) not in bare]


def test_each_hint_has_its_words_and_all_words_are_used():
    given = {
        keyword.value.elts[0].value
        for tree in TREES
        for keyword in ast.walk(tree)
        if isinstance(keyword, ast.keyword) and keyword.arg == "hint"
        if isinstance(keyword.value, ast.Tuple) and isinstance(keyword.value.elts[0], ast.Constant)
    }
    used = {text for tree in TREES for text in strings_in(tree)} | {
        "option",
        "needs",
        "no_defaults",
    }
    assert given and given <= set(ADVICE) <= used


def test_no_message_of_a_library_names_a_command_or_an_option():
    advice = re.compile(r"`contenox | --[a-z]|CONTENOX_LOG")
    # A shell script of ours may run git with options of its own.
    texts = [
        re.sub(r"\bgit [a-z-]+( --[a-z-]+)+", "", t) for tree in TREES for t in strings_in(tree)
    ]
    assert list(filter(advice.search, texts)) == []


@pytest.mark.parametrize(
    ("message", "worded"),
    [("No", "No. See --record."), ("No?", "No? See --record."), ("A\nB", "A\nB\nSee --record.")],
)
def test_the_advice_follows_the_message(message, worded):
    assert (advised(message, ("record",)), advised(message, ())) == (worded, message)
