"""The site at which a set-up line or a check runs, where that differs from the agent's."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from agenthost.errors import PatchError
from agenthost.local.variables import named_in
from agenthost.sandbox.site import Site
from agenthost.sandbox.view import View
from agenthost.sandbox.wheels import is_python_project
from agenthost.workplaces.relocation import SEARCH_PATHS, Relocation
from agenthost.workplaces.terms import Access, SetUp
from libacp.toolkit import is_secret_name

_BARE_PIP = re.compile(r"(?:^|[;&|(])\s*(?:python[\d.]* -m )?pip3? ")


def with_access(access: Access, planned: Site) -> Site:
    """Return the job's site, with the options that a line first had added to its own."""
    view, hosts = planned.view, planned.hosts
    if view or access.sandbox:
        view = (view or View()) | View(writable=access.sandbox_write)
    if view and access.allow_host:
        from agenthost.sandbox.network.hosts import allowed_host

        hosts = tuple(dict.fromkeys([*(hosts or ()), *map(allowed_host, access.allow_host)]))
    shown = tuple(dict.fromkeys([*planned.shown, *filter(Path.exists, access.show)]))
    passed = tuple(dict.fromkeys([*planned.pass_env, *access.pass_env]))
    return replace(planned, view=view, hosts=hosts, shown=shown, pass_env=passed)


def planned_for(set_up: SetUp, planned: Site) -> Site:
    """Return the site for a set-up line. It gets no secret but those that it was first given."""
    passed = named_in(planned.env, set_up.pass_env)
    env = {name: value for name, value in planned.env.items() if not is_secret_name(name)}
    # A later run may start from an earlier one's `.venv`, which `uv venv` would not replace.
    env = {"UV_VENV_CLEAR": "1"} | env | passed
    return with_access(set_up, replace(planned, env=env, shown=(), pass_env=()))


def with_own_environment(
    set_up: SetUp, env: Mapping[str, str], users: Mapping[str, str], moved: Relocation, cwd: Path
) -> dict[str, str]:
    """Return `env` for a plain copy that has a set-up, with the search paths leading into the copy.

    The copy gets a new virtual environment in place of the user's active one, or for pip in any
    case. Otherwise `pip install -e .` would point the user's Python at a copy that is soon removed.
    """
    active, fresh = Path(users.get("VIRTUAL_ENV", "")), None
    beside = moved.copy.with_name(f"{moved.copy.name}.venv")
    python = shutil.which("python3", path=env.get("PATH"))
    if active.is_absolute() and (active / "bin/python").exists() and is_python_project(cwd):
        fresh = beside if moved.of(active) == active else moved.of(active)
        _create_environment(active / "bin/python", fresh, pip=(active / "bin/pip").exists())
    elif python and _BARE_PIP.search(set_up.line):
        _create_environment(Path(python), beside, pip=True)
        users = {**users, "PATH": f"{beside / 'bin'}{os.pathsep}{users.get('PATH', os.defpath)}"}

    def in_copy(entry: str) -> str:
        if fresh and Path(entry).is_relative_to(active):
            return str(fresh / Path(entry).relative_to(active))
        return str(moved.of(Path(entry))) if Path(entry).is_absolute() else entry

    paths = {name: users[name].split(os.pathsep) for name in users.keys() & SEARCH_PATHS}
    return {**env, **{name: os.pathsep.join(map(in_copy, paths[name])) for name in paths}}


def _create_environment(python: Path, folder: Path, *, pip: bool) -> None:
    if folder.exists():
        return
    command = [str(python), "-I", "-m", "venv", *["--without-pip"] * (not pip), str(folder)]
    made = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if made.returncode:
        raise PatchError(f"cannot make a virtual environment with {python}: {made.stderr.strip()}")
