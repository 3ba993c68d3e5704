"""Finds a chain by path or by name, reads it and checks it."""

import os
from pathlib import Path
from typing import Any

import agentregistry
from contenoxcli.chains.checker import check
from contenoxcli.chains.documents import parse_json
from contenoxcli.chains.errors import ChainError
from contenoxcli.chains.spec import MODEL_VARIABLE, Chain

MAX_FILE_BYTES = 256 * 1024
DEFAULT = "default"
_SUFFIXES = (".json", ".yaml", ".yml")


def load_chain(path_or_name: str) -> Chain:
    """Raises ChainError, whose text names the file, task and field of every mistake."""
    path = find_chain(path_or_name)
    try:
        document = _read_document(path)
    except OSError as error:
        raise ChainError(f"{path}: cannot read the chain: {error.strerror}") from error
    except ValueError as error:
        raise ChainError(f"{path}: {error}") from error
    return check(document, str(path))


def find_chain(path_or_name: str) -> Path:
    """The file for a path or a name.

    A bare name is looked up only in the state folder. The working folder is not searched, since a
    cloned repository could put a chain there that runs commands.
    """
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


def _read_document(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"larger than {MAX_FILE_BYTES // 1024} KiB; split it into several chains")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line}: not UTF-8; save the file as UTF-8") from error
    if path.suffix.lower() == ".json":
        return parse_json(text)
    from contenoxcli.chains.yaml_documents import parse_yaml

    return parse_yaml(text)
