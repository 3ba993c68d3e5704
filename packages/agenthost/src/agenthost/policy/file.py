"""The TOML policy file."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agenthost.errors import PolicyError
from agenthost.policy.actions import parse_kinds
from agenthost.policy.rules import RULE_LISTS, Rule, warnings_about
from agenthost.toml_text import parse_toml, toml_line
from agentregistry.toolkit import read_at_most

log = logging.getLogger(__name__)

NEWEST_VERSION = 2
MAX_FILE_BYTES = 256 * 1024


@dataclass(frozen=True)
class PolicyFile:
    version: int
    allow: tuple[str, ...]
    ask: tuple[str, ...]
    deny: tuple[str, ...]
    rules: tuple[Rule, ...]


def read_policy_file(path: Path) -> PolicyFile:
    """Read and check a policy file, and warn of rules that miss. Raises `PolicyError`."""
    with _place(f"policy file {path}"):
        stated = read_policy_table(_read_toml(path))
    for number, rule in enumerate(stated.rules, 1):
        for warning in warnings_about(rule, stated.deny):
            log.warning("policy file %s: rule %d: %s", path, number, warning)
    return stated


def check_version(version: object) -> int:
    if type(version) is not int or not 1 <= version <= NEWEST_VERSION:
        raise PolicyError(f"version {version!r} is not supported; write version = 1 or 2")
    return version


def as_table(rule: Rule) -> dict[str, Any]:
    lists = {key: list(given) for key in RULE_LISTS if (given := getattr(rule, key))}
    return {"decision": rule.decision, **lists}


def as_toml(rule: Rule) -> str:
    """A rule as TOML. Unprintable characters are escaped, so it can be copied from a terminal."""
    return "\n".join(["[[rules]]", *(toml_line(*item) for item in as_table(rule).items())])


def read_policy_table(table: Mapping[str, Any]) -> PolicyFile:
    version = check_version(table.get("version", 1))
    _check_keys(table, "version", "allow", "ask", "deny", "rules")
    rules = table.get("rules", [])
    if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
        raise PolicyError("start each rule with a line [[rules]]")
    return PolicyFile(
        version=version,
        allow=_kinds(table, "allow"),
        ask=_kinds(table, "ask"),
        deny=_kinds(table, "deny"),
        rules=tuple(_rule(rule, number) for number, rule in enumerate(rules, 1)),
    )


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(read_at_most(path, MAX_FILE_BYTES + 1), MAX_FILE_BYTES)
    except OSError as error:
        raise PolicyError(f"cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise PolicyError(str(error)) from error


def _rule(table: Mapping[str, Any], number: int) -> Rule:
    with _place(f"rule {number}"):
        _check_keys(table, "decision", *RULE_LISTS)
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
            tools=_strings(table, "tools"),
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
    """Prefix any `PolicyError` from the block with the part of the file that it is about."""
    try:
        yield
    except PolicyError as error:
        raise PolicyError(f"{name}: {error}") from error
