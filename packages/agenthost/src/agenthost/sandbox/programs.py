"""Finds the files that programs need in order to run, so that a sealed site can show only those.

A program is seldom one file. It may be a symlink into an installation elsewhere, a script whose
interpreter is in a virtual environment, or part of an environment with editable installs.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from agenthost.local.folders import real_path
from agenthost.patches.repository import Repository

SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar")
MAX_PROGRAMS_IN_A_FOLDER = 2000
_MOST_HOPS = 40
_SYSTEM_FOLDERS = re.compile(r"(/usr)?/s?bin/?|/mnt/[a-z]/.*")  # The latter is Windows, in WSL.
_SIGNS_OF_AN_INSTALLATION = ("pyvenv.cfg", "conda-meta", "lib", "libexec", "versions")
_PATH_IN_PTH = re.compile(r"(?m)^(/.*?)\r?$|': '(/[^']+)'")


class Programs:
    """Collects in `found` the paths to show.

    `too_wide` are folders such as the home folder, which is no installation even if it has a `bin`
    and a `lib`. They are never shown whole, and neither are the folders above them.
    """

    def __init__(self, too_wide: Collection[Path]) -> None:
        self.found: set[Path] = set()
        real = [real_path(folder) for folder in too_wide]
        self._too_wide = {each for folder in real for each in (folder, *folder.parents)}

    def add_search_path(self, search_path: str) -> None:
        for entry in filter(os.path.isabs, dict.fromkeys(search_path.split(os.pathsep))):
            if not _SYSTEM_FOLDERS.fullmatch(entry):
                self.add(Path(entry))
                self._add_installation_of(real_path(entry) / "program")
                self._add_links_and_scripts(Path(entry))

    def add_program(self, program: Path) -> None:
        """Add a program, with the installation that it belongs to and its interpreter."""
        if program not in self.found and self.add(program):
            for hop in hops(program):
                self._add_installation_of(real_path(hop.parent) / hop.name)
            self._add_interpreter_of(program)

    def add_script(self, script: Path) -> None:
        """Add a script with what it may import: its repository, or else the modules beside it."""
        self.add_program(script)
        folder = real_path(script).parent
        if not ((repository := Repository.around(folder)) and self.add(repository.root)):
            for entry in map(Path, _entries(folder)):
                is_module = entry.suffix in SCRIPTS or os.path.lexists(entry / "__init__.py")
                if is_module or entry.name in ("node_modules", "package.json"):
                    self.add(entry)

    def add_environments(self, ignored: Iterable[Path]) -> None:
        """Add what a project's ignored folders link to: interpreters, and linked packages."""
        for folder in ignored:
            if folder.is_symlink():
                self.add(folder)
            if folder.name == "node_modules":
                scopes = [folder, *folder.glob("@*")]
                for entry in (e for scope in scopes for e in _entries(scope) if e.is_symlink()):
                    if not os.readlink(entry).startswith((".pnpm/", "../.pnpm/")):  # noqa: PTH115
                        self.add(Path(entry))
            inner = _entries(folder) if folder.name in (".tox", ".nox") else ()
            for each in (folder, *map(Path, inner)):
                if os.path.lexists(each / "bin/python"):
                    self._add_python_environment(each)

    def add(self, path: Path) -> bool:
        """Add a path as it is, with the symlinks on the way. Return whether it can be shown."""
        if not os.path.exists(path) or real_path(path) in self._too_wide:  # noqa: PTH110
            return False
        self.found.update(hops(path))
        return True

    def _add_installation_of(self, program: Path) -> None:
        folder, prefix = program.parent, program.parent.parent
        if "node_modules" in program.parts:  # A package finds its dependencies in those above it.
            self.add(Path(*program.parts[: program.parts.index("node_modules") + 1]))
        elif folder.name in ("bin", "sbin", "shims") and prefix not in self.found:
            # A repository with a `bin` and a `lib` is another of the user's projects.
            signs = (prefix / name for name in _SIGNS_OF_AN_INSTALLATION)
            is_project = os.path.lexists(prefix / ".git")
            if any(map(os.path.exists, signs)) and not is_project and self.add(prefix):
                self._add_python_environment(prefix)

    def _add_links_and_scripts(self, folder: Path) -> None:
        is_installed = real_path(folder).parent in self.found
        for entry in _entries(folder):
            if not is_installed or (entry.is_symlink() and "/" in os.readlink(entry)):  # noqa: PTH115
                self._add_interpreter_of(Path(entry))
                if entry.is_symlink():
                    self.add_program(Path(entry))

    def _add_interpreter_of(self, script: Path) -> None:
        with suppress(OSError):
            if script.is_file():
                with script.open("rb") as file:
                    first = re.match(rb"#! ?(/\S+)", file.read(256))
                if first and not _SYSTEM_FOLDERS.fullmatch(os.path.dirname(os.fsdecode(first[1]))):  # noqa: PTH120
                    self.add_program(Path(os.fsdecode(first[1])))

    def _add_python_environment(self, folder: Path) -> None:
        self.add_program(folder / "bin/python")
        for packages in folder.glob("lib/*/site-packages"):
            for file in (*packages.glob("*.pth"), *packages.glob("__editable__*finder.py")):
                with suppress(OSError):
                    for in_pth, in_finder in _PATH_IN_PTH.findall(os.fsdecode(file.read_bytes())):
                        self.add(Path(in_pth or in_finder))


def hops(path: Path) -> Iterator[Path]:
    """Yield a path and, while that is a symlink, its target."""
    for _ in range(_MOST_HOPS):
        yield path
        if not os.path.islink(path):  # noqa: PTH114
            return
        path = Path(os.path.normpath(real_path(path.parent) / path.readlink()))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(islice(entries, MAX_PROGRAMS_IN_A_FOLDER))
    return []
