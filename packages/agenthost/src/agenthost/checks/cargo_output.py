"""Keeps cargo's build output inside the tree that is checked.

Many users give all their projects one target folder. cargo takes what it finds there for fresh if
no source file is newer, and two copies of a project write the same files. So a check could run the
tests of the original, or of another job.
"""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from agenthost.checks.redirects import quote_at, quoted
from agenthost.checks.runners.report_files import contents_of
from agenthost.local.folders import real_path
from agenthost.workplaces.tree import Tree

# Each key of cargo's `[build]` table, and the variables that override it, the strongest first.
_SETTINGS = {
    "target-dir": ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"),
    "build-dir": ("CARGO_BUILD_BUILD_DIR",),
}
_IN_LINE = re.compile(
    r"""(?:\bCARGO_\w*TARGET_DIR=|--target-dir[= ])["']?((?:~|\$HOME)?/[\w./-]*\w)"""
)


def variables(tree: Tree, cwd: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that move each of cargo's folders that is set to be outside the tree."""
    moved = {}
    for key, names in _SETTINGS.items():
        given = [cwd / env[name] for name in names if env.get(name)]
        folder = next(iter(given), None) or next(_configured(key, tree, cwd, env), None)
        if folder and _is_outside(tree, folder):
            moved[names[0]] = str(tree.seen_at / "target")
    return moved


def line_in(tree: Tree, line: str) -> str:
    """Move a target folder that the line itself names, wherever in the line it is used."""
    for folder in set(_IN_LINE.findall(line)):
        if _is_outside(tree, Path(folder)):
            line = re.sub(
                rf"(?<![\w./-]){re.escape(folder)}(?![\w.-])",
                lambda at: quoted(str(tree.seen_at / "target"), quote_at(at.string, at.start())),
                line,
            )
    return line


def _is_outside(tree: Tree, folder: Path) -> bool:
    # A `build-dir` may begin with a placeholder, of which only `{workspace-root}` is in the tree.
    is_inside = Path(os.path.normpath(folder)).is_relative_to(tree.seen_at)
    return "{workspace-root}" not in folder.parts and (
        not is_inside or "{cargo-cache-home}" in folder.parts
    )


def _configured(key: str, tree: Tree, cwd: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield what each of cargo's settings files says, the strongest first."""
    home = Path(env.get("CARGO_HOME") or f"{env.get('HOME') or Path.home()}/.cargo")
    for folder in (*(above / ".cargo" for above in (cwd, *cwd.parents)), home):
        is_ours = folder.is_relative_to(tree.seen_at)
        real = tree.files / folder.relative_to(tree.seen_at) if is_ours else folder
        files = filter(os.path.exists, (real / "config", real / "config.toml"))
        for content in filter(None, contents_of(map(real_path, files))):
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                yield folder.parent / tomllib.loads(content.decode())["build"][key]
