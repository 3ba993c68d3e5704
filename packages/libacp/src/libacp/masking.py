"""Keeps secrets out of logs, recordings and error messages."""

import json
import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from threading import Lock
from typing import Any

__all__ = [
    "mask_command",
    "mask_secrets",
    "mask_text",
    "mask_values",
]

MASK = "***"

# Masking a value as short as `1` would wreck the text, and hide nothing.
_SHORTEST_SECRET = 8
# The same goes for the passwords that everyone uses in development, which are ordinary words too.
_STOCK_VALUES = {"changeme", "development", "password", "placeholder", "postgres"}
# Shared by all connections, as the log is: a relay repeats on one what it heard on another.
# Threads read it without the lock, so it is replaced and never changed.
_hidden: Counter[str] = Counter()
_replacing_hidden = Lock()

_SECRET_NAME = (
    r"(?:(?:api|access|auth|private|secret|[-_?&])key|token|secret|password|passwd"
    r"|passphrase|credentials?|authorization|cookie)"
)
_SECRET_KEY = re.compile(rf"(?i){_SECRET_NAME}$")
_SECRET_IN_TEXT = re.compile(
    rf"""(?ix)
    (
        {_SECRET_NAME} ["']?\ ?[=:]\ ? (?P<quote>["'])? (?:(?:bearer|basic|token)\ )?
      | \bbearer\ (?#a space)
    )
    (?(quote) (?: (?!(?P=quote)) [^\n] )++ | [^\s"'&,]++ )
    | (?P<scheme> :// ) [^\s/"]+ (?=@)
    """
)


@lru_cache(1024)  # It is asked about each of our variables, for every masker.
def is_secret_name(name: str) -> bool:
    """Whether a variable, key or option is named like one that holds a secret."""
    return _SECRET_KEY.search(name[-40:]) is not None


def mask_text(text: str) -> str:
    """Mask `token=…`, `Bearer …`, a URL's credentials and the like."""
    return _SECRET_IN_TEXT.sub(lambda match: (match[1] or match["scheme"]) + MASK, text)


def mask_values(text: str, values: Iterable[str] = ()) -> str:
    """Mask these values, and those of our own variables that are named like secrets."""
    return _replace(text, _spellings(values))


@contextmanager
def hidden_from_logs(values: Iterable[str]) -> Iterator[None]:
    """During the block, what libacp logs of a peer's words has these values masked."""
    global _hidden
    counted = Counter(values)
    with _replacing_hidden:
        _hidden = _hidden + counted
    try:
        yield
    finally:
        with _replacing_hidden:
            _hidden = _hidden - counted


class Masker:
    """`mask_values` for many texts. By default, the values are those now hidden from logs."""

    def __init__(self, values: Iterable[str] | None = None) -> None:
        self._secrets = _spellings(_hidden if values is None else values)
        self.has_secrets = bool(self._secrets)
        """False if there is nothing to mask, so that any text would pass unchanged."""

    def __call__(self, text: str) -> str:
        return _replace(text, self._secrets)


class StreamMasker:
    """Masks a text that comes in pieces, where a secret may be split between two of them.

    An ending that could be the start of a secret is held back. The shortest such endings are too
    common for that and give nothing away, so they are passed on, and only remembered.
    """

    def __init__(self, masker: Masker) -> None:
        self._secrets = masker._secrets
        self._ending = ""
        self._passed_on = 0
        """How many characters of `_ending` were not held back."""

    def feed(self, piece: str) -> str:
        text = _replace(self._ending + piece, self._secrets)
        # If what was passed on has now become part of a mask, the whole mask is still to be shown.
        if not text.startswith(self._ending[: self._passed_on]):
            self._passed_on = text.index(MASK)
        self._ending = max((_overlap(text, each) for each in self._secrets), key=len, default="")
        ready = text if len(self._ending) < _SHORTEST_SECRET // 2 else text[: -len(self._ending)]
        ready = ready if len(ready) > self._passed_on else text[: self._passed_on]
        new, self._passed_on = ready[self._passed_on :], len(ready) - len(text) + len(self._ending)
        return new

    def end(self) -> str:
        """What is still held back, now that no more is coming."""
        rest, self._ending, self._passed_on = self._ending[self._passed_on :], "", 0
        return rest


