"""One rule of a policy, and whether it applies to an action."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agenthost.errors import PolicyError
from agenthost.policy.actions import DECISIONS, FILE_KINDS, Action, Decision, as_tuple, parse_kinds
from agenthost.policy.patterns import CommandPattern, PathPattern
from agenthost.policy.shell import HARMLESS_VARIABLES, Survey, plain_argv


@dataclass(frozen=True)
class Rule:
    """A decision for some paths or commands; with both, an action must match both.

    Without `kinds`, a rule with commands is about `execute`, and one with only paths is about the
    kinds that work on files.
    """

    decision: Decision
    kinds: Sequence[str] = ()
    paths: Sequence[str] = ()
    commands: Sequence[str] = ()
    _paths: tuple[PathPattern, ...] = field(init=False, repr=False, compare=False)
    _commands: tuple[CommandPattern, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.decision not in DECISIONS:
            raise PolicyError(f"unknown decision {self.decision!r}; use allow, ask or deny")
        paths, commands = as_tuple(self.paths), as_tuple(self.commands)
        if not paths and not commands:
            raise PolicyError(
                f"a rule needs paths or commands; for a whole kind, list it in {self.decision!r}"
            )
        object.__setattr__(self, "kinds", parse_kinds(self.kinds))
        object.__setattr__(self, "paths", paths)
        object.__setattr__(self, "commands", commands)
        object.__setattr__(self, "_paths", tuple(map(PathPattern, paths)))
        object.__setattr__(self, "_commands", tuple(map(CommandPattern, commands)))

    def __str__(self) -> str:
        return f"{self.decision} {', '.join([*self.commands, *self.paths])}"


def is_about(rule: Rule, kind: str) -> bool:
    return kind in (rule.kinds or (("execute",) if rule.commands else FILE_KINDS))


def covers(rule: Rule, action: Action, cwd: Path) -> bool:
    """Whether all that the action does is surely within the rule."""
    if not is_about(rule, action.kind):
        return False
    if rule._commands:
        argv = plain_argv(action.command or ())
        if not argv or not HARMLESS_VARIABLES.issuperset(action.env):
            return False
        if not any(pattern.covers(argv) for pattern in rule._commands):
            return False
    if not rule._paths:
        return True
    return bool(action.paths) and all(
        any(pattern.covers(path, cwd) for pattern in rule._paths) for path in action.paths
    )


def catches(rule: Rule, action: Action, survey: Survey, cwd: Path) -> bool | None:
    """Whether any part of the action is within the rule; None if there is no telling."""
    if rule.kinds and action.kind not in rule.kinds:
        return False
    findings: list[bool | None] = []
    if rule._commands:
        caught = any(pattern.catches(survey) for pattern in rule._commands)
        findings.append(caught if caught or survey.complete else None)
    if rule._paths:
        caught = any(
            pattern.catches(path, cwd, with_contents=action.kind in ("delete", "move"))
            for pattern in rule._paths
            for path in action.paths
        )
        findings.append(caught if action.paths else None)
    if all(findings):
        return True
    return None if False not in findings and is_about(rule, action.kind) else False
