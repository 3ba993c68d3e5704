"""Durations, stored options and an editor's preferences, as tables."""

import pytest
import typer

from agentregistry import AgentConfig, ResolvedAgent
from contenoxcli.commands.agent_set import one_spelling
from contenoxcli.commands.defaults import NEEDS, NEVER_STORED, in_effect, options_of
from contenoxcli.commands.imported_defaults import sort_out
from contenoxcli.commands.options import duration
from contenoxcli.commands.table import COMMANDS, LazyCommands

RUN, CHAT = (options_of(LazyCommands(COMMANDS)[name]) for name in ("run", "chat"))


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("90", 90), ("90s", 90), ("15m", 900), ("2h", 7200), ("1.5m", 90), ("1e2", 100), (120, 120)],
)
def test_a_duration(given, seconds):
    assert duration(given) == seconds


@pytest.mark.parametrize("given", ["", "m", "0", "-1s", "nan", "infh", "5ms", "1h30m", "2d"])
def test_what_is_no_duration(given):
    with pytest.raises(typer.BadParameter, match="such as 90s"):
        duration(given)


@pytest.mark.parametrize(
    ("stored", "typed", "command", "used"),
    [
        ("--allow --model", "", RUN, "--allow --model"),
        ("--allow --model", "--allow", RUN, "--model"),
        ("--verify --retries --quiet --copy", "", CHAT, "--copy"),
        ("--retries", "", RUN, ""),
        ("--retries", "--schema", RUN, "--retries"),
        ("--apply --pass-env", "--copy", RUN, "--apply"),
        ("--apply --isolate", "", CHAT, "--apply --isolate"),
    ],
)
def test_which_stored_options_count(stored, typed, command, used):
    stored = {flag: [] for flag in stored.split()}
    assert list(in_effect(stored, typed.split(), command)) == used.split()


def test_the_tables_name_options_of_run():
    assert {*NEVER_STORED, *NEEDS, *(flag for each in NEEDS.values() for flag in each)} <= set(RUN)


def test_the_model_and_the_mode_have_one_spelling():
    typed = {"--set": ["model=a", "effort=high", "mode=plan"]}
    assert one_spelling(typed) == {"--model": ["a"], "--set": ["effort=high"], "--mode": ["plan"]}


@pytest.mark.parametrize(
    ("profile", "extras", "kept", "left_out"),
    [
        ("none", {"default_model": "m", "favorite_models": []}, {"--model": ["m"]}, ""),
        ("claude", {"default_mode": "plan"}, {"--mode": ["plan"]}, ""),
        ("claude", {"default_mode": "acceptEdits"}, {}, "the mode 'acceptEdits'"),
        ("none", {"default_mode": "plan"}, {}, "the mode 'plan'"),
        ("opencode", {"default_mode": "plan"}, {}, "the mode 'plan'"),
        ("claude", {"default_config_options": {"mode": "auto"}}, {}, "the mode 'auto'"),
        ("claude", {"default_config_options": {"model": "m"}}, {"--model": ["m"]}, ""),
        ("claude", {"default_config_options": {"yolo": "on"}}, {}, "default_config_options.yolo"),
        ("claude", {"default_model": {"model": "m"}}, {}, "default_model"),
    ],
)
def test_what_is_kept_of_an_editors_preferences(profile, extras, kept, left_out):
    agent = ResolvedAgent("a", AgentConfig(command="a", profile=profile))
    defaults, words = sort_out(agent, extras)
    assert (defaults, "".join(words).partition(",")[0]) == (kept, left_out)
