from pathlib import Path

from agentregistry import AgentConfig
from agentregistry.logins import read_logins


def test_the_sample_opens():
    assert list(read_logins(Path(__file__).parent / "samples").values()) == ["api-key"]


def test_a_method_outlasts_an_upgrade_but_not_a_logout_or_a_removal(registry):
    def after(change):
        registry.agents.create("a", AgentConfig(command="old"), replace=True)
        registry.agents.remember_login("a", "key")
        change()
        registry.agents.create("a", AgentConfig(command="new"), replace=True)
        return registry.resolve("a").login_method

    assert after(lambda: None) == "key"
    assert after(lambda: registry.agents.remember_login("a", None)) is None
    assert after(lambda: registry.agents.remove("a")) is None
    assert after(lambda: (registry.folder / "logins-v1.json").write_text("[")) is None