def _overlap(text: str, secret: str) -> str:
    """The longest ending of a text with which the secret starts."""
    start = max(len(text) - len(secret) + 1, 0)
    while (start := text.find(secret[0], start)) >= 0:
        if secret.startswith(text[start:]):
            return text[start:]
        start += 1
    return ""


def log_masker(width: int) -> Callable[[str], str]:
    """Return a function that masks a peer's text for a log, and then cuts it to `width`.

    In the other order, the cut could leave half of a secret, which would not be found.
    """
    mask = Masker()
    return lambda text: mask_text(mask(text)[: 2 * width])[:width]


def _spellings(values: Iterable[str]) -> list[str]:
    """Each secret as it is and as JSON writes it, the longest first, since one may hold another."""
    ours = [os.environ[name] for name in os.environ if is_secret_name(name)]
    secrets = {value.strip() for value in (*values, *ours)} - _STOCK_VALUES
    secrets = {secret for secret in secrets if len(secret) >= _SHORTEST_SECRET}
    escaped = {json.dumps(s, ensure_ascii=only)[1:-1] for s in secrets for only in (True, False)}
    return sorted(secrets | escaped, key=len, reverse=True)


def _replace(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def mask_strings(
    value: Any, mask: Callable[[str], str], mask_object: Callable[[Any], Any] | None = None
) -> Any:
    """A copy of a JSON value with each string masked alone, which keeps the value's shape.

    Any other object in it is passed to `mask_object`, or else left as it is.
    """
    match value:
        case str():
            return mask(value)
        case list() | tuple():
            return type(value)(mask_strings(item, mask, mask_object) for item in value)
        case dict():
            return {
                mask_strings(key, mask): mask_strings(member, mask, mask_object)
                for key, member in value.items()
            }
    return mask_object(value) if mask_object else value


def mask_command(command: Sequence[str]) -> str:
    """A command as a shell line, without the values of options such as `--api-key`."""
    return shlex.join(_mask_words(command)).replace(f"'{MASK}'", MASK)


def mask_secrets(value: Any) -> Any:
    """A copy of a JSON value with env values, headers and keys named like secrets masked.

    So are the personal details of a login's accounts. The shape is kept, so a valid message
    stays valid.
    """
    if isinstance(value, list):
        return [mask_secrets(item) for item in value]
    if isinstance(value, dict):
        masked = {key: _mask_member(key, member) for key, member in value.items()}
        if "state" in masked and isinstance(accounts := masked.get("accounts"), list):
            masked["accounts"] = list(map(_mask_account, accounts))
        return masked
    return value


def _mask_account(account: Any) -> Any:
    """The status of a login may say who the user is, which ACP asks clients not to log."""
    if not isinstance(account, dict):
        return account
    personal = ("name", "email", "organization")
    return account | {key: MASK for key in personal if account.get(key) is not None}


def _mask_member(key: str, member: Any) -> Any:
    match key, member:
        case (("env" | "headers"), dict()):
            return dict.fromkeys(member, MASK)
        case (("env" | "headers"), list()):
            return [pair | {"value": MASK} if isinstance(pair, dict) else MASK for pair in member]
        case "args", list() if all(isinstance(word, str) for word in member):
            return _mask_words(member)
        case (("url" | "command"), str()):
            return mask_text(member)
        case _, str() if is_secret_name(key):
            return MASK
    return mask_secrets(member)


def _mask_words(words: Sequence[str]) -> list[str]:
    return [
        MASK if before.startswith("-") and _takes_secret(before) else _mask_word(word)
        for before, word in zip(["", *words], words, strict=False)
    ]


def _takes_secret(option: str) -> bool:
    return is_secret_name(option) or option.lower().endswith("key")


def _mask_word(word: str) -> str:
    name, _, value = word.partition("=")
    is_setting = value and re.fullmatch(r"[\w.-]+", name) and is_secret_name(name)
    return f"{name}={MASK}" if is_setting else mask_text(word)
