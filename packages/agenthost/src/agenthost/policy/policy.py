"""`Policy`, and the questions that the rest of agenthost asks about one."""

import os
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from agenthost.policy.actions import (
    CHANGING_KINDS,
    DECISIONS,
    TOOL_KINDS,
    Action,
    Verdict,
    known_kind,
    parse_kinds,
)
from agenthost.policy.file import as_table, check_version, read_policy_file, read_policy_table
from agenthost.policy.rules import Rule, is_about, may_restrict
from agenthost.policy.workspace import Workspace

_ALLOWED_BY_DEFAULT = ("read", "search", "think")


class Policy:
    """Decides whether an agent's action is allowed, asked about or denied.

    `read`, `search` and `think` are allowed and the other kinds are asked about. `allow`, `ask`
    and `deny` change that for the kinds they name, or for "all"; the strictest of them wins. A
    matching rule beats the kind's setting, but nothing loosens a kind in `deny`.

    Allowing `edit`, `delete` or `move` covers the session's folders and temporary files. Other
    paths need a rule, an approval, or "all".

    `version` is that of a policy file; 1 and 2 mean the same. Two policies are equal if they decide
    by the same rules and settings.
    """

    def __init__(
        self,
        allow: str | Iterable[str] = (),
        *,
        ask: str | Iterable[str] = (),
        deny: str | Iterable[str] = (),
        rules: Iterable[Rule] = (),
        version: int = 1,
    ) -> None:
        self.file: Path | None = None
        self._rules = tuple(rules)
        self._version = check_version(version)
        allowed = parse_kinds(allow)
        self._allows_anywhere = {*allowed, *_ALLOWED_BY_DEFAULT} == set(TOOL_KINDS)
        self._kinds = {
            kind: Verdict("allow", f"{kind} is allowed by default")
            if kind in _ALLOWED_BY_DEFAULT
            else Verdict("ask", f"{kind} needs approval by default")
            for kind in TOOL_KINDS
        }
        for kind in allowed:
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
        """Read a TOML policy file. Raises `PolicyError` if it is unreadable or invalid.

        `allow` and `deny` add kinds to the file's lists. `allow` overrides the file's `ask` list,
        but not its `deny` list or its rules.
        """
        also_allowed = parse_kinds(allow)
        stated = read_policy_file(Path(path))
        ask = set(stated.ask).difference(also_allowed)
        policy = cls(
            (*stated.allow, *also_allowed),
            ask=ask,
            deny=(*stated.deny, *parse_kinds(deny)),
            rules=stated.rules,
            version=stated.version,
        )
        policy.file = Path(path).absolute()
        return policy

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """The policy that `as_json` described. Raises `PolicyError`."""
        stated = read_policy_table(data)
        return cls(
            stated.allow,
            ask=stated.ask,
            deny=stated.deny,
            rules=stated.rules,
            version=stated.version,
        )

    def as_json(self) -> dict[str, Any]:
        """The policy as plain data, with the keys of a policy file."""
        rules = list(map(as_table, self._rules))
        return {"version": self._version, **self._kinds_by_decision(), "rules": rules}

    def __eq__(self, other: object) -> bool:
        return (
            self._identity() == other._identity() if isinstance(other, Policy) else NotImplemented
        )

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        decisions = (setting.decision for setting in self._kinds.values())
        return self._allows_anywhere, self._rules, *decisions

    def __repr__(self) -> str:
        given = self.as_json() | {"rules": list(self._rules)}
        shown = (f"{key}={value}" for key, value in given.items() if value not in ([], 1))
        return f"Policy({', '.join(shown)})"

    def _kinds_by_decision(self) -> dict[str, list[Any]]:
        """The `allow`, `ask` and `deny` lists that would recreate this policy.

        Kinds that need approval only by default are left out, since listing one in `ask` would
        change the result of `lists_to_ask`.
        """
        kinds = {d: [k for k in TOOL_KINDS if self._kinds[k].decision == d] for d in DECISIONS}
        if self._allows_anywhere:
            kinds["allow"] = list(TOOL_KINDS)
        return kinds | {"ask": [kind for kind in kinds["ask"] if kind in self._listed_to_ask]}

    @property
    def allows_everything(self) -> bool:
        """Whether no kind and no rule restricts anything."""
        decisions = [setting.decision for setting in self._kinds.values()]
        return {*decisions, *(rule.decision for rule in self._rules)} == {"allow"}

    def judge(
        self,
        action: Action,
        cwd: str | os.PathLike[str],
        *,
        folders: Iterable[str | os.PathLike[str]] = (),
    ) -> Verdict:
        """Decide on an action of a session that works in `cwd`, and may also use `folders`."""
        action = replace(action, kind=known_kind(action.kind))
        setting = self._kinds[action.kind]
        stays_inside = action.kind in CHANGING_KINDS and not self._allows_anywhere
        if setting.decision == "deny" or not (self._rules or stays_inside):
            return setting
        from agenthost.policy.judging import judge_action

        workspace = Workspace(cwd, folders)
        return judge_action(self._rules, setting, action, workspace, stays_inside=stays_inside)


def extended(policy: Policy, rules: Iterable[Rule]) -> Policy:
    """The policy as it would be with more rules."""
    changed = copy(policy)
    changed._rules = (*policy._rules, *rules)
    return changed


def anywhere(policy: Policy) -> Policy:
    """The policy as it would be if the kinds that it allows covered every path."""
    changed = copy(policy)
    changed._allows_anywhere = True
    return changed


def denials_of(policy: Policy) -> Policy:
    """The policy that denies what this one denies, and says nothing else."""
    rules = [rule for rule in policy._rules if rule.decision == "deny"]
    return Policy(deny=policy._kinds_by_decision()["deny"], rules=rules)


def with_denials(policy: Policy, denials: Policy) -> Policy:
    """The policy as it would be if it also denied what `denials` does."""
    more = [rule for rule in denials_of(denials)._rules if rule not in policy._rules]
    changed = extended(policy, more)
    denied = {kind: each for kind, each in denials._kinds.items() if each.decision == "deny"}
    changed._kinds = policy._kinds | denied
    return changed


def allows_kind(policy: Policy, kind: str) -> bool:
    """Whether an action of this kind, in the session's folders, needs no rule to be allowed."""
    return policy._kinds[kind].decision == "allow"


def lists_to_ask(policy: Policy, kind: str) -> bool:
    """Whether the policy's author named this kind in `ask`, and did not just leave it open."""
    return kind in policy._listed_to_ask


def may_permit(policy: Policy, kind: str) -> bool:
    """Whether some action of this kind could be allowed or asked about."""
    return policy._kinds[known_kind(kind)].decision != "deny"


def may_allow(policy: Policy, kind: str) -> bool:
    """Whether some action of this kind could be allowed without asking."""
    kind = known_kind(kind)
    if policy._kinds[kind].decision != "ask":
        return policy._kinds[kind].decision == "allow"
    # A rule that names only tools formally applies to every kind. It is ignored here, or allowing
    # one MCP tool would make the sandbox writable.
    telling = (rule for rule in policy._rules if rule.kinds or rule.paths or not rule.tools)
    return any(rule.decision == "allow" and is_about(rule, kind) for rule in telling)


def restricts(policy: Policy, kind: str) -> bool:
    """Whether some action of this kind would be asked about or denied."""
    return not allows_kind(policy, kind) or any(may_restrict(rule, kind) for rule in policy._rules)
