"""Lets pip install from its own cache when it cannot reach an index.

Other package managers have an offline mode. pip keeps each wheel that it downloads, but finds it
again only by asking the index. Yet `pip install .` and tox fetch a build backend on every run. So
we give the cached wheels their file names back, as symlinks in a folder for `--find-links`.
"""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from agenthost.sandbox.view import OUR_MOUNTS

PLACE = OUR_MOUNTS / "wheels"
MAX_CACHED_FILES = 20_000
_PROJECT_FILES = ("pyproject.toml", "setup.py", "tox.ini", "requirements*.txt")
_WHEEL_FILE = re.compile(r"([\w.]+-[\w.!+]+)\.dist-info/WHEEL")
_TAG = re.compile(r"(?m)^Tag: (\w+)-(\w+)-([\w.]+)\r?$")
_LONGEST_WHEEL_FILE = 10_000


def is_python_project(folder: Path) -> bool:
    return any(next(folder.glob(name), None) for name in _PROJECT_FILES)


def link_wheels(folder: Path, cache: Path, layers: Sequence[Path]) -> None:
    """Link in `folder` to each wheel in pip's `cache`, and in the `layers` that lie over it."""
    folder.mkdir(parents=True, exist_ok=True)
    for source in (cache, *layers):
        for file in islice(_cached_files(source), MAX_CACHED_FILES):
            with suppress(OSError, zipfile.BadZipFile, ValueError, NotImplementedError):
                if name := _name_of(file):
                    (folder / name).symlink_to(cache / file.relative_to(source))


def _cached_files(cache: Path) -> Iterator[Path]:
    # Before version 23.3, pip wrapped the body in its headers. A zip file may have bytes around it.
    for pattern in ("http-v2/?/?/?/?/?/*.body", "http/?/?/?/?/?/*"):
        yield from (
            file for file in cache.glob(pattern) if file.is_file() and not file.is_symlink()
        )


def _name_of(file: Path) -> str | None:
    with zipfile.ZipFile(file) as archive:
        found = next(filter(None, map(_WHEEL_FILE.fullmatch, archive.namelist())), None)
        if found is None:
            return None
        with archive.open(found[0]) as member:
            tags = _TAG.findall(member.read(_LONGEST_WHEEL_FILE).decode())
    parts = (".".join(sorted(set(column))) for column in zip(*tags, strict=True))
    return f"{found[1]}-{'-'.join(parts)}.whl" if tags else None
