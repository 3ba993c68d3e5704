"""Which of an editor's preferences for an agent become its defaults.

Zed has `default_model`, `default_mode`, and `default_config_options`, which maps an option's id to
a value. A preference that could make the agent ask less is never taken over.
"""

from collections.abc import Mapping
from typing import Any

from agenthost.toolkit import profile_for
from agentregistry import ResolvedAgent
from agentregistry.toolkit import StoredOptions
from contenoxcli.terminal.text import one_line

_OPTIONS = "default_config_options"


def sort_out(agent: ResolvedAgent, extras: Mapping[str, Any]) -> tuple[StoredOptions, list[str]]:
    """Return the defaults to store, and a description of each preference that is left out.

    Of an unknown preference only the key is named, since its value may be a secret.
    """
    given = {key: value for key, value in extras.items() if value not in (None, {}, [])}
    if isinstance(given.get(_OPTIONS), dict):
        options = given.pop(_OPTIONS)
        given |= {f"{_OPTIONS}.{key}": value for key, value in options.items()}
    kept: StoredOptions = {}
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
    """Whether the agent would still ask before it acts if this mode were its default.

    Not if it relies on `ask_env`, since choosing any mode turns those variables off.
    """
    profile = profile_for(agent)
    return profile is not None and profile.asks_in(mode) and not profile.ask_env
