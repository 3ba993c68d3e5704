"""The kinds of value that declarations hold: how each is checked, and how it is masked."""

import re
from collections.abc import Sequence
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, ValidationError

MASK = "***"

_SECRET = r"(?:key|token|secret|password|passwd|passphrase|credentials?|authorization|cookie)"
_SECRET_OPTION = rf"-[\w.-]*{_SECRET}"
# An argument may be a shell line or JSON. Where the secret ends is not known, so the rest goes.
_SECRET_INSIDE = rf"""(?is)({_SECRET}["']? ?[=:] ?|(?<!\S){_SECRET_OPTION} |\bbearer ).+"""


def _text(value: str) -> str:
    if "\0" in value:
        raise ValueError("must not contain a NUL character")
    if re.search(r"[\ud800-\udfff]", value):
        raise ValueError("must be valid UTF-8 text")
    return value


def _filled(value: str) -> str:
    if not value.strip():
        raise ValueError("must not be empty")
    return value


def _matching(pattern: str, complaint: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(complaint)
        return value

    return AfterValidator(check)


def _url(*schemes: str) -> AfterValidator:
    def check(value: str) -> str:
        try:
            parts = urlsplit(value)
            usable = parts.scheme in schemes and parts.hostname and parts.port != 0
        except ValueError:  # Its message may quote a password.
            usable = False
        if not usable or " " in value or not value.isprintable():
            raise ValueError(
                f"must be a URL such as {'://HOST/PATH or '.join(schemes)}://HOST/PATH"
            )
        return value

    return AfterValidator(check)


Text = Annotated[str, AfterValidator(_text)]
FilledText = Annotated[Text, AfterValidator(_filled)]
Folder = Annotated[Text, _matching(r"(?s)[/~].*", "must be an absolute path, or start with ~")]
EnvName = Annotated[Text, _matching(r"[^\s=]+", "must be a variable name, with no space or =")]
HeaderName = Annotated[Text, _matching(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", "must be a header name")]
HeaderValue = Annotated[Text, _matching(r"[^\r\n]*", "must be a single line")]
HttpUrl = Annotated[Text, _url("https", "http")]
WebSocketUrl = Annotated[Text, _url("wss", "ws")]


def mask_urls(text: str) -> str:
    """Hide the parts of each URL that carry credentials: user, password, query and fragment."""

    def mask(match: re.Match[str]) -> str:
        rest = re.sub(r"^://[^/?#]*@", f"://{MASK}@", match[0])
        return re.sub(r"([?&#])([^=&#]*=)?[^&#]*", rf"\1\2{MASK}", rest)

    return re.sub(r"://\S+", mask, text)


def mask_words(words: Sequence[str]) -> list[str]:
    """Hide what a command line gives to a name like a secret's: `--api-key X`, `GH_TOKEN=X`."""
    return [
        MASK
        if re.fullmatch(_SECRET_OPTION, before, re.IGNORECASE)
        else re.sub(_SECRET_INSIDE, rf"\1{MASK}", mask_urls(word))
        for before, word in zip(["", *words], words, strict=False)
    ]


def first_word(key: str) -> str:
    """All of a key that is safe to show: a mistyped one may be a whole `Name: secret`."""
    return re.split(r"[\s=:]", key.strip())[0]


def explain(error: ValidationError) -> str:
    """Say where and why validation failed, without the values, which may be secrets."""
    problems = []
    for problem in error.errors()[:5]:
        keys = [first_word(str(key)) for key in problem["loc"]]
        place = ".".join(key for key in keys if key != "[key]")
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            cause = "unknown key"
        problems.append(f"{place}: {cause}" if place else cause)
    return "; ".join(problems)
