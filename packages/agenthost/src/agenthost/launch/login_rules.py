"""Decides what of a login file may leave a sandbox. No I/O.

There are three versions of the file: as the sandbox `found` it, as it is `inside` now, and the
`real` one now. None stands for a file that is missing.
"""

import json
import re
from collections.abc import Iterator

from agenthost.sandbox.site import PLACEHOLDER

_TOKEN = r"(access|refresh|id)_?token|access|refresh"
_CREDENTIAL_FIELD = re.compile(rf"(?i){_TOKEN}|key|.*api_?key")
_RENEWED_FIELD = re.compile(rf"(?i){_TOKEN}|expires(_?at)?")
_MISSING = object()

_Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value in a JSON document."""


def to_save(
    name: str, found: bytes | None, inside: bytes, real: bytes | None, *, only_tokens: bool = False
) -> bytes | None:
    """Return the new content for the real file called `name`, or None to leave it alone."""
    # An agent may store the key that it was given, which is worthless outside.
    if inside in (found, real) or PLACEHOLDER.encode() in inside:
        return None
    old, new, current = map(_parse, (found, inside, real))
    if not (isinstance(old, dict) or only_tokens or (not found and name.endswith(".json"))):
        # Some agents encrypt their login. Then all we can see is whether the file is empty.
        return inside if real == found and inside.strip() else None
    if only_tokens:
        new = with_tokens_of(new, old)
    # Nothing is saved if the user has logged out meanwhile, or is half way through a write.
    if not credentials_in(new) or (real != found and not isinstance(current, dict)):
        return None
    merged = _merge(old, new, current)
    if merged == current:
        return None
    return inside if merged == new and not only_tokens else json.dumps(merged, indent=2).encode()


def _merge(found: object, inside: object, real: object) -> object:
    """Take each login from `inside` that has kept its tokens, and that is unchanged in `real`.

    One file can hold several logins, for different providers or MCP servers. If the user renews one
    while the job renews another, both new tokens are needed.
    """
    if isinstance(found, dict) and isinstance(inside, dict) and isinstance(real, dict):
        is_one_login = any(len(place) == 1 for place in credentials_in(found))
        if not is_one_login:
            merged = {
                key: _merge(*(each.get(key, _MISSING) for each in (found, inside, real)))
                for key in real | inside
            }
            return {key: value for key, value in merged.items() if value is not _MISSING}
    has_its_tokens = credentials_in(found).keys() <= credentials_in(inside).keys()
    return inside if real == found and has_its_tokens else real


def with_tokens_of(new: object, old: object, name: str = "") -> object:
    """Return the JSON value `old` with its token fields taken from `new`, and nothing added.

    Such a file can also name a command, which the agent would later run outside the sandbox.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: with_tokens_of(new.get(key), old[key], key) for key in old}
    is_token = _RENEWED_FIELD.fullmatch(name) and isinstance(new, str | int | float)
    return new if is_token else old


def tokens_of(content: bytes | None) -> object:
    """Return a value that differs after a renewal, and is false for a file without a login."""
    value = _parse(content)
    if isinstance(value, dict):
        return credentials_in(value)
    # What begins as JSON but does not parse is still being written. Anything else is encrypted.
    text = (content or b"").strip()
    return None if text.startswith(b"{") else text


def credentials_in(value: object) -> dict[_Place, str]:
    """Return the tokens and keys in a JSON value, except for blank ones."""
    return dict(_credentials(value, ()))


def _credentials(value: object, place: _Place) -> Iterator[tuple[_Place, str]]:
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _credentials(member, (*place, key))
    elif value and isinstance(value, str) and place and _CREDENTIAL_FIELD.fullmatch(str(place[-1])):
        yield place, value


def _parse(content: bytes | None) -> object:
    try:
        return json.loads(content or b"")
    except ValueError:
        return None
