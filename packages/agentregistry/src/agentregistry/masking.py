"""Which parts of a declaration are secret. One walk both masks them and lists them."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

MASK = "***"

_SECRET = r"(?:key|token|secret|password|passwd|passphrase|credentials?|authorization|cookie)"
_SECRET_OPTION = rf"-[\w.-]*{_SECRET}"
_BEFORE_A_SECRET = rf"""(?is)({_SECRET}["']? ?[=:] ?|(?<!\S){_SECRET_OPTION} |\bbearer )"""

Hide = Callable[[str], str]
"""Is given each secret, and returns what is shown in its place."""


def _stars(secret: str) -> str:
    return MASK


def mask_urls(text: str, hide: Hide = _stars) -> str:
    """Hide the parts of each URL that carry credentials: user, password, query and fragment."""

    def mask(url: re.Match[str]) -> str:
        rest = re.sub(r"^://([^/?#]*)@", lambda user: f"://{hide(user[1])}@", url[0])
        return re.sub(r"([?&#](?:[^=&#]*=)?)([^&#]*)", lambda part: part[1] + hide(part[2]), rest)

    return re.sub(r"://\S+", mask, text)


def mask_declaration(data: dict[str, Any], hide: Hide = _stars) -> dict[str, Any]:
    """Hide variables, headers and credentials in a declaration's JSON data, in place."""
    for key, value in data.items():
        if key in ("env", "ask_env", "headers"):
            data[key] = {name: hide(secret) for name, secret in value.items()}
        elif key == "url" and value:
            data[key] = mask_urls(value, hide)
        elif key == "args":
            data[key] = _mask_words(value, hide)
        elif key == "command" and value:
            [data[key]] = _mask_words([value], hide)
        elif isinstance(value, dict):
            mask_declaration(value, hide)
    return data


def secrets_in(data: dict[str, Any]) -> set[str]:
    """All that `mask_declaration` hides, in each form in which a program might repeat it."""
    found: set[str] = set()

    def collect(secret: str) -> str:
        found.update(_forms(secret))
        return MASK

    mask_declaration(data, collect)
    return found - {"", MASK}


def _mask_words(words: Sequence[str], hide: Hide) -> list[str]:
    """Hide what a command line gives to a name like a secret's: `--api-key X`, `GH_TOKEN=X`."""

    def mask_rest(found: re.Match[str]) -> str:
        # An argument may be a shell line or JSON. Where the secret ends is not known, so the rest
        # of the argument is hidden, and `hide` also learns of its first word.
        hide(_first_word(found[2]))
        return found[1] + hide(found[2])

    return [
        hide(word)
        if re.fullmatch(_SECRET_OPTION, before, re.IGNORECASE)
        else re.sub(f"{_BEFORE_A_SECRET}(.+)", mask_rest, mask_urls(word, hide))
        for before, word in zip(["", *words], words, strict=False)
    ]


def _forms(secret: str) -> Iterator[str]:
    """A server that rejects `Bearer X` or `user:X` quotes X alone, and decodes a URL first."""
    yield from (secret, unquote(secret))
    if paired := re.fullmatch(r"[^\s:/]+[ :](?!//)(\S+)", secret):
        yield from (paired[1], unquote(paired[1]))
    for name in re.finditer(_BEFORE_A_SECRET, secret):
        yield _first_word(secret[name.end() : name.end() + 4096])
    for password in re.finditer(r"://[^\s/:@]*:([^\s/]+)@", secret):
        yield password[1]


def _first_word(text: str) -> str:
    return re.split(r"""[\s"'&;,]""", text.lstrip("\"' "), maxsplit=1)[0]
