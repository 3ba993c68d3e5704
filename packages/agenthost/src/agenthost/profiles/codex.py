"""Makes codex use an API key that is in an environment variable.

codex takes such a key only for a provider whose settings name the variable. Otherwise it wants a
login, which would write the key to disk. Its adapter reads more settings from CODEX_CONFIG, so we
define the provider there. An isolated job then also replaces the provider's URL with its proxy's.
"""

import json
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agenthost.local.variables import expand

SETTINGS = "CODEX_CONFIG"
_OUR_PROVIDER = "openai-api-key"
_OPENAI = "https://api.openai.com/v1"


def key_env(env: Mapping[str, str], *, is_isolated: bool) -> dict[str, str]:
    """Return the variable to add to `env`, if any. codex itself reports settings that are wrong."""
    home, stored = expand("${CODEX_HOME:-~/.codex}", env), {}
    with suppress(OSError, ValueError, TypeError, AttributeError):
        with suppress(FileNotFoundError):
            stored = tomllib.loads((home / "config.toml").read_text("utf-8"))
        given = json.loads(env.get(SETTINGS) or "{}")
        settings = stored | given
        name, provider = _chosen(env, settings), None
        if name == "openai" and not (home / "auth.json").exists():
            name, provider = _OUR_PROVIDER, _for_a_key(env, settings)
        elif name != "openai" and is_isolated:
            provider = _providers(stored).get(name, {}) | _providers(given).get(name, {})
        if provider and provider.get("env_key") and "profile" not in settings:
            providers = _providers(given) | {name: provider}
            given |= {"model_provider": name, "model_providers": providers}
        elif not is_isolated:
            return {}
        return {SETTINGS: json.dumps(given)}
    return {}


def keyed_provider(env: Mapping[str, str]) -> tuple[str, str] | None:
    """Return the key's variable and the URL of the provider that CODEX_CONFIG selects, if any."""
    with suppress(ValueError, TypeError, AttributeError, KeyError):
        given = json.loads(env[SETTINGS])
        provider = _providers(given)[_chosen(env, given)]
        return str(provider["env_key"]), str(provider["base_url"])
    return None


def _for_a_key(env: Mapping[str, str], settings: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return OpenAI as a provider, unless the user has no key, or may have a login instead."""
    variable = next(filter(env.get, ("CODEX_API_KEY", "OPENAI_API_KEY")), None)
    may_have_login = settings.get("cli_auth_credentials_store") in ("keyring", "auto")
    wants_login = settings.get("forced_login_method") == "chatgpt" or env.get("MODEL_PROVIDER")
    if variable is None or may_have_login or wants_login:
        return None
    headers = {"OpenAI-Organization": "OPENAI_ORGANIZATION", "OpenAI-Project": "OPENAI_PROJECT"}
    return {
        "name": "OpenAI",
        "base_url": settings.get("openai_base_url") or env.get("OPENAI_BASE_URL") or _OPENAI,
        "env_key": variable,
        "env_http_headers": headers,
        "wire_api": "responses",
    }


def _chosen(env: Mapping[str, str], settings: Mapping[str, Any]) -> str:
    return str(env.get("MODEL_PROVIDER") or settings.get("model_provider") or "openai")


def _providers(settings: Mapping[str, Any]) -> dict[str, Any]:
    return dict(settings.get("model_providers", {}))
