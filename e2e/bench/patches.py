"""What watching a folder and copying it cost, beside git's own commands, as a table."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from agenthost.patches.cache import SnapshotCache
from agenthost.workplaces.opening import create_workplace
from agenthost.workplaces.terms import Terms
from agentregistry.toolkit import remove_tree
from contenox_e2e.repositories import git, make_repository

ROUNDS = 9
FILES_IN_A_FOLDER = 20


def make_project(folder: Path, tracked: int) -> Path:
    """Each tracked file has 1 KB, and there are four ignored files for it."""
    files = {".gitignore": "node_modules/\n"}
    for n in range(tracked):
        files[f"src/d{n // FILES_IN_A_FOLDER}/f{n}.py"] = f"# {n}\n" + "x = 1\n" * 170
    files |= {f"node_modules/p{n // FILES_IN_A_FOLDER}/f{n}.js": "x" for n in range(4 * tracked)}
    make_repository(folder, files)
    git(folder, "repack", "-adq")
    time.sleep(1)  # git reads a file again for as long as it is of the same second as the index.
    git(folder, "status")
    return folder


def job(project: Path, state: Path, *, copy: bool, first: bool = False) -> float:
    """All that a job does with the folder, when its agent changes one file. Gives the seconds."""
    cache = SnapshotCache(state, f"{project.name}-{first}")
    if first:
        cache.drop()
    began = time.perf_counter()
    terms = Terms("copy" if copy else "folder", project).begun_in(project)
    workplace = create_workplace(state / "job", terms, cache, ())
    with (workplace.files / "src/d0/f0.py").open("a") as file:
        file.write("x = 2\n")
    found = workplace.baseline.compare()
    assert len(found.files) == 1
    found.write_patch(state / "patch")
    remove_tree(workplace.baseline.folder)
    return time.perf_counter() - began


def commands(project: Path, *lines: str) -> float:
    began = time.perf_counter()
    for line in lines:
        subprocess.run(["git", *line.split()], cwd=project, check=True, capture_output=True)
    return time.perf_counter() - began


def medians(project: Path, state: Path) -> dict[str, float]:
    worktree = ("worktree add --detach ../tree", "worktree remove ../tree")
    contenders: dict[str, Callable[[], float]] = {
        "`git status`": partial(commands, project, "status"),
        "in place": partial(job, project, state, copy=False),
        "in place, a folder's first job": partial(job, project, state, copy=False, first=True),
        "`git worktree add` and `remove`": partial(commands, project, *worktree),
        "a copy, its patch and its removal": partial(job, project, state, copy=True),
    }
    # Each round takes every contender in turn, so that a busy moment hits them all.
    rounds = [[measure() for measure in contenders.values()] for _ in range(ROUNDS)]
    return dict(zip(contenders, map(statistics.median, zip(*rounds, strict=True)), strict=True))


if __name__ == "__main__":
    sizes = (1000, 10_000)
    with tempfile.TemporaryDirectory() as scratch:
        projects = [make_project(Path(scratch, f"p{size}"), size) for size in sizes]
        columns = [medians(project, Path(scratch, "state")) for project in projects]
    print(f"| Wall ms | {' | '.join(f'{size:,} files' for size in sizes)} |\n|---|---:|---:|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(f'{column[name] * 1000:,.0f}' for column in columns)} |")
