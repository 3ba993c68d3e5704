import tomllib
from importlib.resources import files

import pytest

from agenthost import BadRequest
from agenthost.profiles.profile import AgentProfile, built_in, profile_for, profile_name
from agentregistry import AgentConfig, ResolvedAgent


def declared(line, registry_id=None, **settings):
    command, *args = line.split()
    config = AgentConfig.parse({"command": command, "args": args, **settings}, "the test")
    return ResolvedAgent("any", config, (), registry_id)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("claude-agent-acp", "claude"),
        ("npx -y @agentclientprotocol/claude-agent-acp@0.101.0", "claude"),
        ("/opt/bin/codex-acp", "codex"),
        ("npx opencode-ai@latest acp", "opencode"),
        ("/opt/opencode-ai/bin/opencode.exe acp", "opencode"),
        ("npx @qwen-code/qwen-code --acp", "qwen"),
        ("node /opt/bundle/gemini.js --acp", "gemini"),
        ("uvx --from mistral-vibe==3.0.2 vibe-acp", "vibe"),
        ("uvx fast-agent-acp==0.10.48 -x", "fast-agent"),
        ("ssh box opencode acp", "opencode"),
        ("qwen --acp --model gemini", "qwen"),
        ("/opt/gemini/other --model gemini-2.5-flash", None),
    ],
)
def test_a_command_is_recognised(line, expected):
    assert profile_name(declared(line)) == expected


def test_parsing_only_some_profiles_misses_none():
    tables = tomllib.loads((files("agenthost.profiles") / "profiles.toml").read_text("utf-8"))
    assert built_in() == {name: AgentProfile(name, **table) for name, table in tables.items()}
    for profile in built_in().values():
        for program in profile.programs:
            assert program in profile_for(declared(program)).programs
        for catalog_id in profile.catalog_ids:
            assert catalog_id in profile_for(declared("start", catalog_id)).catalog_ids
        for name in profile.agent_names:
            assert profile_for(declared("start"), name, str(profile.since_version)) == profile


def test_a_catalog_entry_is_recognised_by_its_id():
    assert profile_name(declared("/downloads/start", "mistral-vibe")) == "vibe"


def test_the_agents_own_name_beats_the_guess_but_not_the_config():
    assert profile_for(declared("gemini"), "OpenCode").name == "opencode"
    assert profile_for(declared("gemini"), "stranger") is None
    assert profile_for(declared("gemini", profile="codex"), "OpenCode").name == "codex"


@pytest.mark.parametrize(
    ("name", "version", "expected"),
    [
        ("OpenCode", "1.19.5", "opencode"),
        ("OpenCode", "local", "opencode"),
        ("OpenCode", "2.2.5", "opencode-2"),
        ("OpenCode", "v10.0", "opencode-2"),
        ("@zed-industries/claude-code-acp", "0.16.2", "claude"),
        ("codex-acp", "0.9.5", "codex"),
    ],
)
def test_the_name_and_the_version_choose_the_profile(name, version, expected):
    assert profile_for(declared("wrapper"), name, version).name == expected


def test_an_unknown_profile_is_refused_with_the_known_ones():
    with pytest.raises(BadRequest, match=r"'clod'.*claude, codex"):
        profile_name(declared("x", profile="clod"))


@pytest.mark.parametrize("sign", ["programs", "catalog_ids", "agent_names"])
def test_no_sign_belongs_to_two_profiles(sign):
    signs = [(each, p.since_version) for p in built_in().values() for each in getattr(p, sign)]
    assert len(signs) == len(set(signs))
