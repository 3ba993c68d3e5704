"""Judging an action: the kind's setting, then the rules."""

import os
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from agenthost.policy.actions import DECISIONS, TOOL_KINDS, Action, Verdict, parse_kinds
from agenthost.policy.file import FORMAT_VERSION, read_policy_file, read_policy_table
from agenthost.policy.rules import Rule, catches, covers, is_about
from agenthost.policy.shell import Survey, survey

MAX_PATH_LENGTH = 4096

_ALLOWED_BY_DEFAULT = ("read", "search", "think")
_RULE_LISTS = ("kinds", "paths", "commands")


class Policy:
    """Decides whether an agent's action is allowed, asked about or denied.

    `read`, `search` and `think` are allowed and the other kinds are asked about. `allow`, `ask`
    and `deny` change that for the kinds they name, or for "all"; the strictest of them wins. A
    matching rule beats the kind's setting, but nothing loosens a kind in `deny`.

    Two policies are equal if they have the same setting for each kind, and the same rules.
    """

    def __init__(
        self,
        allow: str | Iterable[str] = (),
        *,
        ask: str | Iterable[str] = (),
        deny: str | Iterable[str] = (),
        rules: Iterable[Rule] = (),
    ) -> None:
        self.file: Path | None = None
        self._rules = tuple(rules)
        self._kinds = {
            kind: Verdict("allow", f"{kind} is allowed by default")
            if kind in _ALLOWED_BY_DEFAULT
            else Verdict("ask", f"{kind} needs approval by default")
            for kind in TOOL_KINDS
        }
        for kind in parse_kinds(allow):
            self._kinds[kind] = Verdict("allow", f"the policy allows {kind}")
        self._listed_to_ask = parse_kinds(ask)
        for kind in self._listed_to_ask:
            self._kinds[kind] = Verdict("ask", f"the policy asks about {kind}")
        for kind in parse_kinds(deny):
            self._kinds[kind] = Verdict("deny", f"the policy denies {kind}")

    @classmethod
    def deny_all(cls) -> Self:
        """A policy that denies every action, reading too."""
        return cls(deny="all")

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        allow: str | Iterable[str] = (),
        deny: str | Iterable[str] = (),
    ) -> Self:
        """Read a TOML policy file. `allow` beats only its `ask` list. `deny` adds to its own."""
        also_allowed = parse_kinds(allow)
        stated = read_policy_file(Path(path))
        ask = set(stated.ask).difference(also_allowed)
        policy = cls(
            (*stated.allow, *also_allowed),
            ask=ask,
            deny=(*stated.deny, *parse_kinds(deny)),
            rules=stated.rules,
        )
        policy.file = Path(path).absolute()
        return policy

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """The policy that `as_json` described. Raises `PolicyError`."""
        stated = read_policy_table(data)
        return cls(stated.allow, ask=stated.ask, deny=stated.deny, rules=stated.rules)

    def as_json(self) -> dict[str, Any]:
        """The policy as plain data, with the keys of a policy file."""
        rules = [
            {"decision": rule.decision}
            | {key: list(given) for key in _RULE_LISTS if (given := getattr(rule, key))}
            for rule in self._rules
        ]
        return {"version": FORMAT_VERSION, **self._kinds_by_decision(), "rules": rules}

    def __eq__(self, other: object) -> bool:
        return self.as_json() == other.as_json() if isinstance(other, Policy) else NotImplemented

    def __hash__(self) -> int:
        return hash((*(setting.decision for setting in self._kinds.values()), self._rules))

    def __repr__(self) -> str:
        given = self._kinds_by_decision() | {"rules": list(self._rules)}
        return f"Policy({', '.join(f'{key}={value}' for key, value in given.items() if value)})"

    def _kinds_by_decision(self) -> dict[str, list[Any]]:
        return {
            decision: [kind for kind in TOOL_KINDS if self._kinds[kind].decision == decision]
            for decision in DECISIONS
        }

    @property
    def allows_everything(self) -> bool:
        """Whether no kind and no rule restricts anything."""
        decisions = [setting.decision for setting in self._kinds.values()]
        return {*decisions, *(rule.decision for rule in self._rules)} == {"allow"}

    def judge(self, action: Action, cwd: str | os.PathLike[str]) -> Verdict:
        """Decide on an action of a session whose working folder is `cwd`."""
        kind = _known(action.kind)
        if self._kinds[kind].decision == "deny" or not self._rules:
            return self._kinds[kind]
        folder = Path(cwd).absolute()
        paths = [folder / path for path in action.paths]
        try:
            if any(len(str(path)) > MAX_PATH_LENGTH or "\0" in str(path) for path in paths):
                raise ValueError("no file has such a name")
            named = tuple(Path("/", os.path.normpath(path).lstrip("/")) for path in paths)
            resolved = tuple(Path(os.path.realpath(path)) for path in paths)
        except (ValueError, OSError):
            return Verdict("deny", "the action names an impossible path")
        commands = survey(action.command)
        return _strictest(
            self._apply_rules(replace(action, kind=kind, paths=view), commands, folder)
            for view in dict.fromkeys([named, resolved])
        )

    def _apply_rules(self, action: Action, commands: Survey, cwd: Path) -> Verdict:
        matches, doubts = [], []
        for number, rule in enumerate(self._rules, 1):
            if rule.decision == "allow":
                applies: bool | None = covers(rule, action, cwd)
            else:
                applies = catches(rule, action, commands, cwd)
            if applies:
                matches.append(Verdict(rule.decision, f"rule {number} ({rule})", by_rule=True))
            elif applies is None:
                reason = f"there is no telling whether rule {number} ({rule}) applies"
                doubts.append(Verdict("ask", reason, by_rule=True))
        return _strictest([*(matches or [self._kinds[action.kind]]), *doubts])


def with_rules(policy: Policy, change: Callable[[Rule], Rule]) -> Policy:
    """The same policy, but with each rule put through `change`."""
    changed = copy(policy)
    changed._rules = tuple(map(change, policy._rules))
    return changed


def lists_to_ask(policy: Policy, kind: str) -> bool:
    """Whether the policy's author named this kind in `ask`, and did not just leave it open."""
    return kind in policy._listed_to_ask


def may_permit(policy: Policy, kind: str) -> bool:
    """Whether some action of this kind could be allowed or asked about."""
    return policy._kinds[_known(kind)].decision != "deny"


def may_allow(policy: Policy, kind: str) -> bool:
    """Whether some action of this kind could be allowed without asking."""
    kind = _known(kind)
    if policy._kinds[kind].decision != "ask":
        return policy._kinds[kind].decision == "allow"
    return any(rule.decision == "allow" and is_about(rule, kind) for rule in policy._rules)


def restricts(policy: Policy, kind: str) -> bool:
    """Whether some action of this kind would be asked about or denied."""
    against = (rule for rule in policy._rules if rule.decision != "allow")
    return policy._kinds[kind].decision != "allow" or any(is_about(rule, kind) for rule in against)


def _known(kind: str) -> str:
    return kind if kind in TOOL_KINDS else "other"


def _strictest(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: DECISIONS.index(verdict.decision))
