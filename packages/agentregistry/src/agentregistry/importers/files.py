"""JSON as people save it: with comments, trailing commas, a BOM or CRLF."""

import json
from collections.abc import Callable, Container, Iterable
from pathlib import Path
from typing import Any

from agentregistry.config import AgentConfig
from agentregistry.errors import InvalidError
from agentregistry.masking import MASK
from agentregistry.values import first_word

MAX_CHARACTERS = 256 << 10


def read_object(path: Path, *, unrepeatable: Container[str] | None = None) -> dict[str, Any]:
    """No key may stand twice in one object; or, given `unrepeatable`, none of those."""

    def as_dict(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        members = {}
        for key, member in pairs:
            if key in members and (unrepeatable is None or key in unrepeatable):
                raise ValueError(f"`{first_word(key)}` stands twice in one object")
            members[key] = member
        return members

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
        value = _loads(text, as_dict)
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


def _loads(text: str, as_dict: Callable[[Any], Any]) -> Any:
    """Most settings files are plain JSON, which `json` reads a thousand times faster."""
    try:
        return json.loads(text, object_pairs_hook=as_dict)
    except json.JSONDecodeError:
        import json5

        return json5.loads(text, object_pairs_hook=as_dict)


def read_config(path: Path, *, unmasking: AgentConfig | None = None) -> AgentConfig:
    """Read an agent's config. A value copied from `unmasking.masked()` stands for the real one."""
    value = read_object(path)
    if unmasking:
        value = _unmask(value, unmasking.masked(), unmasking.model_dump(mode="json"), f"{path}: ")
    return AgentConfig.parse(value, str(path))


def _unmask(value: Any, shown: Any, real: Any, place: str) -> Any:
    if value in (shown, real):
        return real
    if isinstance(value, dict):
        shown, real = (each if isinstance(each, dict) else {} for each in (shown, real))
        return {
            key: _unmask(item, shown.get(key), real.get(key), f"{place}{first_word(key)}.")
            for key, item in value.items()
        }
    if isinstance(value, list) and isinstance(shown, list):
        words = []
        for index, word in enumerate(value):
            meant = _meanings(word, value[index - 1 : index], shown, real)
            words.append(meant.pop() if len(meant) == 1 else _no_mask(word, f"{place}{index}."))
        return words
    return _no_mask(value, place)


def _meanings(word: Any, before: list[Any], shown: list[str], real: list[str]) -> set[str]:
    """The stored words that `word` may stand for. A bare mask is known by the option before it."""
    return {
        stored
        for index, (masked, stored) in enumerate(zip(shown, real, strict=True))
        if word == stored
        or (word == masked and (word != MASK or before == shown[index - 1 : index]))
    }


def _no_mask(value: Any, place: str) -> Any:
    if isinstance(value, str) and MASK in value:
        raise InvalidError(
            f"{place[:-1]}: {MASK} here matches no single stored value. Write the real one."
        )
    return value
