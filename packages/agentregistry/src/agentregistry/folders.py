"""Where state is kept, and what a path that a user gave means."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from agentregistry.errors import InvalidError, StorageError


def absolute(path: str) -> str:
    """Symlinks are kept: a virtual environment's Python is one, and its place matters."""
    try:
        return str(Path(path).expanduser().absolute())
    except RuntimeError:
        raise InvalidError(f"{path}: there is no such home folder. Give the full path.") from None
    except FileNotFoundError:
        raise InvalidError(f"{path}: the current folder is gone. Give the full path.") from None


def state_folder() -> Path:
    """The folder of all stored state: `CONTENOX_HOME`, or the platform's place for user data."""
    if chosen := os.environ.get("CONTENOX_HOME"):
        return Path(absolute(chosen))
    from platformdirs import user_data_path

    # With no home, some versions raise, and some give a path that starts with a literal `~`.
    with suppress(RuntimeError):
        if (folder := user_data_path("contenox", appauthor=False)).is_absolute():
            return folder
    raise StorageError("there is no home folder to keep state in. Set HOME, or CONTENOX_HOME.")


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Make a private folder, and report a failure to write there as a `StorageError`."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise StorageError(
            f"cannot write to {error.filename or folder}: {error.strerror or error}. "
            "Make it writable, or set CONTENOX_HOME to another folder."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write. A reader finds the old file or the new one, and never half of one."""
    with writing_in(path.parent), TemporaryDirectory(prefix=".partial-", dir=path.parent) as aside:
        yield (draft := Path(aside, path.name))
        draft.chmod(0o600)
        draft.replace(path)


def write_json(path: Path, value: object) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, default=os.fspath))


def remove_tree(folder: Path) -> None:
    """Remove a folder if it is there, even with read-only ones in it, such as Go leaves."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in (".", *names)):
                with suppress(OSError):
                    if not inner.is_symlink():
                        inner.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
