"""The TOML policy file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agenthost.errors import PolicyError
from agenthost.policy.actions import parse_kinds
from agenthost.policy.rules import Rule

FORMAT_VERSION = 1
MAX_FILE_BYTES = 256 * 1024


@dataclass(frozen=True)
class PolicyFile:
    allow: tuple[str, ...]
    ask: tuple[str, ...]
    deny: tuple[str, ...]
    rules: tuple[Rule, ...]


def read_policy_file(path: Path) -> PolicyFile:
    with _place(f"policy file {path}"):
        return read_policy_table(_read_toml(path))


def read_policy_table(table: Mapping[str, Any]) -> PolicyFile:
    version = table.get("version", FORMAT_VERSION)
    if type(version) is not int or version != FORMAT_VERSION:
        raise PolicyError(
            f"version {version!r} is not supported; this release reads version {FORMAT_VERSION}"
        )
    _check_keys(table, "version", "allow", "ask", "deny", "rules")
    rules = table.get("rules", [])
    if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
        raise PolicyError("start each rule with a line [[rules]]")
    return PolicyFile(
        allow=_kinds(table, "allow"),
        ask=_kinds(table, "ask"),
        deny=_kinds(table, "deny"),
        rules=tuple(_rule(rule, number) for number, rule in enumerate(rules, 1)),
    )


def _read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise PolicyError(f"larger than the limit of {MAX_FILE_BYTES // 1024} KiB")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise PolicyError(f"cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise PolicyError("not UTF-8 text; save it as UTF-8") from error
    except ValueError as error:
        raise PolicyError(f"not valid TOML: {error}") from error
    except RecursionError as error:
        raise PolicyError("nested too deeply; a policy has only lists of strings") from error


def _rule(table: Mapping[str, Any], number: int) -> Rule:
    with _place(f"rule {number}"):
        _check_keys(table, "decision", "kinds", "paths", "commands")
        if "decision" not in table:
            raise PolicyError('no decision; add decision = "allow", "ask" or "deny"')
        for key, value in table.items():
            if value == []:  # Read as absent, it would widen the rule.
                raise PolicyError(f"{key} is empty; fill it in or remove it")
        return Rule(
            table["decision"],
            kinds=_kinds(table, "kinds"),
            paths=_strings(table, "paths"),
            commands=_strings(table, "commands"),
        )


def _kinds(table: Mapping[str, Any], key: str) -> tuple[str, ...]:
    names = _strings(table, key)
    with _place(key):
        return parse_kinds(names)


def _strings(table: Mapping[str, Any], key: str) -> list[str]:
    value = table.get(key, [])
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in values):
        raise PolicyError(f'{key} must be a list of strings, as in {key} = ["…"]')
    return values


def _check_keys(table: Mapping[str, Any], *known: str) -> None:
    for key in table:
        if key not in known:
            raise PolicyError(f"unknown key {key!r}; the keys here are {', '.join(known)}")


@contextmanager
def _place(name: str) -> Iterator[None]:
    try:
        yield
    except PolicyError as error:
        raise PolicyError(f"{name}: {error}") from error
