"""JSON as people save it: with comments, trailing commas, a BOM or CRLF."""

import json
from pathlib import Path
from typing import Any

import json5

from agentregistry.config import AgentConfig
from agentregistry.errors import InvalidError

MAX_CHARACTERS = 256 << 10


def read_object(path: Path, *, repeated_keys: bool) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise InvalidError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise InvalidError(f"{path}: byte {error.start} is not UTF-8. Save it as UTF-8.") from None
    if len(text) > MAX_CHARACTERS:
        raise InvalidError(f"{path} is longer than the limit of {MAX_CHARACTERS} characters.")
    if not text.strip():
        raise InvalidError(f"{path} is empty. It should hold a JSON object.")
    try:
        value = json5.loads(text, allow_duplicate_keys=repeated_keys)
        # json5 leaves the two halves of an escaped emoji apart; json joins them.
        value = json.loads(json.dumps(value))
    except ValueError as error:
        cause = str(error).replace("<string>:", "line ", 1)
        raise InvalidError(f"{path}: {cause}. Correct it and try again.") from None
    except RecursionError:
        raise InvalidError(f"{path} is nested too deeply to be settings.") from None
    if not isinstance(value, dict):
        raise InvalidError(f"{path} should hold a JSON object, in braces.")
    return value


def read_config(path: Path, *, unmasking: AgentConfig | None = None) -> AgentConfig:
    """Read an agent's config. A value copied from `unmasking.masked()` stands for the real one."""
    value = read_object(path, repeated_keys=False)
    if unmasking:
        value = _unmask(value, unmasking.masked(), unmasking.model_dump(mode="json"))
    return AgentConfig.parse(value, str(path))


def _unmask(value: Any, shown: Any, real: Any) -> Any:
    if value == shown:
        return real
    if isinstance(value, dict) and isinstance(shown, dict):
        return {key: _unmask(item, shown.get(key), real.get(key)) for key, item in value.items()}
    if isinstance(value, list) and isinstance(shown, list):
        return [real[shown.index(item)] if item in shown else item for item in value]
    return value
