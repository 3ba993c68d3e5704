"""Real git repositories for jobs to work in."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

_AS_SOMEONE = ("-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false")
_NOTHING_IN_THE_BACKGROUND = ("-c", "gc.auto=0", "-c", "maintenance.auto=false")


def git(folder: Path, *args: str) -> str:
    command = ["git", *_AS_SOMEONE, *_NOTHING_IN_THE_BACKGROUND, *args]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def make_repository(folder: Path, files: Mapping[str, str]) -> Path:
    """A repository with one commit, which has those of the files that it does not ignore."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=start")
    return folder


def contents(folder: Path, *, with_git: bool = True) -> dict[str, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    found = {str(path.relative_to(folder)): path.read_bytes() for path in files}
    return {name: data for name, data in found.items() if with_git or not name.startswith(".git/")}
