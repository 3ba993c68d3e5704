"""What npx and uvx need. These "fetchers" download an agent, and then start it.

Most agents of the catalog are declared with one. The fetcher runs in the agent's sandbox, so it
needs its settings passed in, and a cache that it can write. If the network is closed there, the
package is downloaded beforehand (`prefetch.py`), and the fetcher is told to use its cache.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from agenthost.local.variables import CACHES
from agentregistry import AgentConfig, state_folder
from libacp.acpexec import SpawnFailed

NPM_CACHE = "${npm_config_cache:-${NPM_CONFIG_CACHE:-~/.npm}}"
UVX_FOLDERS = {
    "UV_CACHE_DIR": f"{CACHES}/contenox-sandbox/uv",
    "UV_TOOL_DIR": f"{CACHES}/contenox-sandbox/uv-tools",
}
"""Where uvx writes in a plain sandbox. uv hard-links its cache into every environment, so an agent
that could write the user's own cache could change those too."""

_VERSIONED_PACKAGE = re.compile(r"(--package=)?(@[\w.-]+/)?\w[\w.-]*@[^:/]+")


@dataclass(frozen=True)
class Fetcher:
    """The command line and the variables of npx or uvx."""

    variables: Sequence[str]
    """Globs for the variables that configure it."""
    package_options: Sequence[str]
    """The options that name the package, if that is not the first argument."""
    valued_options: Collection[str]
    """Its other options that are followed by a value."""
    do_nothing: Sequence[str]
    """The arguments that make it install the package, but run none of its programs."""
    from_cache: str
    """The option with which it does not ask the registry about a package that it has."""


_FETCHERS = {
    "npx": Fetcher(
        ("npm_config_*", "NPM_CONFIG_*"),
        ("--package", "-p"),
        ("--registry", "--cache", "--userconfig", "--before", "--loglevel", "--prefix"),
        ("--yes", "--call", "true"),
        "--prefer-offline",
    ),
    "uvx": Fetcher(
        ("UV_*",),
        ("--from",),
        {"--with", "-w", "--with-requirements", "--python", "-p", "--constraints", "-c"}
        | {"--index", "--default-index", "--index-url", "-i", "--extra-index-url"}
        | {"--find-links", "-f", "--exclude-newer", "--prerelease", "--index-strategy"},
        ("python", "-c", ""),
        "--offline",
    ),
}


def fetcher_of(command: str | None) -> Fetcher | None:
    return _FETCHERS.get(Path(command or "").name)


def download_command(command: Sequence[str]) -> list[str] | None:
    """Return a command that downloads what this one would, if this one is a fetcher's."""
    if (fetcher := fetcher_of(command[0])) is None:
        return None
    options, words = list[str](), iter(command[1:])
    for word in words:
        if not word.startswith("-") or word == "--":
            package = next(words, "") if word == "--" else word
            if not any(each.partition("=")[0] in fetcher.package_options for each in options):
                options += [fetcher.package_options[0], package]
            return [command[0], *options, *fetcher.do_nothing]
        has_value = word in (*fetcher.package_options, *fetcher.valued_options)
        options += [word, next(words, "")] if has_value else [word]
    return None


def from_cache(command: Sequence[str]) -> list[str]:
    """Return the command as it must be where its package is cached, and the network is closed."""
    fetcher = fetcher_of(command[0])
    needed = [fetcher.from_cache] if fetcher and fetcher.from_cache not in command else []
    return [command[0], *needed, *command[1:]]


def is_installed_in(folder: Path, command: Sequence[str]) -> bool:
    """Whether npx, if it starts in `folder`, will run a program of that project's own."""
    name = next((word for word in command[1:] if not word.startswith("-")), "")
    places = (each / "node_modules/.bin" / name for each in (folder, *folder.parents))
    return Path(command[0]).name == "npx" and any(map(Path.is_file, places))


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
