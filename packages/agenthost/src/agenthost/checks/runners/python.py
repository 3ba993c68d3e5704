"""Gets our hooks into each Python that a check starts, by a sitecustomize on its PYTHONPATH.

Projects often set that variable themselves, which would remove the hooks. So they are put back: in
the check's own line by `lines.py`, under a Python program such as tox by `in_python/children.py`,
and under a makefile or a script by the shims that are written here.
"""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from agenthost.checks.runners.probe import Probe
from agenthost.checks.runners.report_files import contents_of

_SOURCE = Path(__file__).with_name("in_python")
_PROGRAMS = (
    *("python", "python3", *(f"python3.{minor}" for minor in range(8, 20))),
    *("pytest", "py.test", "coverage", "tox", "nox", "uv", "poetry", "pdm", "pipenv", "hatch"),
)
_RECIPES = (
    *("[Mm]akefile", "GNUmakefile", "*.mk", "[Jj]ustfile", "Taskfile.y*ml", "package.json"),
    *("*.sh", "scripts/*"),
)
# The shim takes its folder off the PATH, not only for its own search. The program that it finds
# may be a shim too, such as pyenv's, and the two would call each other for ever.
_SHIM = """#!/bin/sh
_hooks={hooks} _shims={shims}
case "$PYTHONPATH:" in "$_hooks":*) ;; *) export PYTHONPATH="$_hooks${{PYTHONPATH:+:$PYTHONPATH}}";; esac
PATH=":$PATH:"
while :; do
    case "$PATH" in *:"$_shims":*) PATH="${{PATH%%:"$_shims":*}}:${{PATH#*:"$_shims":}}";; *) break;; esac
done
PATH="${{PATH#:}}"
PATH="${{PATH%:}}"
exec "${{0##*/}}" "$@"
"""  # noqa: E501


def hooks_in(scratch: Path) -> Path:
    return scratch / "python" / "hooks"


def at_work_in(scratch: Path) -> Path:
    """The folder that holds a file for each runner while it runs."""
    return scratch / "python" / "running"


def listen(probe: Probe) -> Mapping[str, str]:
    """Copy the hooks to the scratch folder, since a sandbox may hide where we are installed."""
    hooks = hooks_in(probe.scratch)
    if hooks.exists():
        return {}
    (hooks / "_contenox").mkdir(parents=True)
    at_work_in(probe.scratch).mkdir()
    for file in _SOURCE.glob("*.py"):
        folder = hooks if file.stem == "sitecustomize" else hooks / "_contenox"
        (folder / file.name).write_bytes(file.read_bytes())
    path = os.pathsep.join(filter(None, [str(hooks), probe.env.get("PYTHONPATH")]))
    # A shim changes what `which python` says, so there are none without a need.
    shims = _add_shims(probe) if _recipe_sets_path(probe) else {}
    return {"PYTHONPATH": path, "CONTENOX_PYTHON_ANCESTORS": "check", **shims}


def redirect_imports(probe: Probe, original: Path) -> Mapping[str, str]:
    """After `listen`, make Python import from the tree whatever it would import from `original`."""
    (hooks_in(probe.scratch) / "moved").write_bytes(bytes(original) + b"\0" + bytes(probe.root))
    return _add_shims(probe)


def _recipe_sets_path(probe: Probe) -> bool:
    if not probe.cwd.is_relative_to(probe.root):
        return False
    cwd = probe.files / probe.cwd.relative_to(probe.root)
    named = [cwd / word for word in re.findall(r"(?<![\w./-])[\w.][\w./-]*", probe.line)]
    folders = [path for path in (cwd, *named) if os.path.isdir(path)]  # noqa: PTH112
    recipes = [path for folder in folders for glob in _RECIPES for path in folder.glob(glob)]
    contents = filter(None, contents_of({*named, *recipes}))
    return "PYTHONPATH" in probe.line or any(b"PYTHONPATH" in content for content in contents)


def _add_shims(probe: Probe) -> Mapping[str, str]:
    hooks = hooks_in(probe.scratch)
    if (shims := hooks.with_name("shims")).exists() or not (path := probe.env.get("PATH")):
        return {}
    shims.mkdir()
    script = _SHIM.format(hooks=shlex.quote(str(hooks)), shims=shlex.quote(str(shims)))
    for name in _PROGRAMS:
        if shutil.which(name, path=path):
            (shims / name).write_bytes(os.fsencode(script))
            (shims / name).chmod(0o755)
    return {"PATH": f"{shims}{os.pathsep}{path}"}
