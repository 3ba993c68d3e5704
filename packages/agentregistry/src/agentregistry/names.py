"""What may be a name, and what to say about one that is not known."""

import re
from collections.abc import Iterable

from agentregistry.errors import InvalidError, NotFoundError

MAX_NAME_LENGTH = 100
_NAME = re.compile(r"\w[\w.@:+/-]*")


def is_name(text: str) -> bool:
    return len(text) <= MAX_NAME_LENGTH and _NAME.fullmatch(text) is not None


def check_name(text: str) -> str:
    if not is_name(text):
        raise InvalidError(
            f"{text[:MAX_NAME_LENGTH]!r} cannot be a name. Use at most {MAX_NAME_LENGTH} letters, "
            "digits and marks from _.@:+/-, and start with a letter or digit."
        )
    return text


def not_found(noun: str, name: str, known: Iterable[str], hint: str) -> NotFoundError:
    from difflib import get_close_matches

    name, names = name[:MAX_NAME_LENGTH], list(known)
    longer = [other for other in names if name and name.casefold() in other.casefold()]
    similar = list(dict.fromkeys(longer + get_close_matches(name, names)))[:3]
    guess = f" Did you mean {' or '.join(map(repr, similar))}?" if similar else ""
    return NotFoundError(f"there is no {noun} named {name!r}.{guess}", hint=(hint,))
