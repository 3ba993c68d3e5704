"""What npx and uvx need. These "fetchers" download an agent, and then start it.

Most agents of the catalog are declared with one. The fetcher runs in the agent's sandbox, so it
needs its settings passed in, a cache that it can write, and a way to its package registry.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agenthost.launch.profiles.profile import expand
from agentregistry import AgentConfig, state_folder
from libacp.acpexec import SpawnFailed

NPM_CACHE = "${npm_config_cache:-${NPM_CONFIG_CACHE:-~/.npm}}"
UVX_FOLDERS = {
    "UV_CACHE_DIR": "${XDG_CACHE_HOME:-~/.cache}/contenox-sandbox/uv",
    "UV_TOOL_DIR": "${XDG_CACHE_HOME:-~/.cache}/contenox-sandbox/uv-tools",
}
"""Where uvx writes in a sandbox. uv hard-links its cache into every environment, so an agent that
could write the user's own cache could change those too."""

_VERSIONED_PACKAGE = re.compile(r"(--package=)?(@[\w.-]+/)?\w[\w.-]*@[^:/]+")
_REGISTRY_VARIABLE = re.compile(r"(?i)npm_config_registry|uv_.*index.*")


@dataclass(frozen=True)
class Fetcher:
    variables: Sequence[str]
    """Globs for the variables that configure it."""
    registries: Sequence[str]
    """The hosts from which it downloads by default."""


_FETCHERS = {
    "npx": Fetcher(("npm_config_*", "NPM_CONFIG_*"), ("registry.npmjs.org",)),
    "uvx": Fetcher(("UV_*",), ("pypi.org", "files.pythonhosted.org")),
}


def fetcher_of(command: str | None) -> Fetcher | None:
    return _FETCHERS.get(Path(command or "").name)


def chosen_registries(users: Mapping[str, str], declared: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that point a fetcher at another registry than its default.

    They come from the user's environment and the agent's declared one. The registry in `~/.npmrc`
    becomes a variable too, since isolation hides that file, which may hold a token.
    """
    chosen = {}
    with suppress(OSError):
        npmrc = expand("~/.npmrc", users).read_text(errors="replace")
        if found := re.search(r"(?m)^registry *= *(https?://[^\s@]+)$", npmrc):
            chosen["npm_config_registry"] = found[1]
    env = {**users, **declared}
    return chosen | {name: url for name, url in env.items() if _REGISTRY_VARIABLE.fullmatch(name)}


def npx_folder(config: AgentConfig) -> Path | None:
    """Return a folder of ours in which to start npx, if that is what fetches this agent.

    npx prefers a package in the local `node_modules` and obeys the local `.npmrc`, so a cloned
    repository could choose what runs as the agent. Our folder cannot be in /tmp, which anyone can
    write, since npx also searches the parent folders.

    A package without a version gets None: the user may well mean a locally installed one.
    """
    is_npx = Path(config.command or "").name == "npx"
    if not (is_npx and any(map(_VERSIONED_PACKAGE.fullmatch, config.args))):
        return None
    folder = state_folder() / "npx"
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # npm takes the nearest folder with a `node_modules` as the project's root.
        (folder / "node_modules").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        reason = f"npx needs the folder {folder}: {error.strerror}; set CONTENOX_HOME to another"
        raise SpawnFailed(["npx"], reason) from error
    return folder


def npx_has_package(npm_cache: Path, args: Sequence[str]) -> bool:
    """Whether npx has run this package before. If not, isolation need not copy its cache."""
    with suppress(OSError, ValueError):
        package = next((arg for arg in args if not arg.startswith("-")), "")
        name = package[0] + package[1:].partition("@")[0] if package else "*"
        return any(npm_cache.glob(f"_npx/*/node_modules/{name}/package.json"))
    return False
