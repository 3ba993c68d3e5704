"""`${…}` in a script's strings: a variable, a path into one, or a run of text."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from mockpeer.frames import brief, compact

MAX_FILL = 256 * 1024 * 1024

_PLACEHOLDER = re.compile(r"\$\$\{|\$\{([^}]*+)(\})?")
_FILL = re.compile(r"([0-9]{1,12})\*(.+)", re.DOTALL)
_PATH = re.compile(r"([A-Za-z_]\w*+(?:\.[^.|\s]++)*+)(\|json)?")


class TemplateError(ValueError):
    """A placeholder is misspelt, or has no value."""


@dataclass(frozen=True)
class _Fill:
    times: int
    text: str

    def value(self, variables: Mapping[str, Any]) -> Any:
        return self.text * self.times


@dataclass(frozen=True)
class _Lookup:
    path: list[str]
    as_json: bool

    def value(self, variables: Mapping[str, Any]) -> Any:
        found: Any = variables
        for key in self.path:
            try:
                found = found[int(key)] if isinstance(found, list) else found[key]
            except (LookupError, TypeError, ValueError):
                where = "is not set yet" if found is variables else f"is not in {brief(found)}"
                raise TemplateError(f"${{{'.'.join(self.path)}}}: {key} {where}") from None
        return compact(found) if self.as_json else found


def render(value: Any, variables: Mapping[str, Any]) -> Any:
    """Fill in a JSON value. A string that is one placeholder takes that value's type."""
    if type(value) is dict:
        return {key: render(member, variables) for key, member in value.items()}
    if type(value) is list:
        return [render(item, variables) for item in value]
    if type(value) is not str or "${" not in value:
        return value
    parts = _parse(value)
    return parts[0].value(variables) if len(parts) == 1 else render_text(value, variables)


def render_text(text: str, variables: Mapping[str, Any]) -> str:
    values = [part.value(variables) for part in _parse(text)]
    return "".join([value if type(value) is str else compact(value) for value in values])


def variables_in(value: Any) -> Iterator[str]:
    """The names that a JSON value uses. Raises `TemplateError` at a bad placeholder."""
    if isinstance(value, str):
        yield from (part.path[0] for part in _parse(value) if isinstance(part, _Lookup))
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from variables_in(member)


@cache
def _parse(text: str) -> list[_Fill | _Lookup]:
    parts: list[_Fill | _Lookup] = []
    position = 0
    for match in _PLACEHOLDER.finditer(text):
        parts += [_Fill(1, text[position : match.start()]), _placeholder(match)]
        position = match.end()
    parts.append(_Fill(1, text[position:]))
    if sum(part.times * len(part.text) for part in parts if isinstance(part, _Fill)) > MAX_FILL:
        raise TemplateError(f"the text would be past the limit of {MAX_FILL:,} characters")
    return [part for part in parts if part != _Fill(1, "")]


def _placeholder(match: re.Match[str]) -> _Fill | _Lookup:
    if match[0] == "$${":
        return _Fill(1, "${")
    if match[2] and (fill := _FILL.fullmatch(match[1])):
        return _Fill(int(fill[1]), fill[2])
    if match[2] and (path := _PATH.fullmatch(match[1])):
        return _Lookup(path[1].split("."), as_json=bool(path[2]))
    raise TemplateError(
        f"{match[0][:60]} is not ${{name}}, ${{name.key}}, ${{name|json}} or ${{3*text}};"
        " write $${ for a plain ${"
    )
