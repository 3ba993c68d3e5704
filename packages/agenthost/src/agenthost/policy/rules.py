"""One rule of a policy, and whether it applies to an action."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agenthost.errors import PolicyError
from agenthost.policy.actions import (
    DECISIONS,
    FILE_KINDS,
    TOOL_KINDS,
    Action,
    Decision,
    Verdict,
    as_tuple,
    parse_kinds,
)
from agenthost.policy.patterns import CommandPattern, PathPattern, ToolPattern
from agenthost.policy.shell import HARMLESS_VARIABLES, Survey
from agenthost.policy.workspace import Workspace

RULE_LISTS = ("kinds", "paths", "commands", "tools")


@dataclass(frozen=True)
class Rule:
    """A decision (`allow`, `ask` or `deny`) for certain paths, commands or tools.

    `paths` are globs as in `.gitignore`, `commands` are a command's first words, such as
    `git status`, and `tools` are globs for a tool's name. At least one of these lists is required.
    An action must match an entry of each list that is given. An invalid rule raises `PolicyError`.

    `kinds` limits the rule to those tool kinds. Without it, a rule with tools is about every kind,
    one with commands is about `execute`, and one with only paths is about the kinds that work on
    files.
    """

    decision: Decision
    kinds: Sequence[str] = ()
    paths: Sequence[str] = ()
    commands: Sequence[str] = ()
    tools: Sequence[str] = ()
    _paths: tuple[PathPattern, ...] = field(init=False, repr=False, compare=False)
    _commands: tuple[CommandPattern, ...] = field(init=False, repr=False, compare=False)
    _tools: tuple[ToolPattern, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.decision not in DECISIONS:
            raise PolicyError(f"unknown decision {self.decision!r}; use allow, ask or deny")
        paths, commands, tools = map(as_tuple, (self.paths, self.commands, self.tools))
        if not (paths or commands or tools):
            raise PolicyError(
                "a rule needs paths or commands, or tools;"
                f" for a whole kind, list it in {self.decision!r}"
            )
        object.__setattr__(self, "kinds", parse_kinds(self.kinds))
        object.__setattr__(self, "paths", paths)
        object.__setattr__(self, "commands", commands)
        object.__setattr__(self, "tools", tools)
        object.__setattr__(self, "_paths", tuple(map(PathPattern, paths)))
        object.__setattr__(self, "_commands", tuple(map(CommandPattern, commands)))
        object.__setattr__(self, "_tools", tuple(map(ToolPattern, tools)))

    def __str__(self) -> str:
        return f"{self.decision} {', '.join([*self.tools, *self.commands, *self.paths])}"

    def _verdict(self, number: int, *, is_certain: bool) -> Verdict:
        """The verdict on an action to which this rule, the policy's `number`th, may apply."""
        if is_certain:
            return Verdict(self.decision, f"rule {number} ({self})", by_rule=True)
        reason = f"there is no telling whether rule {number} ({self}) applies"
        return Verdict("ask", reason, by_rule=True)

    def _catches_tool(self, action: Action) -> bool | None:
        """Whether the action uses one of this rule's tools. None if that is unknown."""
        by_name = {pattern.catches(action) for pattern in self._tools}
        return True in by_name or (None if None in by_name else False)


def is_about(rule: Rule, kind: str) -> bool:
    by_default = TOOL_KINDS if rule.tools else ("execute",) if rule.commands else FILE_KINDS
    return kind in (rule.kinds or by_default)


def covers(
    rule: Rule,
    action: Action,
    argv: tuple[str, ...] | None,
    paths: Sequence[str],
    workspace: Workspace,
) -> bool:
    """Whether an `allow` rule certainly applies to an action that only runs `argv` on `paths`."""
    if not is_about(rule, action.kind):
        return False
    if rule._tools and not any(pattern.covers(action) for pattern in rule._tools):
        return False
    if rule._commands:
        if not argv or not HARMLESS_VARIABLES.issuperset(action.env):
            return False
        if not any(pattern.covers(argv) for pattern in rule._commands):
            return False
    if not rule._paths:
        return True
    return bool(action.paths) and all(
        any(pattern.covers(path, workspace) for pattern in rule._paths) for path in paths
    )


def catches(
    rule: Rule, action: Action, survey: Survey, paths: Sequence[str], workspace: Workspace
) -> bool | None:
    """Whether an `ask` or `deny` rule applies to any part of an action. None if that is unknown."""
    if rule.kinds and action.kind not in rule.kinds:
        return False
    findings: list[bool | None] = []
    if rule._tools:
        findings.append(rule._catches_tool(action))
    if rule._commands:
        caught = any(pattern.catches(survey) for pattern in rule._commands)
        findings.append(caught if caught or survey.complete else None)
    if rule._paths:
        caught = any(
            pattern.catches(path, workspace, with_contents=action.kind in ("delete", "move"))
            for pattern in rule._paths
            for path in paths
        )
        findings.append(caught if caught or action.paths else None)
    if all(findings):
        return True
    return None if False not in findings and is_about(rule, action.kind) else False
