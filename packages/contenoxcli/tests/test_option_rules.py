"""How options are stored, and which of an editor's preferences are, as tables."""

import pytest

from agentregistry import AgentConfig, ResolvedAgent
from contenoxcli.commands.agent_set import one_spelling
from contenoxcli.commands.imported_defaults import sort_out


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
