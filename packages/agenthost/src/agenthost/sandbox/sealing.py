"""The view of a sealed site: of home folders and drives, it has only what a job needs.

A list of secrets to hide is never complete. So the home folder starts blank, and we add the user's
toolchains, the programs on PATH, and the paths that the job's variables name.
"""

import os
import pwd
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agenthost.local.folders import real_path
from agenthost.local.variables import expand
from agenthost.patches.repository import Repository
from agenthost.sandbox import toolchains
from agenthost.sandbox.credentials import credentials, secrets_in
from agenthost.sandbox.programs import Programs
from agenthost.sandbox.view import View

COVERED = tuple(map(Path, ("/home", "/root", "/mnt", "/media")))
_XDG_FOLDERS = (*toolchains.XDG_FOLDERS.values(), "${XDG_STATE_HOME:-~/.local/state}")
_MIXED_FOLDERS = ("~/.local", "~/Desktop", "~/Documents", "~/Downloads", "/usr", "/opt", "/tmp")
# These name folders that may also hold the user's other work. toolchains.toml has their parts.
_NOT_TO_SHOW = ("PATH", "GOPATH", "GRADLE_USER_HOME", "PYTHONSTARTUP", "PYTHON_HISTORY")
_PATH_IN_VALUE = re.compile(r"(?:^|(?<=[=:,\s])|(?<=-[IL]))/(?!/)[^:,\s]*")


def programs_for(env: Mapping[str, str]) -> Programs:
    """Return an empty collection of programs, which knows the folders that it must not show."""
    return Programs([*COVERED, *_homes(env), *(expand(name, env) for name in _MIXED_FOLDERS)])


def sealed(view: View, project: Path, env: Mapping[str, str], users: Mapping[str, str]) -> View:
    """Complete the view of a program that gets `env`. `users` are all of the user's variables."""
    needed = [*view.private, *_needed(view, project, env)]
    shown, hidden = _resolved(*view.shown), _resolved(*view.hidden)
    allowed = shown | _resolved(*view.own, *view.state, *view.writable)
    settings = {
        file: content
        for file, content in toolchains.settings(env).items()
        if _is_outside(file, shown | hidden | _resolved(*view.writable))
    }
    # An editable install or a linked package may be another project, with an `.env` of its own.
    own = _resolved(*(view.copy or ()), *view.state)
    others = [path for path in needed if _is_outside(path, own) and Repository.around(path)]
    secrets: tuple[Path, ...] = (
        *view.secrets,
        *credentials(users, env),
        *secrets_in(others, deeply=False),
    )
    homes = _homes(env)
    # The home folder is too large to search, and has no overlay in which to hide what is found.
    added = _resolved(*view.shown, *view.read_only) - _resolved(*homes)
    secrets += (*secrets_in(sorted(path for path in added if _is_outside(path, own))),)
    originals = _resolved(*settings)  # A variable may name one of these.
    private = [path for path in (*needed, *view.shown) if _resolved(path).isdisjoint(originals)]
    return replace(view, private=private) | View(
        hidden=[p for p in secrets if p not in settings and p.resolve() not in allowed],
        covered=[path for path in (*COVERED, *_accounts_home()) if _is_outside(path, allowed)],
        blank=[path for path in homes if _is_outside(path, allowed)],
        private=[path for path in homes if not _is_outside(path, shown)],
        replaced=settings,
    )


def _needed(view: View, project: Path, env: Mapping[str, str]) -> list[Path]:
    programs = programs_for(env)
    programs.add_search_path(env.get("PATH", ""))
    programs.add_program(real_path(sys.executable))  # It runs `inside.py`.
    for path in (*toolchains.folders(env, project), *view.own):
        programs.add(path)
    for value in (env[name] for name in env if name not in _NOT_TO_SHOW):
        for text in {*value.split(os.pathsep), *_PATH_IN_VALUE.findall(value)}:
            if text.startswith("/"):
                programs.add(Path(text))
    return sorted(programs.found)


def _homes(env: Mapping[str, str]) -> list[Path]:
    """The home folder, and the XDG folders, which may be elsewhere."""
    return [expand(folder, env) for folder in ("~/", *_XDG_FOLDERS)]


def _accounts_home() -> list[Path]:
    """The user's own home folder. HOME may name another, and Java looks here whatever that says."""
    with suppress(KeyError):
        home = Path(pwd.getpwuid(os.getuid()).pw_dir)
        return [home] if home.name == pwd.getpwuid(os.getuid()).pw_name else []
    return []


def _resolved(*paths: Path) -> set[Path]:
    return {real_path(path) for path in paths}


def _is_outside(path: Path, places: set[Path]) -> bool:
    [real] = _resolved(path)
    return places.isdisjoint((real, *real.parents))
