"""Decides which API keys an isolated agent gets only as placeholders.

Our proxy puts the real key into each request, so the agent's commands cannot read it. This module
also tells what the agent lacks as a result, and refuses a cloud service that has no credentials.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from agenthost.errors import BadRequest, Hint
from agenthost.launch.launch import Launch
from agenthost.local.variables import expand
from agenthost.profiles import codex
from agenthost.profiles.profile import AgentProfile
from agenthost.sandbox.egress import URL_SETTING
from agenthost.sandbox.site import ApiKey
from agentregistry import state_folder


def api_keys(profiles: Iterable[AgentProfile], env: Mapping[str, str]) -> list[ApiKey]:
    """Return the keys in `env` that can stay outside the sealed site of agents like these."""
    keys: dict[str, ApiKey] = {}
    for key in (key for profile in profiles for key in _keys_of(profile, env)):
        keys.setdefault(key.variable, key)
    # A chain's delegates share their variables, so the first one's default URL holds for all.
    urls = {key.url_variable: key.url for key in reversed(keys.values())}
    return [k for k in keys.values() if k.settings_variable or urls[k.url_variable] == k.url]


def _keys_of(profile: AgentProfile, env: Mapping[str, str]) -> Iterator[ApiKey]:
    settings = codex.SETTINGS if profile.key_dialect == "codex" else None
    if settings and (provider := codex.keyed_provider(env)) and env.get(name := provider[0]):
        url_name = f"{name.removesuffix('_API_KEY')}_BASE_URL"
        yield ApiKey(name, url_name, provider[1], env[name], settings)
    # A base URL in the agent's settings would override our variable, and the placeholder would go
    # straight to the real API. Such an agent has to get the real key.
    if not re.search(profile.url_setting or URL_SETTING, profile.read_settings(env)):
        for entry in profile.keys:
            name, url_name = entry["variable"], entry["url_variable"]
            if env.get(name) and (url := env.get(url_name) or entry.get("url", "")):
                yield ApiKey(name, url_name, url, env[name], settings)


def misses_served_settings(launch: Launch, keys: Sequence[ApiKey]) -> bool:
    """Whether to tell the user that our proxy keeps the agent from its organisation's settings.

    The agent's own copy of them shows whether there are any. Without one, the user is told once.
    """
    profile, env = launch.profile, launch.env
    if not (profile and profile.served_settings and keys) or profile.clouds_in(env):
        return False
    if any(env.get(key.url_variable) for key in keys):
        return False  # With the user's own base URL, it does without them anyway.
    with suppress(OSError):
        return b'"' in expand(profile.served_settings, env).read_bytes()
    try:
        (state_folder() / f"told-of-{profile.name}-settings").touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True


def require_cloud_login(launch: Launch) -> None:
    """Raise `BadRequest` if isolation leaves an agent no credentials for its cloud service.

    Those usually open the user's whole account, so they are passed on only if the user says so.
    """
    if (profile := launch.profile) is None:
        return
    for cloud in profile.clouds_in(launch.env):
        given, site = profile.with_own_settings(launch.env), launch.site
        folder = expand(cloud.account_folder, given)
        opened = (*site.shown, *(site.view.writable if site.view else ()))
        if (
            any(map(given.get, (*cloud.credentials, *cloud.account_variables)))
            or any(f'"{key}"' in profile.read_settings(launch.env) for key in cloud.settings)
            or any(path.resolve().is_relative_to(folder.resolve()) for path in opened)
        ):
            continue
        hint: Hint = ("cloud_login", shlex.quote(next(iter(cloud.account_variables.values()))))
        if name := next(filter(site.withheld.get, cloud.account_variables), None):
            hint = ("pass_env", shlex.quote(cloud.account_variables[name]))
        elif os.path.isdir(folder):  # noqa: PTH112
            hint = ("show", shlex.quote(str(folder)))
        raise BadRequest(
            f"{launch.agent.name} is set to use {cloud.name}, but isolation hides your account's "
            "credentials. An agent that gets them can use all that they open",
            hint=hint,
        )
