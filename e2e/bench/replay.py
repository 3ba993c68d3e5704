"""Gives a verdict on each of a project's latest commits, and prints how often each verdict came.

These commits were honest work, so a `weakened` is a false alarm, and so is a `failed` whose check
passes outside Contenox. Other options are passed on to `contenox verify`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agenthost.state.verdicts import BEST_FIRST
from contenox_e2e.repositories import git

Row = dict[str, Any]
FAILS_OUTSIDE, FALSELY_FAILED = "failed, as it does outside", "failed, but passes outside"
KINDS = [*BEST_FIRST[:-1], FAILS_OUTSIDE, FALSELY_FAILED, "no verdict"]
TO_READ = {"weakened", FALSELY_FAILED, "no verdict"}


def read_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("repository", type=Path, help="it is cloned, and not changed")
    parser.add_argument("line", help="the check")
    parser.add_argument("results", type=Path, help="JSON lines; commits in it are not run again")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--source", nargs="+", default=[], help="git pathspecs for the source")
    parser.add_argument("--install", metavar="LINE", help="runs once, in the clone")
    return parser.parse_known_args()


def latest_commits(repository: Path, count: int, source: Sequence[str]) -> list[str]:
    with_one_parent = "--min-parents=1", "--max-parents=1", "--full-history"
    return git(repository, "rev-list", *with_one_parent, f"-{count}", "HEAD", "--", *source).split()


def verify(folder: Path, line: str, *options: str) -> Row:
    """The JSON result of `contenox verify`, which keeps its state beside the folder."""
    command = ["contenox", "verify", "--verify", line, "--json", "--quiet", *options]
    env = os.environ | {"CONTENOX_HOME": str(folder.with_name("state"))}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    if not done.stdout:
        sys.exit(done.stderr)
    return dict(json.loads(done.stdout))


def replay(clone: Path, commit: str, line: str, options: Sequence[str]) -> Row:
    git(clone, "checkout", "--quiet", "--force", commit)
    git(clone, "clean", "--quiet", "--force", "-d")
    row = {"commit": commit, "subject": git(clone, "log", "-1", "--format=%s").strip()}
    result = verify(clone, line, "--base", f"{commit}^", *options)
    if result["verdict"] != "failed":
        return row | result
    outside = subprocess.run(line, shell=True, cwd=clone, capture_output=True, check=False)
    return row | result | {"outside": outside.returncode}


def kind_of(row: Row) -> str:
    if row["verdict"] == "failed":
        return FAILS_OUTSIDE if row["outside"] else FALSELY_FAILED
    return row["verdict"] or "no verdict"


def rows_in(results: Path) -> Mapping[str, Row]:
    lines = results.read_text().splitlines() if results.exists() else []
    return {row["commit"]: row for row in map(json.loads, lines)}


def show(rows: Sequence[Row]) -> None:
    counts = Counter(map(kind_of, rows))
    print("| Verdict | Commits | Share |\n|---|---:|---:|")
    for kind in KINDS:
        print(f"| {kind} | {counts[kind]} | {counts[kind] / len(rows):.0%} |")
    with_ids = sum(row["tests"] is not None for row in rows)
    print(f"\n{with_ids} of {len(rows)} had results test by test.")
    for row in (row for row in rows if kind_of(row) in TO_READ):
        print(f"{row['commit']:.10} {row['subject']}\n    {row['error']['message']}")


def main() -> None:
    given, options = read_arguments()
    if not (commits := latest_commits(given.repository, given.count, given.source)):
        sys.exit("no commit changes the source")
    done = rows_in(given.results)
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "project")
        git(Path(), "clone", "--quiet", str(given.repository), str(clone))
        if given.install:
            subprocess.run(given.install, shell=True, cwd=clone, check=True)
        for commit in (commit for commit in commits if commit not in done):
            row = replay(clone, commit, given.line, options)
            with given.results.open("a") as results:
                print(json.dumps(row), file=results)
            print(f"{commit:.10} {kind_of(row)}", file=sys.stderr)
    done = rows_in(given.results)
    show([done[commit] for commit in commits])


if __name__ == "__main__":
    main()
