"""The kinds of value that declarations hold, and how each is checked."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, ValidationError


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
