"""One rule of a policy, and whether it applies to an action."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from agenthost.errors import PolicyError
from agenthost.policy.actions import (
    CHANGING_KINDS,
    DECISIONS,
    FILE_KINDS,
    TOOL_KINDS,
    Action,
    Decision,
    Verdict,
    as_tuple,
    parse_kinds,
)
from agenthost.policy.meanings import parts_of_call
from agenthost.policy.mistakes import COMMANDS, PATHS, TOOLS, Syntax
from agenthost.policy.patterns import CommandPattern, PathPattern, ToolPattern
from agenthost.policy.shell import HARMLESS_VARIABLES, Survey
from agenthost.policy.workspace import Workspace

RULE_LISTS = ("kinds", "paths", "commands", "tools")

# Claude Code's tools that take an argument in its own rules, and the list where that belongs.
_LIST_BY_TOOL = {"Bash": "commands", "Read": "paths", "Edit": "paths", "Write": "paths"}

_Pattern = TypeVar("_Pattern")


@dataclass(frozen=True)
class Rule:
    """A decision (`allow`, `ask` or `deny`) for certain paths, commands or tools.

    `paths` are globs as in `.gitignore`, `commands` are a command's first words, such as
    `git status`, and `tools` are globs for a tool's name. At least one of these lists is required.
    An action must match an entry of each list that is given. An invalid rule raises `PolicyError`.

    `kinds` limits the rule to those tool kinds. Without it, a rule with tools is about every kind,
    one with commands is about `execute`, and one with only paths is about the kinds that work on
    files.

    A rule that asks or denies also matches what a pattern in another tool's syntax plainly means,
    such as `$HOME/.ssh` or `*.{pem,key}`.
    """

    decision: Decision
    kinds: Sequence[str] = ()
    paths: Sequence[str] = ()
    commands: Sequence[str] = ()
    tools: Sequence[str] = ()
    _paths: tuple[PathPattern, ...] = field(init=False, repr=False, compare=False)
    _commands: tuple[CommandPattern, ...] = field(init=False, repr=False, compare=False)
    _tools: tuple[ToolPattern, ...] = field(init=False, repr=False, compare=False)
    _unclear: list[str] = field(init=False, repr=False, compare=False, default_factory=list)
    """The patterns of a rule that restricts, whose meaning cannot be told."""
    _implied: tuple["Rule", ...] = field(init=False, repr=False, compare=False, default=())
    """Further rules that were meant, where a pattern is in the wrong list."""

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
        object.__setattr__(self, "_paths", self._compile(paths, PathPattern, PATHS))
        object.__setattr__(self, "_commands", self._compile(commands, CommandPattern, COMMANDS))
        object.__setattr__(self, "_tools", self._compile(tools, ToolPattern, TOOLS))
        if self.decision != "allow":
            object.__setattr__(self, "_implied", tuple(self._imply()))

    def _compile(
        self, texts: Sequence[str], compile_one: Callable[[str], _Pattern], syntax: Syntax
    ) -> tuple[_Pattern, ...]:
        patterns = list(map(compile_one, texts))
        if self.decision != "allow":
            meant, unclear = syntax.meanings_of(texts)
            self._unclear.extend(unclear)
            for text in meant:
                # A pattern with a second mistake may be invalid until that is rewritten too.
                with suppress(PolicyError):
                    patterns.append(compile_one(text))
        return tuple(patterns)

    def _imply(self) -> Iterator["Rule"]:
        if not _runs_commands(self):
            yield replace(self, kinds=())
        if any(re.match(r"(?!file:)\w+://", path) for path in self.paths):
            yield Rule("ask", ["fetch"], tools="*")
        for tool, argument in map(parts_of_call, self.tools):
            if argument and tool:
                yield self._with_argument(tool, argument)

    def _with_argument(self, tool: str, argument: str) -> "Rule":
        """The rule that a tool such as `Bash(rm *)` means. Failing that, it is the whole tool."""
        with suppress(PolicyError):
            if _LIST_BY_TOOL.get(tool) == "commands":
                return Rule(self.decision, commands=argument)
            if _LIST_BY_TOOL.get(tool) == "paths":
                kinds = "read" if tool == "Read" else CHANGING_KINDS
                return Rule(self.decision, kinds, paths=argument.replace("//", "/"))
        return Rule(self.decision, tools=tool)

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


def _runs_commands(rule: Rule) -> bool:
    """False if a rule has commands, but is limited to kinds that run none."""
    return not rule.commands or is_about(rule, "execute") or is_about(rule, "other")


def warnings_about(rule: Rule, denied: Collection[str] = ()) -> Iterator[str]:
    """Say where a rule will not do what it seems to, and how to mend it.

    `denied` is the policy's `deny` list.
    """
    for syntax, patterns in ((PATHS, rule.paths), (COMMANDS, rule.commands), (TOOLS, rule.tools)):
        for pattern in patterns:
            advice = (mistake := syntax.mistake_in(pattern)) and mistake.advice
            if advice and rule.decision == "allow":
                yield f"{syntax.noun} {pattern!r} {advice}"
            elif pattern in rule._unclear:
                until = "Until then, all that the rule might be about needs approval"
                yield f"{syntax.noun} {pattern!r} {advice}. {until}"
    if rule.decision != "allow":
        return
    if not _runs_commands(rule):
        yield "its kinds run no commands; add 'execute' to them, or make it two rules"
    elif all(kind in denied for kind in TOOL_KINDS if is_about(rule, kind)):
        yield "it allows only kinds that are in 'deny', which no rule loosens; move them to 'ask'"


def with_meanings(rule: Rule) -> Iterator[tuple[Rule, list[str]]]:
    """A rule and those that it implies, each with all the paths that it is taken to name."""
    meant = [] if rule.decision == "allow" else PATHS.meanings_of(rule.paths)[0]
    yield rule, [*rule.paths, *meant]
    for implied in rule._implied:
        yield from with_meanings(implied)


def may_restrict(rule: Rule, kind: str) -> bool:
    rules = (rule, *rule._implied)
    return rule.decision != "allow" and any(is_about(each, kind) for each in rules)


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
    findings = {_catches_as_written(rule, action, survey, paths, workspace)}
    for implied in rule._implied:
        caught = catches(implied, action, survey, paths, workspace)
        # An implied rule that only asks stands for a doubt.
        findings.add(None if caught and implied.decision != rule.decision else caught)
    if rule._unclear and is_about(rule, action.kind):
        findings.add(None)
    return True in findings or (None if None in findings else False)


def _catches_as_written(
    rule: Rule, action: Action, survey: Survey, paths: Sequence[str], workspace: Workspace
) -> bool | None:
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
