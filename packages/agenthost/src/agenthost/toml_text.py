"""Reads and writes the TOML of the files that users edit: a policy, and a project's file."""

import json
from typing import Any


def parse_toml(content: bytes, most_bytes: int) -> dict[str, Any]:
    """Parse a file's content. Raises `ValueError`, with a message for the user."""
    import tomllib

    if len(content) > most_bytes:
        raise ValueError(f"larger than the limit of {most_bytes // 1024} KiB")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError("not UTF-8 text; save it as UTF-8") from error
    except ValueError as error:
        raise ValueError(f"not valid TOML: {error}") from error
    except RecursionError as error:
        raise ValueError("nested too deeply; no value is more than a list of strings") from error


def toml_line(key: str, value: object) -> str:
    """One key and its value, on one line.

    Unprintable characters are escaped, so the line hides nothing on a terminal, and can be copied.
    """
    # JSON's strings, numbers, booleans and lists are TOML's too.
    return f"{key} = {visible(json.dumps(value, ensure_ascii=False))}"


def visible(text: str) -> str:
    """Replace each unprintable character with TOML's escape for it."""
    return "".join(letter if letter.isprintable() else _escape(ord(letter)) for letter in text)


def _escape(code: int) -> str:
    return f"\\u{code:04x}" if code < 2**16 else f"\\U{code:08x}"
