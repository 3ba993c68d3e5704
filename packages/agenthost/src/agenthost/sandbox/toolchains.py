"""What a sealed site gets of the user's toolchains. The data is in toolchains.toml."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from agenthost.local.variables import CACHES, expand, named_in
from agenthost.sandbox.scrubbing import scrubbed, scrubbed_variables

XDG_FOLDERS = {
    "$CACHE": CACHES,
    "$CONFIG": "${XDG_CONFIG_HOME:-~/.config}",
    "$DATA": "${XDG_DATA_HOME:-~/.local/share}",
}
_LONGEST_SETTINGS = 256 * 1024
# The settings that move a cache or name a file that the tool needs, in any of the files' formats.
_PATH_SETTING = re.compile(
    r"(?im)(?:^[ \t]*+|<)(?:cache|(?:cache|store|target)[-_]?(?:dir|folder)|prefix|cafile|cert"
    r"|find-links|localRepository|GO(?:MOD)?CACHE|excludesfile|attributesfile)"
    r"""[ \t]*+[=:>][ \t"'\[]*+(~?/[^\s"'<]+)"""
)
_FIND_LINKS = re.compile(r"(?m)^find[-_]links *[=:](.*(?:\n[ \t].*)*)")
_URL = re.compile(r"""https?://[^\s"'<>,|]+""")
_REGISTRY_SETTING = re.compile(
    r"(?i)registr|index|find.links|GOPROXY|<url>|mirror|repositor|url *="
)


@dataclass(frozen=True)
class Toolchain:
    """One table of toolchains.toml, whose head explains each field."""

    folders: Sequence[str] = ()
    settings: Sequence[str] = ()
    above: Sequence[str] = ()
    variables: Sequence[str] = ()
    set: Mapping[str, str] = field(default_factory=dict)
    offline: Mapping[str, str] = field(default_factory=dict)
    projects: Sequence[str] = ()
    cache: Mapping[str, str] = field(default_factory=dict)


@cache
def toolchains() -> list[Toolchain]:
    text = Path(__file__).with_name("toolchains.toml").read_text("utf-8")
    for short, folder in XDG_FOLDERS.items():
        text = text.replace(short, folder)
    return [Toolchain(**table) for table in tomllib.loads(text).values()]


def harmless_variables(users: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that say who the user is and how the tools are set up, less secrets."""
    return scrubbed_variables(named_in(users, [g for each in toolchains() for g in each.variables]))


def sandbox_variables(env: Mapping[str, str], project: Path, *, offline: bool) -> dict[str, str]:
    """Return the variables that make tools do in a sandbox what they do outside."""
    added: dict[str, str] = {}
    for each in toolchains():
        if not each.projects or any((project / name).exists() for name in each.projects):
            added |= {**each.set, **(each.offline if offline else {})}
    chosen = {prefix: _chosen_by_user(prefix, env) for prefix in set(map(_prefix_of, added))}
    return {
        name: str(expand(value, env)) if "$" in value else value
        for name, value in added.items()
        if not re.search(
            rf"(?m)^({name.lower()}$|{_as_setting(name)} *[=:])", chosen[_prefix_of(name)]
        )
    }


def _prefix_of(variable: str) -> str:
    return variable[: variable.index("_") + 1]


def _chosen_by_user(prefix: str, env: Mapping[str, str]) -> str:
    """The user's variables and settings that a variable of ours with this prefix would override.

    Several tools have a setting such as `offline`. So only the files of those tools count whose
    variables have the prefix, as npm's and pnpm's both do.
    """
    tools = [t for t in toolchains() if any(n.startswith(prefix) for n in (*t.set, *t.offline))]
    texts = (text.decode(errors="replace") for text in settings(env, tools).values())
    return "\n".join([*env, *texts]).lower().replace("-", "_")


def settings(env: Mapping[str, str], tools: Sequence[Toolchain] = ()) -> dict[Path, bytes]:
    """Return the settings files of `tools`, or of all, each less its tokens and passwords."""
    found = {}
    for file in (expand(name, env) for each in tools or toolchains() for name in each.settings):
        with suppress(OSError):
            if file.is_file() and file.stat().st_size <= _LONGEST_SETTINGS:
                text = file.read_bytes().decode(errors="surrogateescape")
                found[file] = scrubbed(text).encode(errors="surrogateescape")
    return found


def folders(env: Mapping[str, str], project: Path) -> Iterator[Path]:
    """Yield the toolchains' folders and files, of which most will not exist."""
    for each in toolchains():
        yield from (expand(folder, env) for folder in each.folders)
        yield from (parent / name for parent in project.parents for name in each.above)
    for text in settings(env).values():
        yield from (
            expand(path, env) for path in _PATH_SETTING.findall(text.decode(errors="replace"))
        )


def registries(env: Mapping[str, str]) -> list[str]:
    """Return the URLs of the package registries that the user's variables and settings name."""
    lines = [f"{name}={value}" for name, value in env.items()]
    for text in settings(env).values():
        lines += text.decode(errors="replace").splitlines()
    return [url for line in lines if _REGISTRY_SETTING.search(line) for url in _URL.findall(line)]


def find_links(env: Mapping[str, str]) -> list[str]:
    """Return the places in which the user has pip look for packages, besides its index."""
    files = (text for file, text in settings(env).items() if file.name == "pip.conf")
    configured = _FIND_LINKS.findall(b"\n".join(files).decode(errors="replace"))
    return env.get("PIP_FIND_LINKS", " ".join(configured)).split()


def caches(env: Mapping[str, str]) -> dict[str, Path]:
    """Return the caches without which their tools fail, by the variable that moves each."""
    pairs = (pair for each in toolchains() for pair in each.cache.items())
    return {name: expand(env.get(name) or usual, env) for name, usual in pairs}


def _as_setting(variable: str) -> str:
    """`link_mode` for `UV_LINK_MODE`."""
    return re.sub(r"^[a-z]+_(config_)?", "", variable.lower())
