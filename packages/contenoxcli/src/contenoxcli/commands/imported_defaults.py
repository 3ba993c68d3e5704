"""Which of an editor's preferences for an agent become its defaults.

Zed has `default_model`, `default_mode`, and `default_config_options`, which maps an option's id to
a value. A preference that could make the agent ask less is never taken over.
"""

from collections.abc import Mapping
from typing import Any

from agenthost.toolkit import profile_for
from agentregistry import ResolvedAgent
from agentregistry.toolkit import Options
from contenoxcli.terminal.text import one_line

_OPTIONS = "default_config_options"


def sort_out(agent: ResolvedAgent, extras: Mapping[str, Any]) -> tuple[Options, list[str]]:
    """The defaults to store, and in words what is left out. Other values may be secret."""
    given = {key: value for key, value in extras.items() if value not in (None, {}, [])}
    if isinstance(given.get(_OPTIONS), dict):
        options = given.pop(_OPTIONS)
        given |= {f"{_OPTIONS}.{key}": value for key, value in options.items()}
    kept: Options = {}
    left_out = []
    for key, value in given.items():
        is_text = isinstance(value, str) and value
        if is_text and key in ("default_model", f"{_OPTIONS}.model"):
            kept["--model"] = [value]
        elif not (is_text and key in ("default_mode", f"{_OPTIONS}.mode")):
            left_out.append(one_line(key))
        elif _still_asks(agent, value):
            kept["--mode"] = [value]
        else:
            left_out.append(f"the mode {one_line(value)!r}, in which it may act without asking")
    return kept, left_out


def _still_asks(agent: ResolvedAgent, mode: str) -> bool:
    """A chosen mode also turns off the variables that make some agents ask."""
    profile = profile_for(agent)
    return profile is not None and profile.asks_in(mode) and not profile.ask_env
