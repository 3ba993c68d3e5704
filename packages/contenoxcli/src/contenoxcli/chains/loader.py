"""Finds a chain by path or by name, reads it and checks it."""

import os
from pathlib import Path

import agentregistry
from contenoxcli.chains.checker import check
from contenoxcli.chains.documents import read_document
from contenoxcli.chains.errors import ChainError
from contenoxcli.chains.spec import MODEL_VARIABLE, Chain

DEFAULT = "default"
_SUFFIXES = (".json", ".yaml", ".yml")


def load_chain(path_or_name: str) -> Chain:
    """Raises ChainError, whose text names the file, task and field of every mistake."""
    path = find_chain(path_or_name)
    try:
        document = read_document(path)
    except OSError as error:
        raise ChainError(f"{path}: cannot read the chain: {error.strerror}") from error
    except ValueError as error:
        raise ChainError(f"{path}: {error}") from error
    return check(document, str(path))


def find_chain(path_or_name: str) -> Path:
    """A bare name is never looked up in the working folder, where anyone may have put a file."""
    if path_or_name == DEFAULT:
        name = "assistant" if os.environ.get(MODEL_VARIABLE) else "no_model"
        return Path(__file__).with_name("builtin") / f"{name}.json"
    path = Path(path_or_name)
    if path.suffix or path.name != path_or_name:
        return path
    folder = agentregistry.state_folder() / "chains"
    for suffix in _SUFFIXES:
        if os.path.isfile(named := folder / f"{path_or_name}{suffix}"):  # noqa: PTH113
            return named
    raise ChainError(
        f"no chain is called {path_or_name!r}; save one as {folder / path_or_name}.yaml, "
        f"or give a path such as ./{path_or_name}"
    )
